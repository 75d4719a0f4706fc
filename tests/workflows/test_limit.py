"""Limits against published values, numerical integration, and one another."""

import tomllib

import numpy as np
import pandas as pd
import pytest
from made_studies import SD, clusters, example
from scipy import integrate, special, stats

from glmmsim import GlmmsimError, Study
from glmmsim.templates import template_text
from glmmsim.workflows.asymptotic import limit

TRUTH = example()["truth"]


def limits_of(keys, rows=None):
    return Study(**keys).limit(rows).set_index(["method", "parameter"])


def test_the_example_has_its_four_known_limits():
    # From a separate NumPy implementation that weights the nine outcomes of a cluster.
    known = {"laplace": 0.8165751, "gh:5": 0.9000518, "agq:5": 0.8993875, "agq:41": 0.9}
    table = Study(**example(methods=list(known))).limit()
    assert list(table)[:5] == ["scenario", "method", "parameter", "truth", "limit"]
    assert table["exact"].all()
    assert (table["mcse"] == 0).all()
    found = table[table["parameter"] == SD].set_index("method")["limit"]
    assert found.to_dict() == pytest.approx(known, abs=2e-7)


PILOT = pd.DataFrame({"cluster": [1, 1, 2, 2, 2, 3, 3, 3, 3], "x": [0, 1, 0, 0, 1, 2, 1, 1, 0]})
ENUMERABLE = {
    "cloglog": {
        "model": {"formula": "y ~ x + (1 | cluster)", "family": "binomial", "link": "cloglog"}
    },
    "large clusters, allocated": {
        "levels": clusters(10, 400),
        "variables": {"x": {"per": "cluster", "allocate": [0, 1]}},
    },
    "rare events": {"truth": TRUTH | {"Intercept": -7.0}},
    "listed sizes": {"levels": clusters(6, [1, 3, 8])},
    "a pilot": {"levels": None, "variables": None, "data": {"frame": PILOT}},
    "trials": {
        "model": {"formula": "cbind(y, n - y) ~ x + (1 | cluster)", "family": "binomial"},
        "variables": {
            "x": {"per": "visit", "cycle": [0, 1]},
            "n": {"per": "cluster", "cycle": [3, 20]},
        },
    },
    "ordinal": {
        "model": {"formula": "y ~ x + (1 | cluster)", "family": "ordinal"},
        "truth": {"x": 0.8, SD: 0.9, "threshold[1|2]": -1, "threshold[2|3]": 0.5},
    },
    "ordinal cloglog": {
        "model": {"formula": "y ~ x + (1 | cluster)", "family": "ordinal", "link": "cloglog"},
        "truth": {"x": 0.8, SD: 0.9, "threshold[1|2]": -1, "threshold[2|3]": 0.5},
    },
    "a slope": {
        "model": {"formula": "y ~ x + (1 + x | cluster)", "family": "binomial"},
        "levels": clusters(10, 8),
        "truth": TRUTH | {"sd(x|cluster)": 0.7, "cor(Intercept,x|cluster)": -0.3},
    },
}


@pytest.mark.parametrize("name", ENUMERABLE)
def test_the_true_likelihood_tends_exactly_to_the_truth(name):
    table = limits_of(example(methods=["benchmark"], **ENUMERABLE[name]))
    assert table["exact"].all()
    np.testing.assert_allclose(table["limit"], table["truth"], atol=1e-6)


@pytest.mark.parametrize(
    ("generator", "effect", "kept"),
    [
        ({}, stats.norm(), 1.0),
        ({"effects": "skewed"}, stats.gamma(2, -(2**0.5), 2**-0.5), 1.0),
        ({"effects": "heavy_tailed", "extra_zeros": 0.2}, stats.t(5, scale=0.6**0.5), 0.8),
    ],
)
def test_a_model_without_clusters_tends_to_the_marginal_log_odds(generator, effect, kept):
    method = {"name": "glm", "formula": "y ~ x"}
    estimands = {"ratio": "exp(x)"}
    table = limits_of(example(methods=[method], generator=generator, estimands=estimands))

    def log_odds(eta):
        risk = integrate.quad(
            lambda u: special.expit(eta + 0.9 * u) * effect.pdf(u), *effect.support()
        )
        return special.logit(kept * risk[0])

    slope = log_odds(-0.2) - log_odds(-1)
    assert table["exact"].all()
    assert table["limit"].tolist() == pytest.approx([log_odds(-1), slope, np.exp(slope)], abs=1e-6)


def test_rows_that_share_a_chance_are_not_enumerated_as_binomial():
    keys = ENUMERABLE["trials"] | {"truth": TRUTH | {"precision": 3}}
    method = {"name": "binomial", "method": "laplace"}
    study = example(methods=[method], generator={"family": "beta_binomial"}, **keys)
    assert not limits_of(study)["exact"].any()


def test_a_sample_agrees_with_the_exact_limit_and_knows_its_error(monkeypatch):
    keys = example(generator={"effects": "mixture"}, truth=TRUTH | {SD: 2.0})
    exact = limits_of(keys)
    monkeypatch.setattr(limit, "enumerate_clusters", lambda *_: None)
    samples = [limits_of(keys | {"seed": seed}, 40_000) for seed in range(40)]
    z = np.array([(one["limit"] - exact["limit"]) / one["mcse"] for one in samples])
    assert exact["exact"].all()
    assert not samples[0]["exact"].any()
    assert np.abs(z.mean(axis=0)).max() < 0.5
    assert 0.8 < z.std() < 1.25


@pytest.mark.parametrize(
    "changes",
    [
        {"variables": {"x": {"per": "visit", "bernoulli": 0.5}}},
        {"levels": clusters(5), "variables": {"x": {"per": "cluster", "allocate": [0, 1]}}},
        {"levels": clusters(100, {"mean": 4, "cv": 0.5})},
        {"dropout": {"probability": 0.2}},
        {"model": {"formula": "y ~ x + (1 | cluster)", "family": "poisson"}},
        {
            "model": {"formula": "y ~ x + (1 | cluster) + (1 | visit)", "family": "gaussian"},
            "levels": {"cluster": {"count": 10}, "visit": {"count": 6}},
            "truth": TRUTH | {"sd(Intercept|visit)": 0.5, "sd(residual)": 1},
        },
    ],
)
def test_other_designs_are_sampled(changes):
    table = limits_of(example(methods=["auto"], **changes), 50_000)
    assert not table["exact"].any()
    assert table["mcse"].between(1e-3, 0.05).all()
    assert (abs(table["limit"] - table["truth"]) < 4 * table["mcse"]).all()


def test_each_scenario_has_its_own_limits():
    table = Study(**example(vary={"levels.visit.count": [2, 4, 16]})).limit()
    found = table[table["parameter"] == SD]
    assert found["scenario"].tolist() == [1, 2, 3]
    assert found["limit"].is_monotonic_increasing
    assert found["limit"].iloc[-1] < 0.9


def test_a_method_without_a_limit_has_a_status():
    one_row = {"levels": clusters(100, 1), "variables": {"x": {"per": "cluster", "cycle": [0, 1]}}}
    methods = ["laplace", {"name": "mine", "method": lambda frame: {"x": 0.0}}]
    table = limits_of(example(methods=methods, **one_row), 10_000)
    assert table["limit"].isna().all()
    assert not table["exact"].any()
    assert table["status"].unique().tolist() == ["not_identified", "outside_fitter"]


def test_parameters_that_grow_with_the_clusters_are_refused():
    with pytest.raises(GlmmsimError, match=r"'fixed intercepts' has no limit.*each study"):
        Study(**tomllib.loads(template_text("meta-analysis"))).limit()
    with pytest.raises(GlmmsimError, match="rows must be a whole number"):
        Study(**example()).limit(rows=0)
