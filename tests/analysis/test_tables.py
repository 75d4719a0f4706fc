import math
from dataclasses import replace

import numpy as np
import pytest
from made_records import SE, method, study, unbiased

from glmmsim.analysis import tidy
from glmmsim.analysis.summary import summarise
from glmmsim.model.parameters import Kind

BENCHMARK = [0.74, 0.91, 0.65, 0.82, 0.77]


def discrepancy(*methods):
    return tidy.discrepancy_table(study(methods)).set_index(["method", "measure"])


def test_the_five_paired_fits():
    table = discrepancy(
        method("laplace", [0.70, 0.88, 0.62, 0.79, 0.75]),
        method("gh:5", [0.73, 0.90, 0.64, 0.81, 0.76]),
        method("agq:5", BENCHMARK),
        method("benchmark", BENCHMARK),
    )
    rmse = math.sqrt(0.0047 / 5)
    assert table.value["laplace"].tolist() == pytest.approx([-0.030, rmse, 0.04])
    assert table.value["gh:5"].tolist() == pytest.approx([-0.010, 0.010, 0.010])
    assert table.value["agq:5"].tolist() == [0, 0, 0]
    assert table.mcse["laplace", "mean"] == pytest.approx(math.sqrt(0.0002 / 4 / 5))
    assert math.isnan(table.mcse["laplace", "max_abs"])
    assert table.in_se["laplace", "rmse"] == pytest.approx(rmse / SE)
    assert table.below_resolution.tolist() == [False] * 6 + [True] * 3


def test_the_mean_of_five_paired_differences():
    shifted = np.add(BENCHMARK, [0.02, -0.01, 0.03, -0.02, 0.01])
    table = discrepancy(method("laplace", shifted), method("benchmark", BENCHMARK))
    assert table.value["laplace", "mean"] == pytest.approx(0.006)


def test_pairs_are_matched_by_replicate_where_both_converged():
    table = discrepancy(
        method("laplace", [2.1, 3.1, 4.1, 5.1, 9.1], replicate=[2, 3, 4, 5, 9], failed=[1]),
        method("benchmark", [1, 2, 3, 4, 5], replicate=[1, 2, 3, 4, 5], failed=[3]),
    )
    assert table.value.tolist() == pytest.approx([0.1] * 3)
    assert (table.n == 2).all()


def test_only_fits_of_the_same_model_by_the_same_estimator_are_paired():
    table = discrepancy(
        method("laplace", BENCHMARK, name="no slope", model="other"),
        method("reml", BENCHMARK),
        method("agq:3", BENCHMARK, name="other estimand", truth=0.64),
        method("benchmark", BENCHMARK),
        method("benchmark", BENCHMARK, name="profile"),
    )
    assert table.empty
    assert {"value", "mcse", "n"} <= set(table.columns)


def test_the_resolution_does_not_depend_on_units():
    for unit in (1e-8, 1e8):
        exact = unit * unbiased(20)
        table = discrepancy(
            method("agq:25", exact + 1e-7 * unit * SE, se=unit * SE),
            method("agq:9", exact + 1e-5 * unit * SE, se=unit * SE),
            method("benchmark", exact, se=unit * SE),
        )
        assert table.below_resolution.tolist() == [True] * 3 + [False] * 3


def test_the_resolution_is_the_accuracy_that_the_reference_reached():
    exact = unbiased(20)
    rough = method("benchmark", exact)
    rough.fits.change[:] = 0.005
    near, far = (method(f"agq:{n}", exact + e * SE) for n, e in ((25, 0.002), (3, 0.02)))
    assert discrepancy(near, far, rough).below_resolution.tolist() == [True] * 3 + [False] * 3


def test_fits_and_estimates_keep_failed_replicates():
    fitted = replace(method("agq:5", [0.1, 0.2, 0.3], failed=[1]), messages={3: "a warning"})
    source = study([fitted], [method("laplace", [0.4])], varied=[{"truth.x": 0}, {"truth.x": 1}])
    fits = tidy.fits_table(source)
    assert fits.status.tolist() == ["converged", "separation", "converged", "converged"]
    assert fits.message.tolist() == ["", "", "a warning", ""]
    assert fits.integration.tolist() == ["agq"] * 3 + ["laplace"]
    estimates = tidy.estimates_table(source)
    assert estimates.scenario.tolist() == [1, 1, 1, 2]
    np.testing.assert_array_equal(estimates.estimate, [0.1, np.nan, 0.3, 0.4])
    assert tidy.scenarios_frame(source.info)["truth.x"].tolist() == [0, 1]
    assert tidy.timing_table(source).seconds_per_fit.tolist() == [1 / 3, 1]


def test_a_summary_holds_the_same_tables():
    source = study(
        [method("laplace", unbiased(40), failed=[3]), method("benchmark", unbiased(40, 2))]
    )
    summary = summarise(source)
    assert tidy.performance_frame(summary.performance).equals(tidy.performance_table(source))
    assert tidy.discrepancy_frame(summary.discrepancies).equals(tidy.discrepancy_table(source))


def test_a_histogram_accounts_for_every_converged_fit():
    estimates = np.r_[unbiased(97), 1e9, np.inf, 0.5]
    fitted = method("laplace", estimates, kind=Kind.SD, boundary=range(20), failed=[99])
    histogram = summarise(study([fitted])).histograms[1, "laplace", "x"]
    assert histogram.boundaries == {0.0: 20 / 99}
    assert histogram.beyond == 2 / 99
    assert histogram.shares.sum() == pytest.approx(77 / 99)


def test_a_zip_puts_the_misses_on_top():
    summary = summarise(study([method("laplace", unbiased(5000), se=0.5 * SE)]))
    covers = summary.zips[1, "laplace", "x"].covers
    assert covers.tolist() == sorted(covers, reverse=True)
    assert covers.mean() == pytest.approx(summary.performance[0]["coverage"].value, abs=0.01)
