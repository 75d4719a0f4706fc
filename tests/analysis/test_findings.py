import re
from dataclasses import replace

import numpy as np
import pytest
from made_records import SE, integration_study, method, study, unbiased

from glmmsim.analysis.findings import Tone, Topic
from glmmsim.analysis.summary import summarise
from glmmsim.analysis.trouble import Problem
from glmmsim.model.parameters import Kind


def finding(source, words):
    (found,) = (one for one in summarise(source).findings if words in one.headline)
    return found


def tones(source, topic):
    return {one.tone for one in summarise(source).findings if one.topic is topic}


def test_laplace_clearly_poor():
    source = integration_study(500, laplace_error=0.5)
    assert summarise(source).findings[0].headline.startswith("agq:5 is the cheapest method")
    poor = finding(source, "laplace is not accurate enough")
    assert "0.52 standard errors" in poor.detail
    assert "threshold of 0.1" in poor.detail


def test_a_bias_is_split_into_integration_error_and_sampling():
    exact = unbiased(2000) + 0.05
    source = study([method("laplace", exact + 0.1), method("benchmark", exact)])
    biased = finding(source, "Estimates of x are too high with every method")
    parts = re.search(r"Of that, (\S+) .* The other (\S+) ", biased.detail)
    assert float(parts[1]) == pytest.approx(0.1)
    assert float(parts[2]) == pytest.approx(exact.mean() - 0.8, abs=5e-4)


def test_laplace_adequate():
    source = integration_study(2000, laplace_error=0.02)
    answer = summarise(source).findings[0]
    assert answer.headline == "laplace is the cheapest method with negligible numerical error."
    assert "agq:5 (0.0010 SEs, 1.0 ms) also passes" in answer.detail
    assert all(one.tone is not Tone.WARNING for one in summarise(source).findings)


@pytest.mark.parametrize("error", [0.02, 0.5])
def test_too_few_replicates_to_tell(error):
    source = integration_study(8, laplace_error=error)
    assert tones(source, Topic.NUMERICAL) == tones(source, Topic.PERFORMANCE) == {Tone.UNSURE}


def test_a_close_call_names_a_number_of_replicates_that_settles_it():
    def with_replicates(count):
        exact = unbiased(count)
        error = np.resize([0, 0.09 * SE * 2**0.5], count)
        return study([method("laplace", exact + error), method("benchmark", exact)])

    close = finding(with_replicates(40), "Too few replicates to tell whether laplace")
    needed = int(re.search(r"about (\d+) replicates", close.detail)[1])
    assert 40 < needed < 400
    assert finding(with_replicates(needed), "laplace is the cheapest").tone is Tone.GOOD


def test_most_fits_failed():
    source = integration_study(500, laplace_error=0.02, failed=range(400))
    findings = summarise(source).findings
    assert findings[0].headline == "Most fits failed with every method."
    assert "100 of 500" in findings[0].detail
    assert "separation" in findings[0].detail
    assert all(one.tone is not Tone.GOOD for one in findings)


def test_a_method_that_often_fails_is_not_recommended():
    exact = unbiased(500)
    source = study([method("laplace", exact, failed=range(150)), method("benchmark", exact)])
    assert finding(source, "laplace fails more often").tone is Tone.WARNING
    assert Tone.GOOD not in tones(source, Topic.NUMERICAL)


def test_a_lower_mse_is_not_called_better_integration():
    exact = unbiased(2000)
    shrunk = 0.8 + 0.8 * (exact - 0.8)
    source = study([method("laplace", shrunk), method("benchmark", exact)])
    note = finding(source, "not better integration")
    assert "36.0% lower" in note.detail
    assert "shrink" in note.detail
    assert finding(source, "laplace is not accurate enough").tone is Tone.WARNING


def test_without_a_benchmark_numerical_error_is_not_judged():
    source = study([method("laplace", unbiased(100))])
    assert finding(source, "numerical error of laplace was not measured").tone is Tone.NOTE


def test_short_intervals_and_an_inflated_test_are_named():
    source = study([method("laplace", unbiased(1000, truth=0), se=0.7 * SE, truth=0)])
    assert "too small" in finding(source, "Intervals for x cover too rarely").detail
    assert "against 5%" in finding(source, "reject a true null too often").detail


def test_coverage_is_shown_with_and_without_boundary_fits():
    fitted = method("laplace", [0.3] * 100, truth=0.3, kind=Kind.SD, boundary=range(40))
    detail = finding(study([fitted]), "cover too rarely").detail
    assert "60.0%" in detail
    assert "the other 60 cover 100.0%" in detail


def test_grids_in_which_all_is_well_seldom_raise_an_alarm():
    alarms = 0
    for grid in range(40):
        scenarios = [[method("benchmark", unbiased(200, 100 * grid + s))] for s in range(48)]
        alarms += Tone.WARNING in tones(study(*scenarios), Topic.PERFORMANCE)
    # Unadjusted tests would raise one in nearly every grid.
    assert alarms <= 6


def test_a_trifling_bias_is_no_alarm_however_many_replicates_show_it():
    source = study([method("benchmark", unbiased(200_000) + 0.03 * SE)])
    assert tones(source, Topic.PERFORMANCE) == {Tone.GOOD}


def test_a_grid_counts_its_scenarios():
    scenarios = [integration_study(200, e).scenario(1).methods for e in (0.01, 0.3, 0.6)]
    source = study(*scenarios, varied=[{"levels.cluster.count": n} for n in (80, 40, 20)])
    poor = finding(source, "laplace is not accurate enough in 2 of 3 scenarios")
    assert "scenario 3 (cluster.count = 20)" in poor.detail
    assert finding(source, "agq:5 is the cheapest").headline.endswith("in every scenario.")


def test_an_unfinished_run_says_so_first():
    source = integration_study(100, 0.02, complete=False)
    source.info = replace(source.info, replicates=500)
    assert "300 of 1,500 planned fits" in summarise(source).findings[0].detail


def test_failures_are_related_to_the_feature_that_causes_them():
    rng = np.random.default_rng(3)
    features = {"events": rng.poisson(6, 400).astype(float), "noise": rng.normal(size=400)}
    failed = np.flatnonzero(features["events"] < 4)
    source = integration_study(400, 0.02, failed=failed, features=features)
    summary = summarise(source)
    clear = [one for one in summary.troubles[0].contrasts if abs(one.z) > summary.clear_contrast]
    assert [(one.problem, one.feature) for one in clear] == [(Problem.FAILURE, "events")]
    assert clear[0].affected == pytest.approx(features["events"][failed].mean())
    assert '"events"' in finding(source, "fits failed").detail


def test_the_worst_replicate_is_the_planted_one():
    exact = unbiased(300)
    moved = exact + 0.001
    moved[41] += 3 * SE
    source = study([method("laplace", moved), method("benchmark", exact)])
    worst = summarise(source).troubles[0].cases[0]
    assert (worst.replicate, worst.in_se) == (42, pytest.approx(3.005))


def test_one_wild_difference_does_not_hide_an_error_that_matters():
    exact = unbiased(200)
    moved = exact + 0.4 * SE
    moved[0] += 100 * SE
    source = study([method("laplace", moved), method("benchmark", exact)])
    assert finding(source, "laplace is not accurate enough").tone is Tone.WARNING


def test_between_close_times_fewer_nodes_count_as_cheaper():
    exact = unbiased(100)
    times = {"laplace": 1.1, "agq:5": 1.0, "benchmark": 3.0}
    source = study([method(rule, exact, seconds=seconds) for rule, seconds in times.items()])
    assert "fewer nodes" in finding(source, "laplace is the cheapest").detail


@pytest.mark.parametrize(
    ("zeros", "cause"), [(0.0, "sampling:"), (0.2, "sampling or a wrong model:")]
)
def test_a_wrong_models_bias_is_not_put_down_to_sampling(zeros, cause):
    source = integration_study(500, laplace_error=0.5)
    generator = {"formula": "y~x+(1|cluster)", "family": "binomial", "link": "logit"}
    generator |= {"effects": "normal", "extra_zeros": zeros}
    source.info.scenarios[0].content["generator"] = generator
    assert cause in finding(source, "Estimates of x are too low").detail
