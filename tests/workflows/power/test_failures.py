"""A replicate counts whenever its test exists. These likelihood ratios have closed forms."""

import numpy as np
import pytest
from made_trials import within_error
from scipy import special, stats

from glmmsim import Study, power

REPLICATES, CRITICAL = 150, stats.chi2.isf(0.05, 1)


def trial(formula, family, truth, **keys):
    """Twenty people in each arm, and as many of each kind in both."""
    return Study(
        model={"formula": formula, "family": family},
        levels={"person": {"count": 40}},
        variables={
            "arm": {"per": "person", "cycle": [0, 1]},
            "kind": {"per": "person", "cycle": ["a", "a", "b", "b"]},
        },
        truth=truth,
        **{"replicates": REPLICATES, "inference": "profile"} | keys,
    )


def by_arm(study):
    """The sums of y: shape (replicates, arms)."""
    y = study.plan.scenarios[0].generate(1, REPLICATES).columns["y"]
    return getattr(y, "codes", y).reshape(REPLICATES, -1, 2).sum(axis=1)


def deviance(counts):
    """Against equal expected counts in the two arms."""
    expected = counts.mean(axis=1, keepdims=True)
    return 2 * special.rel_entr(counts, expected).sum(axis=1)


@pytest.mark.parametrize(("effect", "kind"), [(-0.8, -9), (-4, 0), (-9, -9)])
def test_separation_in_any_coefficient_leaves_the_likelihood_ratio(effect, kind):
    study = trial("y ~ arm + kind", "poisson", {"Intercept": -0.5, "arm": effect, "kind[b]": kind})
    events = by_arm(study)
    expected = np.mean((deviance(events) > CRITICAL) & (events[:, 1] < events[:, 0]))
    assert power(study, "arm", jobs=1)["power"][0] == pytest.approx(expected)


def test_a_joint_test_counts_its_infinite_estimates_by_their_signs():
    study = trial("y ~ arm + kind", "poisson", {"Intercept": 1, "arm": -9, "kind[b]": 0.1})
    table = power(study, ["arm", "kind"], jobs=1)
    assert table.loc[0, ["power", "wrong_sign", "failed"]].tolist() == [1, 0, 0]
    assert "often has no finite estimate" in table.findings()[1]


def test_an_infinite_estimate_has_no_wald_test():
    study = trial("y ~ arm", "poisson", {"Intercept": -0.5, "arm": -2.5}, inference="wald")
    table = power(study, "arm", jobs=1)
    assert table["failed"][0] == (by_arm(study) == 0).any(axis=1).sum() > 0
    assert "it has one by inference 'lrt'" in table.findings()[0]


def test_an_empty_category_leaves_the_test_of_the_others():
    study = trial("y ~ arm", "ordinal", {"arm": 1.5, "threshold[1|2]": 0.7, "threshold[2|3]": 30})
    high = by_arm(study)
    significant = deviance(high) + deviance(20 - high) > CRITICAL
    row = power(study, "arm", jobs=1).iloc[0]
    assert (row["power"], row["failed"]) == (pytest.approx(significant.mean()), 0)


@pytest.mark.parametrize("key", ["truth.arm", "truth.marginal_rate_ratio(arm)"])
def test_power_levels_off_once_an_arm_has_no_events(key):
    # Against no events, three or more in the control arm are significant.
    study = trial("y ~ arm", "poisson", {"baseline_rate": 3 / 20, "arm": -1}, replicates=400)
    table = power(study, "arm", solve=key, jobs=1)
    assert (table.needed, table["search"][0]) == (None, "ceiling")
    assert within_error(table["power"][0], stats.poisson.sf(2, 3), 400)
    assert "a larger effect changes nothing" in table.findings()[0]
