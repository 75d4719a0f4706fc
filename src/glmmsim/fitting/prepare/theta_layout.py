"""Where a model's parameters sit in θ, the vector that the optimiser moves."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from importlib import import_module

import numpy as np

from glmmsim.arrays import Flags, Floats, Ints
from glmmsim.kernels.covariances import mapping
from glmmsim.kernels.runtime.compiling import callback
from glmmsim.model.parameters import INTERCEPT, Model


@dataclass(frozen=True)
class GroupingFactor:
    """A grouping factor, with the effects of all of its terms."""

    name: str
    term: int
    """The first of its terms, whose cluster codes it uses."""
    effects: tuple[str, ...]

    @property
    def is_intercept(self) -> bool:
        return self.effects == (INTERCEPT,)


@dataclass(frozen=True)
class ThetaLayout:
    """θ holds any thresholds, the fixed effects, those of Λ, and the auxiliary coefficients."""

    model: Model
    factors: tuple[GroupingFactor, ...]
    factor_starts: Ints
    effect_rows: Ints
    """For each row of Λ, its row of `Batch.effects`."""
    entries: Ints
    """The row and column of Λ at which each covariance parameter stands."""
    cells: Ints
    """Those of every entry that may not be 0. Λ is lower triangular within a term."""
    mapped: tuple[tuple[int, str, int, int], ...]
    """For each term with fewer parameters than cells: its first parameter, its covariance's name,
    its first effect and their number."""
    sd_rows: Ints
    """The row of Λ behind each SD."""
    pairs: Ints
    """The two rows of Λ behind each correlation."""
    runs: Ints
    """The ranges of packed columns that may be mixed without changing the model."""
    order: Ints
    """Each of the model's parameters' place among coefficients, SDs, correlations and the rest."""
    thresholds: int
    predictors: dict[str, slice]
    """The auxiliary coefficients of each linear predictor beside the mean's."""

    @property
    def coefficients(self) -> int:
        return self.thresholds + len(self.model.fixed)

    @property
    def effects(self) -> int:
        return len(self.effect_rows)

    @property
    def size(self) -> int:
        return len(self.order)

    @cached_property
    def on_diagonal(self) -> Flags:
        """For each of `entries`."""
        return self.entries[:, 0] == self.entries[:, 1]

    @cached_property
    def scaled_rows(self) -> Ints:
        """The effect whose scale each of those on the diagonal is."""
        return self.entries[self.on_diagonal, 0]

    @property
    def covariances(self) -> slice:
        """The part of θ that fills Λ."""
        return slice(self.coefficients, self.coefficients + len(self.entries))

    @property
    def auxiliary(self) -> slice:
        return slice(self.covariances.stop, self.size)

    @property
    def modelled(self) -> slice:
        """The auxiliary coefficients that have formulas."""
        first = self.covariances.stop
        return slice(first, first + len(self.model.zero) + len(self.model.dispersion))

    @property
    def phi(self) -> int:
        """The place of `Model.one_dispersion`."""
        assert self.model.one_dispersion
        return int(self.predictors["dispersion"].start)

    def rows_of(self, factor: int) -> Ints:
        """One grouping factor's rows of `Batch.effects`."""
        return self.effect_rows[self.factor_starts[factor] : self.factor_starts[factor + 1]]

    def root(self, theta: Floats, entries: Ints | None = None) -> Floats:
        """The standardised Λ for each θ, which fills the layout's own entries unless told."""
        if self.mapped:
            return self._root_and_slopes(theta)[:, 0]
        rows, columns = (self.entries if entries is None else entries).T
        root = np.zeros((len(theta), self.effects, self.effects))
        root[:, rows, columns] = theta[:, self.covariances]
        return root

    def to_parameters(self, theta: Floats, by_cells: Floats) -> Floats:
        """Chain rows of derivatives in Λ's cells to the covariance parameters."""
        if not self.mapped:
            return by_cells
        slopes = self._root_and_slopes(theta)[:, 1:, self.cells[:, 0], self.cells[:, 1]]
        return by_cells @ slopes.transpose(0, 2, 1)

    def maps(self) -> Ints:
        """As `mapping` reads them. They hold addresses, so they are never kept."""
        maps = np.pad(self.entries, ((0, 0), (0, 3)))
        for parameter, name, first, size in self.mapped:
            root = import_module(f"glmmsim.kernels.covariances.{name}").root
            maps[parameter, mapping.ADDRESS :] = callback(root, mapping.ROOT).address, first, size
        return maps

    def _root_and_slopes(self, theta: Floats) -> Floats:
        tables = np.empty((len(theta), (len(self.entries) + 1) * self.effects, self.effects))
        mapping.set_roots(self.maps(), theta[:, self.covariances].copy(), tables)
        return tables.reshape(len(theta), len(self.entries) + 1, self.effects, self.effects)


def groups_of(model: Model) -> list[str]:
    return list(dict.fromkeys(term.group for term in model.terms))


@lru_cache(maxsize=256)
def lay_out(model: Model, reverse: bool = False) -> ThetaLayout:
    """Grouping factors come in the formula's order, or in `reverse`."""
    thresholds = max(len(model.categories) - 1, 0)
    coefficients = thresholds + len(model.fixed)
    first_rows = np.cumsum([0, *(len(term.effects) for term in model.terms)])
    sds: dict[str, int] = {}
    factors, pairs, runs = [], {}, [(0, coefficients, 1)]
    effect_rows: list[int] = []
    entries: list[tuple[int, int]] = []
    cells, mapped = [], []
    for group in groups_of(model)[:: -1 if reverse else 1]:
        own = [number for number, term in enumerate(model.terms) if term.group == group]
        effects = tuple(effect for number in own for effect in model.terms[number].effects)
        factors.append(GroupingFactor(group, own[0], effects))
        for number in own:
            term, first = model.terms[number], len(effect_rows)
            covariance, size, column = term.covariance, len(term.effects), coefficients + first
            effect_rows += range(first_rows[number], first_rows[number + 1])
            sds |= {name: first + a for a, name in enumerate(term.sd_names)}
            for name, (a, b) in zip(term.correlation_names, term.pairs, strict=True):
                pairs[name] = first + a, first + b
            blocks = covariance.blocks(size)
            places = [(a, b) for block in blocks for b in block for a in block if a >= b]
            cells += [(first + a, first + b) for a, b in places]
            if covariance.mapped:
                mapped.append((len(entries), covariance.name, first, size))
                places = covariance.mapped(size)
                runs.append((column, column + size, 0))
            else:
                # Last column first: that keeps Λ lower triangular, and the nodes in place.
                runs += [(column + block[-1], column + block[0] - 1, -1) for block in blocks]
            entries += [(first + a, first + b) for a, b in places]
    names, predictors = [*model.thresholds, *model.fixed, *sds, *pairs], {}
    for name, own_names in model.predictors.items():
        predictors[name] = slice(len(names), len(names) + len(own_names))
        names += own_names
    return ThetaLayout(
        model,
        tuple(factors),
        np.cumsum([0, *(len(factor.effects) for factor in factors)], dtype=np.int64),
        np.array(effect_rows, dtype=np.int64),
        np.array(entries, dtype=np.int64).reshape(-1, 2),
        np.array(cells, dtype=np.int64).reshape(-1, 2),
        tuple(mapped),
        np.array(list(sds.values()), dtype=np.int64),
        np.array(list(pairs.values()), dtype=np.int64).reshape(-1, 2),
        np.array(runs, dtype=np.int64),
        np.array([names.index(name) for name in model.parameters], dtype=np.int64),
        thresholds,
        predictors,
    )
