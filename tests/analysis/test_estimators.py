"""Only ways of evaluating one likelihood are judged for numerical error."""

from dataclasses import replace

import numpy as np
import pytest
from made_records import SE, method, study, unbiased

from glmmsim import GlmmsimError
from glmmsim.api.results import Results
from glmmsim.fitting.methods import Integration

HEADING = "Differences between estimators"


def beside(reference, rule, family="binomial"):
    exact = unbiased(100)
    other = method(rule, exact + 0.5 * SE, name="other", family=family)
    methods = [other, method(reference, exact, family=family)]
    return Results(study(methods, methods, varied=[{"n": 1}, {"n": 2}]))


@pytest.mark.parametrize(
    ("reference", "rule", "family"),
    [
        ("benchmark", "python", "binomial"),
        ("benchmark", "lme4:1", "gamma"),
        ("benchmark", "reml", "gaussian"),
        ("laplace", "reml", "gaussian"),
        ("reml", "python", "gaussian"),
    ],
)
def test_another_estimator_has_its_own_heading_and_no_verdict(reference, rule, family, tmp_path):
    results = beside(reference, rule, family)
    page = results.write(tmp_path).read_text(encoding="utf-8")
    for text in (results.summary(), results.to_markdown("discrepancy"), page):
        assert HEADING in text
        for words in ("Numerical error", "Verdict", "not accurate", "Integration error"):
            assert words not in text
    table = results.estimator_differences()
    assert set(zip(table.method, table.reference, strict=True)) == {("other", reference)}
    np.testing.assert_allclose(table.in_se, 0.5)
    assert len((tmp_path / "estimator_differences.csv").read_text().splitlines()) == 1 + 6
    assert not results.discrepancy().numerical.any()
    (axes,) = results.plot("differences").axes
    assert axes.get_title("left") == "Between estimators: x"
    assert not axes.patches
    with pytest.raises(GlmmsimError, match="same likelihood"):
        results.plot("time")


@pytest.mark.parametrize("rule", ["laplace", "gh:5", "lme4:0", "lme4:1"])
def test_a_way_of_evaluating_the_likelihood_gets_a_verdict(rule):
    results = beside("benchmark", rule)
    assert "other is not accurate enough" in results.summary()
    assert HEADING not in results.summary()
    assert results.discrepancy().numerical.all()
    assert results.estimator_differences().empty


def test_a_function_stays_in_the_table_of_distances_from_the_benchmark():
    table = beside("benchmark", "python").discrepancy()
    np.testing.assert_allclose(table.value, 0.5 * SE)
    assert len(table) == 6


@pytest.mark.parametrize(("chosen", "numerical"), [("laplace", True), ("reml", False)])
def test_auto_is_what_it_chose(chosen, numerical):
    fitted = method("auto", unbiased(10))
    fits = replace(fitted.fits, integration=np.full(10, Integration[chosen.upper()]))
    assert replace(fitted, fits=fits).evaluates_likelihood is numerical


def test_one_estimator_with_two_kinds_of_interval_is_not_compared_with_itself():
    methods = [method("reml", unbiased(50), name=name) for name in ("wald", "t")]
    assert Results(study(methods)).estimator_differences().empty
