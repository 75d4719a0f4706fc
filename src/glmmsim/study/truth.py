"""`[truth]`: the generator's parameters, as they are or in the units that trialists think in."""

import math
import re
from collections.abc import Callable, Collection
from difflib import get_close_matches
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from glmmsim.errors import GlmmsimError
from glmmsim.model.families import FAMILIES, Family, Support
from glmmsim.model.parameters import INTERCEPT, Kind, Model
from glmmsim.study.keys import Table
from glmmsim.study.marginal import Population, Unavailable
from glmmsim.study.outcome import covariance_factor

_BASELINES = {
    Support.EVENTS: "baseline_risk",
    Support.COUNTS: "baseline_rate",
    Support.POSITIVE: "baseline_mean",
}
_RATIOS = {family.ratio.replace(" ", "_") for family in FAMILIES if family.ratio}
_MARGINAL = "marginal_"
_LARGEST = 1e100
_MOST_LISTED = 60


def parameter_of(name: str) -> str:
    """The parameter that a key of `[truth]` sets: `sd(Intercept|g)` for `icc(g)`."""
    unit, _, inside = name.removeprefix(_MARGINAL).partition("(")
    if name.removeprefix(_MARGINAL) in _BASELINES.values():
        return INTERCEPT
    if unit in ("icc", "icc_observed") and inside.endswith(")"):
        return f"sd({INTERCEPT}|{inside}"
    return inside[:-1] if unit in _RATIOS and inside.endswith(")") else name


def ordinal_categories(table: Table) -> tuple[str, ...]:
    """The categories that the thresholds' names chain together."""
    pairs = [
        (match[1], match[2])
        for name in table
        if (match := re.fullmatch(r"threshold\[(.+)\|(.+)]", name))
    ]
    following = dict(pairs)
    chain = [low for low in following if low not in following.values()][:1]
    while chain and chain[-1] in following and len(chain) <= len(pairs):
        chain.append(following[chain[-1]])
    if len(set(chain)) == len(pairs) + 1:
        return tuple(chain)
    table.faults.add(
        table.path,
        "An ordinal outcome takes its categories from an unbroken chain of thresholds, as in "
        '"threshold[1|2]" = -1 and "threshold[2|3]" = 1.',
    )
    return ("1", "2")


class Truth(NamedTuple):
    stated: dict[str, float]
    """By the keys that the study used, with a 0 for each correlation that it left out."""
    values: dict[str, float]
    """By parameter."""


def read_truth(
    table: Table, model: Model, effects: str, extra_zeros: float, doubtful: Collection[str]
) -> Truth:
    """Names that involve a `doubtful` variable, which has a fault of its own, raise no more."""

    def is_doubtful(name: str) -> bool:
        return any(word in doubtful for word in re.findall(r"[\w.]+", name))

    spellings = _spellings(model)
    keys: dict[str, str] = {}
    misspelt = set()
    for key in table.unknown_keys(spellings):
        meant = get_close_matches(key, spellings, n=1)
        misspelt |= {spellings[name] for name in meant}
        if not is_doubtful(key):
            table.fault(key, _unknown(key, meant, model))
    for key in table:
        if key in spellings and keys.setdefault(spellings[key], key) != key:
            table.fault(key, f"It sets the same parameter as {keys[spellings[key]]!r}. Keep one.")
    missing = [
        name
        for name, kind in model.kinds.items()
        if name not in {*keys, *misspelt} and kind is not Kind.CORRELATION and not is_doubtful(name)
    ]
    if missing and table.is_table:
        message = f"There is no value for {_listed(missing)}. {_parameters_of(model)}"
        table.faults.add(table.path, message)

    before = len(table.faults)
    stated = {}
    for name, kind in model.kinds.items():
        key = keys.get(name, name)
        stated[key] = _read_value(table, key, kind if key == name else None)
    values = _harmless(model)
    if not missing and not misspelt and len(table.faults) == before:
        with table.faults.at(table.path):
            solved = _Solver(model, stated, effects, extra_zeros).solve()
            _check_together(model, solved)
            values = solved
    return Truth(stated, values)


def _spellings(model: Model) -> dict[str, str]:
    """Every key that `[truth]` may have, and the parameter that it sets."""
    family, keys = model.family, []
    has_baseline = family.support in _BASELINES
    prefixes = ("", _MARGINAL) if has_baseline else ("",)
    if has_baseline and INTERCEPT in model.fixed:
        keys += [prefix + _BASELINES[family.support] for prefix in prefixes]
    for name in model.fixed:
        if family.ratio and name != INTERCEPT:
            keys += [f"{prefix}{_ratio_of(family)}({name})" for prefix in prefixes]
    for term in model.terms:
        if INTERCEPT in term.effects:
            keys += [f"icc({term.group})", f"icc_observed({term.group})"]
    return {key: parameter_of(key) for key in keys} | {name: name for name in model.parameters}


def _ratio_of(family: Family) -> str:
    return (family.ratio or "").replace(" ", "_")


def _unknown(key: str, meant: list[str], model: Model) -> str:
    hint = f" Did you mean {meant[0]!r}?" if meant else ""
    elsewhere = "" if meant else " A value for an analysis alone goes in that method's `truth`."
    return f"The generator has no such parameter.{hint} {_parameters_of(model)}{elsewhere}"


def _parameters_of(model: Model) -> str:
    return f"The parameters of {model.formula!r} are {_listed(model.parameters)}."


def _listed(names: Collection[str]) -> str:
    return ", ".join(map(repr, list(names)[:_MOST_LISTED])) + ", ..." * (len(names) > _MOST_LISTED)


def _read_value(table: Table, key: str, kind: Kind | None) -> float:
    """`kind` is None for a value in other units than its parameter's."""
    if kind is not None:
        return read_parameter(table, key, kind)
    if key.startswith("icc"):
        return 0.0 if table.entries[key] == 0 else table.between(key, 0.1, 0, 1)
    return table.between(key, 0.5, 0, 1 if key.endswith("_risk") else math.inf)


def read_parameter(table: Table, name: str, kind: Kind) -> float:
    if kind is Kind.DISPERSION:
        return table.between(name, 1.0, 0)
    low, high = {Kind.SD: (0, math.inf), Kind.CORRELATION: (-1, 1)}.get(kind, (-math.inf, math.inf))
    return table.number(name, 0.0, low, high)


def _harmless(model: Model) -> dict[str, float]:
    return {
        name: {Kind.DISPERSION: 1.0, Kind.THRESHOLD: float(position)}.get(kind, 0.0)
        for position, (name, kind) in enumerate(model.kinds.items())
    }


def _check_together(model: Model, values: dict[str, float]) -> None:
    for term in model.terms:
        covariance_factor(term, values)
    thresholds = [name for name, kind in model.kinds.items() if kind is Kind.THRESHOLD]
    for low, high in pairwise(thresholds):
        if values[low] >= values[high]:
            raise GlmmsimError(f"Thresholds must rise, but {high!r} is not above {low!r}.")


class _Solver:
    """Finds the parameters that give what was stated in other units."""

    def __init__(self, model: Model, stated: dict[str, float], effects: str, zeros: float) -> None:
        self.model = model
        self.values = _harmless(model) | {k: v for k, v in stated.items() if k in model.kinds}
        self.population = Population(model, self.values, effects, zeros)
        self.other = {key: value for key, value in stated.items() if key not in model.kinds}
        self.working_on = ""

    def solve(self) -> dict[str, float]:
        for key, value in self.other.items():
            if key in _BASELINES.values():
                self.values[INTERCEPT] = self._link(value)
            elif key.partition("(")[0] in _RATIOS:
                self.values[parameter_of(key)] = math.log(value)
        if max(map(abs, self.values.values()), default=0) > _LARGEST:
            raise GlmmsimError(f"A value lies beyond ±{_LARGEST:g}.")
        try:
            self._solve_observed_iccs()
            self._follow_sds()
            self._solve_marginal_ratios()
        except Unavailable as reason:
            other = " Give icc_observed or an SD." * self.working_on.startswith("icc(")
            raise GlmmsimError(f"{self.working_on!r} cannot be used: {reason}.{other}") from None
        return self.values

    def _keys(self, *prefixes: str) -> list[str]:
        return [key for key in self.other if key.startswith(prefixes)]

    def _link(self, mean: float) -> float:
        with np.errstate(all="ignore"):
            return float(self.model.family.apply_link(np.array(mean)))

    def _follow_sds(self) -> None:
        """Set what follows from the other SDs: those given as a latent ICC, then the intercept."""
        real = self.model.family.support is Support.REAL
        if latent := self._keys("icc" if real else "icc("):
            self.working_on = latent[0]
            self.values.update(dict.fromkeys(map(parameter_of, latent), 0.0))
            share = 1 - sum(self.other[key] for key in latent)
            if share <= 0:
                raise GlmmsimError("The ICCs are shares of one variance, so their sum is below 1.")
            known = sum(sd**2 for sd in self.population.intercept_sds.values())
            total = (known + self.population.latent_variance()) / share
            for key in latent:
                self.values[parameter_of(key)] = math.sqrt(self.other[key] * total)
        for key in self._keys(f"{_MARGINAL}baseline"):
            self.working_on = key
            self.values[INTERCEPT] = self._predictor_for(self.other[key])

    def _predictor_for(self, mean: float) -> float:
        sds = list(self.population.intercept_sds.values())
        return _root(lambda eta: self.population.mean(eta, sds) - mean, -300, 300)

    def _solve_observed_iccs(self) -> None:
        """One SD at a time, until none moves."""
        real = self.model.family.support is Support.REAL
        keys = [key for key in self._keys("icc_observed(") if self.other[key] and not real]
        for _ in range(200):
            moves = [abs(self.values[parameter_of(key)] - self._solve_icc(key)) for key in keys]
            if len(keys) <= 1 or max(moves) < 1e-10:
                return
        raise Unavailable("no SDs give these ICCs together")

    def _solve_icc(self, key: str) -> float:
        def excess(sd: float) -> float:
            self.values[parameter_of(key)] = sd
            self._follow_sds()
            self.working_on = key
            return self.population.icc_observed(key.partition("(")[2][:-1]) - self.other[key]

        high = 0.25
        try:
            while (short := -excess(high)) > 0 and high < 12:
                high *= 1.25
        except Unavailable:
            if high == 0.25:
                raise
        if short > 0:
            raise Unavailable(f"no SD gives an ICC much above {self.other[key] - short:.3g} here")
        sd = self.values[parameter_of(key)] = _root(excess, 0, high)
        return sd

    def _solve_marginal_ratios(self) -> None:
        population = self.population
        for key in self._keys(f"{_MARGINAL}{_ratio_of(self.model.family)}("):
            self.working_on, name = key, parameter_of(key)
            if any(name in term.effects for term in self.model.terms):
                raise Unavailable("it is not worked out for an effect with a random slope")
            baseline = population.mean(population.baseline, list(population.intercept_sds.values()))
            shifted = np.array(min(self._link(baseline) + math.log(self.other[key]), 700))
            mean = float(self.model.family.inverse_link(shifted))
            self.values[name] = self._predictor_for(mean) - population.baseline


def _root(rising: Callable[[float], float], low: float, high: float) -> float:
    from scipy.optimize import brentq

    if not rising(low) <= 0 <= rising(high):
        raise Unavailable("no parameter gives this value")
    return float(brentq(rising, low, high, xtol=1e-14, maxiter=500))
