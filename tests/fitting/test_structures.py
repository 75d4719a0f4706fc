"""Formulas and sizes off the main road, each against the oracle at its maximum."""

from dataclasses import replace

import numpy as np
import oracle
import pytest
from oracle_cases import make

import glmmsim


def assert_maximum(fit, data, method):
    assert fit.converged
    assert fit.llf == pytest.approx(oracle.log_likelihood(data, fit.params, method), abs=1e-8)
    move = 1e-4 * fit.bse.fillna(0) * np.random.default_rng(1).normal(size=len(fit.bse))
    # Singular correlations lie on a surface, across which the likelihood need not be level.
    move[fit.boundary & move.index.str.startswith("cor(")] = 0
    up, down = (oracle.log_likelihood(data, fit.params + s * move, method) for s in (1, -1))
    assert up == pytest.approx(down, abs=1e-8)


def fit_beside_oracle(case, fixed, terms, method):
    """`terms` are (group, effects), all correlated, and "1" is the intercept."""
    columns = case.columns | {"1": np.ones(len(case.data.y))}

    def matrix(names):
        return np.array([columns[name] for name in names]).reshape(-1, len(case.data.y)).T

    def text(names):
        return " + ".join(names if "1" in names else ["0", *names])

    random = " + ".join(f"({text(effects)} | {group})" for group, effects in terms)
    formula = f"{case.formula.partition('~')[0]} ~ {text(fixed)} + offset(o) + {random}"
    own = [oracle.Term(np.unique(columns[g], return_inverse=True)[1], matrix(z)) for g, z in terms]
    kept = [name for name in fixed if name != "1" or case.family != "ordinal"]
    data = replace(case.data, fixed=matrix(kept), terms=tuple(own))
    return glmmsim.fit(formula, case.columns, *case.family_and_link, method), data


FORMULAS = {
    "no covariate": (["1"], [("g", ["1"])]),
    "no fixed intercept": (["x"], [("g", ["1"])]),
    "no fixed effect": ([], [("g", ["1"])]),
    "a slope with no fixed part": (["1"], [("g", ["1", "x"])]),
    "two slopes and no intercept": (["1", "x"], [("g", ["x", "w"])]),
    "two terms of one factor": (["1", "x"], [("g", ["1", "x"]), ("g", ["w"])]),
    "one factor's terms apart": (["1", "x"], [("g", ["1"]), ("item", ["1"]), ("g", ["x"])]),
    "slopes on both factors": (["1", "x", "t"], [("g", ["1", "x"]), ("item", ["1", "w"])]),
    "slopes at two levels": (["1", "x"], [("g", ["1", "x"]), ("inner", ["1", "x"])]),
    "four correlated effects": (["1", "x"], [("g", ["1", "x", "t", "w"])]),
}


@pytest.mark.parametrize(
    ("family", "name"),
    [
        (family, name)
        for family in ("logit", "negative_binomial", "ordinal", "gaussian")
        for name, (fixed, _) in FORMULAS.items()
        if family != "ordinal" or "1" in fixed
    ],
)
def test_unusual_formulas(family, name):
    case = make(family, "four effects", clusters=20, rows=(12, 20))
    fit, data = fit_beside_oracle(case, *FORMULAS[name], "laplace")
    assert_maximum(fit, data, "laplace")


@pytest.mark.parametrize("family", ["logit", "gamma", "gaussian"])
@pytest.mark.parametrize(("clusters", "items"), [(130, 90), (20, 200)])
@pytest.mark.parametrize("slopes", [[], ["x"]])
def test_crossed_factors_with_many_levels(family, clusters, items, slopes):
    size = 600 // clusters
    case = make(family, "mixed", clusters=clusters, rows=(size, size + 2), items=items)
    terms = [("g", ["1", *slopes]), ("item", ["1"]), ("t", ["w"])]
    method = "reml" if family == "gaussian" else "laplace"
    assert_maximum(*fit_beside_oracle(case, ["1", "x"], terms, method), method)


@pytest.mark.parametrize("method", ["laplace", "reml"])
@pytest.mark.parametrize("items", [3, 9, 24, 25, 65, 140])
@pytest.mark.parametrize("effects", [["1"], ["x"], ["1", "x", "t"]], ids=" ".join)
def test_a_gaussian_factor_beside_a_crossed_intercept(effects, items, method):
    # These reach the dense and the sparse elimination, and clusters taken by their size.
    case = make("gaussian", "mixed", clusters=70, rows=(3, 5))
    item = np.random.default_rng(1).permutation(len(case.data.y)) % items
    case = case.changed(item=item, y=case.columns["y"] + np.sin(item))
    terms = [("g", effects), ("item", ["1"])]
    assert_maximum(*fit_beside_oracle(case, ["1", "x"], terms, method), method)
