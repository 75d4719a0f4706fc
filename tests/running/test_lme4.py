import threading

import numpy as np
import pytest
from running.studies import KEYS, study

from glmmsim import GlmmsimError
from glmmsim.running.outside import rscript

LARGER = {"cluster": {"count": 30}, "visit": {"count": 8, "within": "cluster"}}


@pytest.fixture
def r():
    try:
        return rscript.session()
    except GlmmsimError as error:
        pytest.skip(str(error))


def assert_agree(ours, theirs, tolerance, **keys):
    methods = [{"name": "ours", "method": ours}, {"name": "theirs", "method": theirs}]
    results = study(**{"methods": methods, "replicates": 2, "levels": LARGER} | keys).run(jobs=1)
    assert results.fits.converged.all(), list(results.fits.message)
    np.testing.assert_allclose(*(f.llf for _, f in results.fits.groupby("method")), atol=tolerance)
    own, other = (table.reset_index() for _, table in results.estimates.groupby("method"))
    np.testing.assert_allclose(other.estimate, own.estimate, atol=tolerance, rtol=tolerance)
    fixed = ~own.parameter.str.match(r"sd\(|cor\(|size")
    np.testing.assert_allclose(other.se[fixed], own.se[fixed], rtol=0.03)
    np.testing.assert_allclose(other.df[fixed], own.df[fixed])


@pytest.mark.parametrize(("ours", "theirs"), [("laplace", "lme4:1"), ("agq:9", "lme4:9")])
def test_lme4_agrees_with_the_same_rule_on_counts_of_trials(r, ours, theirs):
    assert_agree(
        ours,
        theirs,
        3e-3,
        inference="t",
        model={"formula": "cbind(y, n - y) ~ x + (1 | cluster)", "family": "binomial"},
        variables=KEYS["variables"] | {"n": {"per": "visit", "integer": {"low": 1, "high": 6}}},
    )


def test_offsets_reach_r_and_names_do_not(r, tmp_path):
    level = f"b'); file.create('{tmp_path}/marker'); ('"
    assert_agree(
        "agq:7",
        "lme4:7",
        1e-3,
        model={"formula": "y ~ `in` + offset(log(t)) + (1 | cluster)", "family": "poisson"},
        variables={
            "in": {"per": "visit", "cycle": ["a", level]},
            "t": {"per": "visit", "uniform": {"low": 1, "high": 3}},
        },
        truth={"Intercept": 0, f"in[{level}]": 0.4, "sd(Intercept|cluster)": 0.5},
    )
    assert not list(tmp_path.iterdir())


def test_several_terms_come_back_under_their_own_names(r):
    assert_agree(
        "laplace",
        "lme4:1",
        2e-3,
        model={"formula": "y ~ x + (x || item) + (x | subject)", "family": "gaussian"},
        levels={
            "item": {"count": 12},
            "subject": {"count": 25},
            "trial": {"count": 1, "within": ["item", "subject"]},
        },
        variables={"x": {"per": "trial", "normal": {"mean": 0, "sd": 1}}},
        truth={
            "Intercept": 1,
            "x": 0.5,
            "sd(residual)": 0.7,
            "sd(Intercept|item)": 2,
            "sd(x|item)": 0.6,
            "sd(Intercept|subject)": 1.2,
            "sd(x|subject)": 0.9,
            "cor(Intercept,x|subject)": 0.4,
        },
    )


def test_failures_are_statuses_and_warnings_are_kept(r):
    rare = KEYS["truth"] | {"Intercept": -4.0}
    fits = study(methods=["laplace", "lme4:1"], replicates=16, truth=rare).run(jobs=1).fits
    ours, theirs = (table.reset_index() for _, table in fits.groupby("method"))
    assert {"converged", "separation", "error"} <= set(theirs.status)
    assert not (theirs.converged & ~ours.converged).any()
    assert theirs.message[theirs.status == "error"].str.len().min() > 0
    assert theirs.message[theirs.boundary].str.contains("singular").all()
    assert theirs.boundary.any()


@pytest.mark.parametrize("intercept", [0.5, 5.0])
def test_a_size_that_runs_away_is_a_boundary(r, intercept):
    results = study(
        methods=["laplace", "lme4:1"],
        replicates=4,
        model={"formula": "y ~ x + (1 | cluster)", "family": "negative_binomial"},
        levels={"cluster": {"count": 10}, "visit": {"count": 8, "within": "cluster"}},
        truth={"Intercept": intercept, "x": 0.3, "sd(Intercept|cluster)": 0.6, "size": 1e6},
    ).run(jobs=1)
    sizes = results.estimates.query("parameter == 'size'").groupby("method").estimate
    ours, theirs = (np.isinf(values.to_numpy()) for _, values in sizes)
    assert theirs.any()
    assert theirs.tolist() == ours.tolist()
    fits = results.fits.query("method == 'lme4:1'")
    assert fits.converged.all()
    assert fits.boundary.to_numpy()[theirs].all()
    assert (results.timing.seconds_per_fit > 0).all()


def test_r_is_started_again_when_it_dies(r):
    small = study(methods=["lme4:1"], replicates=1, levels=LARGER)
    before = small.run(jobs=1).estimates
    assert rscript.session() is r
    r._process.kill()
    assert small.run(jobs=1).estimates.equals(before)


def test_without_r_nothing_starts(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(rscript, "_own", threading.local())
    with pytest.raises(GlmmsimError, match="no Rscript"):
        study(methods=["laplace", "lme4:1"]).run(out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_without_lme4_nothing_starts(r, tmp_path, monkeypatch):
    (tmp_path / "profile").write_text("require <- function(...) FALSE\n")
    monkeypatch.setenv("R_PROFILE_USER", str(tmp_path / "profile"))
    monkeypatch.setattr(rscript, "_own", threading.local())
    with pytest.raises(GlmmsimError, match="cannot load the package lme4"):
        study(methods=["lme4:1"]).run()


@pytest.mark.parametrize(
    ("method", "formula", "message"),
    [("lme4:5", "y ~ x + (x | cluster)", "single scalar"), ("lme4:1", "y ~ x", "random term")],
)
def test_a_model_that_lme4_cannot_fit_is_refused(method, formula, message):
    entry = {"name": "glmer", "method": method, "formula": formula}
    with pytest.raises(GlmmsimError, match=message):
        study(methods=[entry], assess=["x"]).run()
