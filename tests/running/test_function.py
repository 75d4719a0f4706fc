import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from made_trials import gaussian_trial
from running.studies import KEYS, assert_same, stored, study
from scipy import stats

import glmmsim
from glmmsim import GlmmsimError
from glmmsim.running import clock


def run(function, **keys):
    return study(methods=[{"name": "mine", "method": function}], **{"replicates": 3} | keys).run()


def row(results, parameter="x"):
    return results.estimates.set_index("parameter").loc[parameter].iloc[0]


def test_a_function_sees_each_replicate_once_as_dataset_gives_it():
    seen = []
    run(lambda data: seen.append(data) or {"x": 1})
    assert len(seen) == 3
    for number, data in enumerate(seen, 1):
        pd.testing.assert_frame_equal(data, study().dataset(number))


@pytest.mark.parametrize(
    "answer",
    [
        {"x": (0.5, 0.2)},
        {"x": {"estimate": 0.5, "se": 0.2}},
        {"estimate": {"x": 0.5}, "se": {"x": 0.2}},
        {"params": pd.Series({"x": 0.5}), "bse": pd.Series({"x": 0.2}), "llf": -3.0},
        pd.DataFrame({"estimate": [0.5], "se": [0.2]}, index=["x"]),
        pd.DataFrame({"parameter": ["x"], "estimate": [0.5], "se": [0.2]}),
    ],
)
def test_every_form_of_answer_gets_a_wald_interval(answer):
    results = run(lambda data: answer)
    expected = [0.5, 0.2, *stats.norm.interval(0.95, 0.5, 0.2), 2 * stats.norm.sf(2.5)]
    found = row(results)[["estimate", "se", "lower", "upper", "p_value"]]
    assert list(found) == pytest.approx(expected)
    assert results.fits.converged.all()
    assert np.isnan(row(results, "Intercept").estimate)


def test_its_own_limits_and_degrees_of_freedom_are_kept():
    own = row(run(lambda data: {"x": {"estimate": 0.5, "lower": 0.1, "upper": 2.0}}))
    assert (own.lower, own.upper) == (0.1, 2.0)
    with_df = row(run(lambda data: {"x": {"estimate": 0.5, "se": 0.2, "df": 4}}))
    assert with_df.upper == pytest.approx(stats.t.ppf(0.975, 4, 0.5, 0.2))


@pytest.mark.parametrize(
    ("answer", "told"),
    [
        ({"estimate": 0.5, "se": 0.2}, "95% Wald intervals from its SEs."),
        ({"estimate": 0.5, "se": 0.2, "df": 4}, "95% t intervals from its SEs, with 4 degrees"),
        ({"estimate": 0.5, "se": 0.2, "lower": 0, "upper": 2}, "its own limits, taken to be 95%."),
        ({"estimate": 0.5}, "no intervals."),
    ],
)
def test_the_summary_names_the_intervals_that_a_function_got(answer, told):
    text = " ".join(run(lambda data: {"x": answer}).summary().split())
    assert f"Intervals: {told}" in text
    assert "no finite Intercept" not in text


@pytest.mark.parametrize("in_thread", [False, True])
def test_time_spent_waiting_is_not_charged(in_thread):
    def asleep(data):
        time.sleep(0.1)
        return {"x": 0.5}

    with ThreadPoolExecutor(1) as pool:
        results = pool.submit(run, asleep).result() if in_thread else run(asleep)
    assert results.timing.seconds_per_fit[0] < 0.05


def test_a_coarse_cpu_clock_is_refined_by_the_wall_clock(monkeypatch):
    monkeypatch.setattr(clock, "_TICK", 1 / 64)
    for cpu, wall, charged in [(0, 0.001, 0.001), (1 / 64, 0.001, 0.001), (1, 9, 1 + 1 / 64)]:
        monkeypatch.setattr(clock, "_cpu_seconds", iter([0, cpu]).__next__)
        monkeypatch.setattr(clock, "perf_counter", iter([0, wall]).__next__)
        assert clock.Stopwatch().seconds() == charged


def test_t_inference_takes_the_studys_degrees_of_freedom():
    keys = {"inference": "t", "variables": {"x": {"per": "cluster", "cycle": [0, 1]}}}
    found = row(run(lambda data: {"x": (0.5, 0.2)}, truth=KEYS["truth"] | {"Intercept": 0}, **keys))
    assert found.upper == pytest.approx(stats.t.ppf(0.975, 12 - 2, 0.5, 0.2))
    with pytest.raises(GlmmsimError, match="no 'profile' inference"):
        run(lambda data: {"x": 0.5}, inference="profile")


def test_estimands_are_derived_or_given_by_name():
    keys = {"estimands": {"ratio": "exp(x)"}}
    derived = row(run(lambda data: {"x": (0.5, 0.2)}, **keys), "ratio")
    assert (derived.estimate, derived.se) == pytest.approx((np.exp(0.5), 0.2 * np.exp(0.5)))
    given = row(run(lambda data: {"ratio": (3.0, 1.0)}, **keys), "ratio")
    assert (given.estimate, given.se) == (3.0, 1.0)


def test_errors_and_warnings_are_kept_in_a_store(tmp_path):
    def moody(data):
        if data.y.sum() % 2:
            raise ValueError(f"odd: {data.y.sum()}")
        warnings.warn("even", stacklevel=1)
        return {"x": 1.0}

    methods = ["laplace", {"name": "moody", "method": moody}]
    stored(tmp_path, methods=methods)
    results = glmmsim.load(tmp_path)
    assert_same(results, study(methods=methods).run())
    events = [study().dataset(number).y.sum() for number in range(1, 41)]
    fits = results.fits.query("method == 'moody'")
    assert list(zip(fits.status, fits.message, strict=True)) == [
        ("error", f"ValueError: odd: {n}") if n % 2 else ("converged", "UserWarning: even")
        for n in events
    ]


@pytest.mark.parametrize(
    ("answer", "status", "message"),
    [
        (None, "error", "must return"),
        ({"slope": 1.0}, "error", "none of"),
        ({"x": "large"}, "error", "large"),
        ({"x": {"estimate": 1, "sd": 1}}, "error", "unknown column 'sd'"),
        ({"x": np.nan, "Intercept": 1.0}, "numerical_error", ""),
        ({"estimate": {"x": 1.0}, "converged": False}, "iteration_limit", ""),
    ],
)
def test_a_bad_answer_is_a_failure_without_estimates(answer, status, message):
    results = run(lambda data: answer)
    assert set(results.fits.status) == {status}
    assert message in results.fits.message[0]
    assert results.estimates.estimate.isna().all()


def test_a_statsmodels_result_matches_our_own_fit_of_the_same_model():
    smf = pytest.importorskip("statsmodels.formula.api")

    def logit(data):
        return smf.logit("y ~ arm", data).fit(disp=False)

    results = study(
        replicates=4,
        methods=["laplace", {"name": "statsmodels", "method": logit}],
        model={"formula": "y ~ arm", "family": "binomial"},
        variables={"arm": {"per": "visit", "cycle": ["control", "active"]}},
        truth={"Intercept": 0, "arm[active]": 0.5},
        estimands={"treated": "Intercept + `arm[active]`"},
    ).run()
    ours, theirs = (table for _, table in results.estimates.groupby("method"))
    columns = ["estimate", "se", "lower", "upper", "p_value"]
    np.testing.assert_allclose(theirs[columns], ours[columns], atol=1e-6)
    np.testing.assert_allclose(*(fits.llf for _, fits in results.fits.groupby("method")))


def test_a_gaussian_t_has_the_clusters_less_two_degrees_of_freedom():
    methods = [{"name": "mine", "method": lambda data: {"arm": (0.5, 0.2)}}]
    results = gaussian_trial(size=30, methods=methods, inference="t", replicates=3).run()
    assert row(results, "arm").df == pytest.approx(20 - 2, abs=1e-3)
