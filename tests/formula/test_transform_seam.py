"""A transform that is only a record and a line of the registry serves fits and studies."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import glmmsim
from glmmsim.formula import parse_formula
from glmmsim.formula.transforms import TRANSFORMS, Transform
from glmmsim.study.plan import plan_from_keys


@dataclass(frozen=True)
class Hinge:
    knot: float

    def apply(self, values):
        return np.array([np.minimum(values, self.knot), np.maximum(values - self.knot, 0)])


def learn_hinge(sample, at_share=0.5):
    return Hinge(float(np.quantile(sample.values, at_share)))


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setitem(TRANSFORMS, "hinge", Transform(learn_hinge, "hinge(x)", ("At.share",)))


def test_a_fit_learns_from_every_value_and_prediction_reuses_it():
    x = np.arange(21.0)
    data = pd.DataFrame({"x": x, "y": np.where(x < 18, np.sin(x), np.nan)})
    fit = glmmsim.fit("y ~ hinge(x, At = 1/4)", data, "gaussian")
    assert list(fit.params.index[1:3]) == ["hinge(x, At = 1/4)[1]", "hinge(x, At = 1/4)[2]"]
    by_hand = glmmsim.fit("y ~ pmin(x, 5) + pmax(x - 5, 0)", data, "gaussian")
    assert_allclose(fit.params, by_hand.params)
    new = {"x": [100.0, np.nan, 3.0]}
    assert_allclose(fit.predict(new), by_hand.predict(new))


def test_a_study_learns_once_whatever_the_seed_the_chunk_and_the_formula():
    keys = {
        "methods": [{"name": "other", "formula": "y ~ hinge(x)"}],
        "model": {"formula": "y ~ hinge(x) + factor(z)", "family": "poisson"},
        "levels": {"unit": {"count": 30}},
        "variables": {
            "x": {"per": "unit", "normal": {"mean": 0, "sd": 1}},
            "z": {"per": "unit", "bernoulli": 0.5},
        },
        "truth": {"Intercept": 0, "hinge(x)[1]": 0.2, "hinge(x)[2]": -0.2, "z[1]": 0},
    }
    first, second = (plan_from_keys(keys | {"seed": seed}).scenarios[0] for seed in (1, 2))
    coding = first.generator.outcome.coding
    assert coding.states == first.analyses[0].coding.states == second.analyses[0].coding.states
    alone, among = first.generate(3, 1).batch(coding), first.generate(1, 3).batch(coding)
    assert_array_equal(alone.fixed, among.fixed[:, 60:])
    assert_array_equal(alone.response, among.response[60:])


@pytest.mark.parametrize(
    ("right_side", "cause"),
    [
        ("hinge(x, 1, 2)", r"Write hinge\(x\)"),
        ("hinge(x, where = 2)", r"Write hinge\(x\)"),
        ("hinge(x, open('marker'))", "Write out the value of 'At.share'"),
        ("hinge(x, z + 1)", "Write out the value"),
        ("I(x * hinge(2))", "needs a column"),
        ("log(x, base = 2)", "have no names"),
        ("I(x = 2)", "'==' to compare"),
        ("log(factor(x))", "whole term"),
    ],
)
def test_faults_are_named(right_side, cause):
    with pytest.raises(glmmsim.GlmmsimError, match=cause):
        parse_formula(f"y ~ {right_side}")


@pytest.mark.parametrize(
    "formula",
    ["hinge(x) ~ 1", "y ~ offset(hinge(x))", "y ~ (1 | hinge(x))", "y ~ factor(hinge(x))"],
)
def test_several_columns_are_refused_where_one_is_needed(formula):
    with pytest.raises(glmmsim.GlmmsimError, match="has 2 columns where one is needed"):
        glmmsim.fit(formula, {"x": [1, 2, 3, 4], "y": [1, 3, 2, 5]}, "gaussian")
