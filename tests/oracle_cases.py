"""Seeded data for any family and structure, as glmmsim reads it and as the oracle does."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import oracle
from scipy import special

import glmmsim

LINKS = ("logit", "probit", "cloglog")
FAMILIES = (*LINKS, "poisson", "negative_binomial", "gamma", "ordinal", "gaussian")

# Each term's grouping column, effects and bar. `inner` lies within `g`, and `item` crosses it.
STRUCTURES = {
    "glm": [],
    "intercept": [("g", ["1"], "|")],
    "lone slope": [("g", ["x"], "|")],
    "slope": [("g", ["1", "x"], "|")],
    "uncorrelated": [("g", ["1", "x"], "||")],
    "three effects": [("g", ["1", "x", "t"], "|")],
    "four effects": [("g", ["1", "x", "t", "w"], "||")],
    "nested": [("g", ["1"], "|"), ("inner", ["1"], "|")],
    "crossed": [("g", ["1"], "|"), ("item", ["1"], "|")],
    "mixed": [("g", ["1", "x"], "|"), ("item", ["1"], "|"), ("inner", ["1"], "|")],
}
LAPLACE_ONLY = ("four effects", "crossed", "mixed")


def methods_for(family, structure):
    if family == "gaussian":
        return ["laplace", "reml"]
    if structure in (*LAPLACE_ONLY, "glm"):
        return ["laplace"]
    return ["laplace", "gh:5", "agq:3", "benchmark"]


@dataclass(frozen=True)
class Case:
    family: str
    structure: str
    columns: dict
    fixed: tuple = ("x", "t")

    @property
    def formula(self):
        response = "cbind(y, n - y)" if self.family in LINKS else "y"
        random = [
            f"({'' if '1' in effects else '0 + '}{' + '.join(effects)} {bar} {group})"
            for group, effects, bar in STRUCTURES[self.structure]
        ]
        return f"{response} ~ {' + '.join([*self.fixed, 'offset(o)', *random])}"

    @property
    def family_and_link(self):
        return ("binomial", self.family) if self.family in LINKS else (self.family, None)

    @cached_property
    def data(self):
        columns = self.columns | {"1": np.ones(len(self.columns["y"]))}

        def matrix(names):
            return np.column_stack([columns[name] for name in names]).astype(float)

        def codes(name):
            return np.unique(columns[name], return_inverse=True)[1]

        ordinal = self.family == "ordinal"
        terms = tuple(
            oracle.Term(codes(group), matrix(effects), bar == "|")
            for group, effects, bar in STRUCTURES[self.structure]
        )
        y = (codes("y") if ordinal else columns["y"]).astype(float)
        fixed = matrix(self.fixed if ordinal else ["1", *self.fixed])
        return oracle.Data(self.family, y, columns["n"], columns["o"], fixed, terms)

    def fit(self, method="laplace", **options):
        return glmmsim.fit(self.formula, self.columns, *self.family_and_link, method, **options)

    def changed(self, **columns):
        return replace(self, columns=self.columns | columns)

    def take(self, rows):
        return self.changed(**{name: column[rows] for name, column in self.columns.items()})


def make(
    family, structure, seed=1, *, clusters=11, rows=(4, 12), sd=0.7, intercept=-0.3, trials=4,
    dispersion=3.0, offsets=0.3, correlation=0.3, items=6,
):  # fmt: skip
    """`rows` is the range of the cluster sizes, and `sd` one number or one for each effect."""
    rng = np.random.default_rng(seed)
    g = np.repeat(np.arange(clusters), rng.integers(*rows, clusters, endpoint=True))
    count, place = len(g), np.arange(len(g)) - np.searchsorted(g, g)
    columns = {
        "g": g,
        "inner": 3 * g + rng.integers(3, size=count),
        "item": rng.integers(items, size=count),
        "x": rng.normal(0.5, 1, count),
        "t": place % 2.0,
        "w": rng.normal(size=count),
        "o": offsets * rng.normal(size=count),
        "n": rng.integers(1, trials if family in LINKS else 1, count, endpoint=True) * 1.0,
    }
    eta = intercept + 0.4 * columns["x"] - 0.3 * columns["t"] + columns["o"]
    sds = iter(np.broadcast_to(sd, sum(len(term[1]) for term in STRUCTURES[structure])))
    for group, effects, bar in STRUCTURES[structure]:
        draws = rng.normal(size=(len(effects), columns[group].max() + 1))
        if bar == "|":
            draws[1:] = correlation * draws[0] + np.sqrt(1 - correlation**2) * draws[1:]
        for name, draw in zip(effects, draws, strict=True):
            eta = eta + next(sds) * draw[columns[group]] * columns.get(name, 1.0)
    y = respond(rng, family, eta, columns["n"].astype(int), dispersion)
    return Case(family, structure, columns | {"y": y})


def respond(rng, family, eta, trials, dispersion):
    mean = np.exp(np.clip(eta, -30, 20))
    draw = {
        "logit": lambda: rng.binomial(trials, special.expit(eta)),
        "probit": lambda: rng.binomial(trials, special.ndtr(eta)),
        "cloglog": lambda: rng.binomial(trials, -np.expm1(-mean)),
        "poisson": lambda: rng.poisson(mean),
        "negative_binomial": lambda: rng.poisson(rng.gamma(dispersion, mean / dispersion)),
        "gamma": lambda: rng.gamma(dispersion, mean / dispersion),
        "ordinal": lambda: np.digitize(rng.logistic(eta), [-1.2, 0.0, 1.0]),
        "gaussian": lambda: rng.normal(eta, dispersion**-0.5),
    }
    return draw[family]().astype(float)
