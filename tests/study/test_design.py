"""Generated designs, checked with pandas and SciPy against what the study asked for."""

import numpy as np
import pandas as pd
import pytest
from made_studies import SD, clusters, example, faults_of, frame_of, scenario_of, stacked
from scipy import stats

PLAIN = {
    "model": {"formula": "y ~ 1 + (1 | cluster)", "family": "binomial"},
    "truth": {"Intercept": 0, SD: 1},
}


def design(levels, variables=None, **tables):
    return example(**PLAIN | {"levels": levels, "variables": variables} | tables)


def test_nested_ids_count_from_one_and_are_unique():
    levels = clusters(3, [1, 3]) | {"test": {"count": 2, "within": "visit"}}
    frame = frame_of(design(levels))
    assert frame.cluster.tolist() == [1, 1, 2, 2, 2, 2, 2, 2, 3, 3]
    assert frame.visit.tolist() == [1, 1, 2, 2, 3, 3, 4, 4, 5, 5]
    assert frame.test.tolist() == list(range(1, 11))


def test_levels_that_are_not_nested_are_crossed():
    frame = frame_of(design({"item": {"count": 3}, "cluster": {"count": 4}}))
    assert frame.cluster.is_monotonic_increasing
    assert (pd.crosstab(frame.cluster, frame.item).to_numpy() == np.ones((4, 3))).all()


def test_a_level_within_two_crossed_levels():
    people = {"count": {"mean": 5, "cv": 0.5}, "within": ["cluster", "period"]}
    levels = {"cluster": {"count": 6}, "period": {"count": 4}, "person": people}
    variables = {
        "shock": {"per": ["cluster", "period"], "normal": {}},
        "place": {"per": "person", "sequence": {"start": 1}},
    }
    frame = frame_of(design(levels, variables))
    cells = frame.groupby(["cluster", "period"])
    assert cells.ngroups == frame.shock.nunique() == 24
    assert (cells.shock.nunique() == 1).all()
    assert cells.size().nunique() > 1
    assert frame.person.is_unique
    assert (frame.place == cells.cumcount() + 1).all()


def test_siblings_are_crossed_within_their_parent():
    levels = clusters(3, [2, 3]) | {"subject": {"count": [4, 1], "within": "cluster"}}
    frame = frame_of(design(levels))
    assert frame.groupby("cluster").size().tolist() == [8, 3, 8]
    assert not frame.duplicated(["subject", "visit"]).any()
    assert (frame.groupby("visit").cluster.nunique() == 1).all()


def test_random_sizes_have_their_mean_cv_and_minimum():
    sizes = frame_of(design(clusters(20_000, {"mean": 20, "cv": 0.6}))).groupby("cluster").size()
    assert sizes.mean() == pytest.approx(20, abs=0.3)
    assert sizes.std() / sizes.mean() == pytest.approx(0.6, abs=0.012)
    frame = frame_of(design(clusters(500, {"mean": 8, "cv": 1, "min": 3})))
    assert frame.groupby("cluster").size().min() == 3


def test_cycle_and_sequence_restart_in_each_parent():
    variables = {
        "c": {"per": "visit", "cycle": ["z", "a"]},
        "t": {"per": "visit", "sequence": {"start": 1, "step": 0.5}},
        "late": {"expression": "t > 1"},
    }
    frame = frame_of(design(clusters(2, 3), variables))
    assert frame.c.tolist() == ["z", "a", "z"] * 2
    assert frame.c.cat.categories.tolist() == ["z", "a"]
    assert frame.t.tolist() == [1, 1.5, 2] * 2
    assert frame.late.tolist() == [False, True, True] * 2


def test_allocation_is_exact_and_every_order_is_equally_likely():
    keys = design(clusters(4, 1), {"arm": {"per": "cluster", "allocate": [0, 1]}})
    arms = scenario_of(keys).generate(1, 6000).columns["arm"].reshape(-1, 4)
    assert (arms.sum(axis=1) == 2).all()
    counts = np.unique(arms, axis=0, return_counts=True)[1]
    assert len(counts) == 6
    assert stats.chisquare(counts).pvalue > 1e-3


def test_stratified_allocation_balances_each_stratum_and_the_whole():
    variables = {
        "sex": {"per": "visit", "categorical": {"f": 0.3, "m": 0.7}},
        "arm": {"per": "visit", "allocate": [0, 0, 1, 1], "strata": ["cluster", "sex"]},
    }
    frame = stacked(design(clusters(7, {"mean": 9, "cv": 0.5}), variables), 60)
    lead = 2 * frame.arm - 1
    assert lead.groupby([frame.replicate, frame.cluster, frame.sex]).sum().abs().max() == 1
    assert lead.groupby(frame.replicate).sum().abs().max() == 1


def test_the_unit_left_over_goes_to_either_arm():
    keys = design(clusters(3, 1), {"arm": {"per": "cluster", "allocate": [0, 1]}})
    assert scenario_of(keys).generate(1, 4000).columns["arm"].mean() == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize(
    ("rule", "law"),
    [
        ({"normal": {"mean": 3, "sd": 2}}, stats.norm(3, 2)),
        ({"lognormal": {"mean": 1, "sd": 0.5}}, stats.lognorm(0.5, scale=np.e)),
        ({"uniform": {"low": -1, "high": 3}}, stats.uniform(-1, 4)),
        ({"integer": {"low": -2, "high": 3}}, stats.randint(-2, 4)),
        ({"poisson": {"mean": 4}}, stats.poisson(4)),
        ({"bernoulli": 0.2}, stats.bernoulli(0.2)),
    ],
)
def test_distributions(rule, law):
    frame = frame_of(design(clusters(40_000, 2), {"v": {"per": "cluster", **rule}}))
    assert (frame.v[::2].to_numpy() == frame.v[1::2].to_numpy()).all()
    for point in law.ppf([0.05, 0.3, 0.5, 0.9]):
        assert (frame.v <= point).mean() == pytest.approx(law.cdf(point), abs=0.01)


def test_arguments_can_be_expressions_of_variables_declared_later():
    variables = {
        "v": {"per": "visit", "normal": {"mean": "10 * (g == 'b')", "sd": "1 + (g == 'b')"}},
        "g": {"per": "cluster", "categorical": {"b": "1/4", "a": 0.75}},
    }
    frame = frame_of(design(clusters(10_000), variables))
    assert (frame.g == "b").mean() == pytest.approx(0.25, abs=0.015)
    moments = frame.groupby("g", observed=True).v.agg(["mean", "std"]).to_numpy()
    assert moments == pytest.approx(np.array([[10, 2], [0, 1]]), abs=0.07)


def test_cumsum_and_lag_stay_within_a_group_and_can_read_the_response():
    variables = {
        "gap": {"per": "visit", "uniform": {}},
        "time": {"expression": "cumsum(gap, cluster)"},
        "last": {"expression": "lag(y, cluster)"},
    }
    frame = stacked(design(clusters(5, {"mean": 3, "cv": 0.5}), variables), 3)
    groups = frame.groupby(["replicate", "cluster"])
    np.testing.assert_allclose(frame.time, groups.gap.cumsum())
    np.testing.assert_array_equal(frame["last"], groups.y.shift())


def test_fixed_draws_depend_on_the_seed_alone():
    keys = design(
        clusters(6, {"mean": 5, "cv": 0.5, "fixed": True}),
        {"a": {"per": "visit", "normal": {}, "fixed": True}, "b": {"per": "visit", "normal": {}}},
    )
    first, later = frame_of(keys), frame_of(keys | {"truth": {"Intercept": 1, SD: 2}}, 9)
    assert first.a.equals(later.a)
    assert first.cluster.equals(later.cluster)
    assert not first.b.equals(later.b)
    assert first.a[0] != frame_of(keys | {"seed": 2}).a[0]


def test_a_fixed_cluster_variable_beside_random_sizes():
    variables = {"a": {"per": "cluster", "normal": {}, "fixed": True}}
    frame = stacked(design(clusters(6, {"mean": 5, "cv": 0.5}), variables), 4)
    assert frame.groupby("cluster").a.nunique().tolist() == [1] * 6
    variables["a"]["per"] = "visit"
    assert "a.fixed" in faults_of(design(clusters(6, {"mean": 5, "cv": 0.5}), variables))


def test_dropout_rate():
    frame = frame_of(design(clusters(20_000), dropout={"probability": 0.3}))
    assert len(frame) / 80_000 == pytest.approx(0.7, abs=0.006)


def test_monotone_dropout_that_follows_the_last_outcome():
    dropout = {"probability": "0.1 + 0.4 * lag(y, cluster)", "monotone": "cluster"}
    variables = {"time": {"per": "visit", "sequence": {}}}
    frame = frame_of(design(clusters(30_000), variables, dropout=dropout))
    assert frame.cluster.nunique() == 30_000
    assert (frame.time == frame.groupby("cluster").cumcount()).all()
    left = (frame.cluster != frame.cluster.shift(-1))[frame.time < 3]
    assert left.groupby(frame.y).mean().tolist() == pytest.approx([0.1, 0.5], abs=0.012)


@pytest.mark.parametrize(
    ("variable", "cause"),
    [
        ({"per": "visit", "normal": {"sd": -1}}, "sd is negative"),
        ({"per": "visit", "bernoulli": "visit"}, "between 0 and 1"),
        ({"per": "visit", "categorical": {"a": 0.5, "b": 0.6}}, "add up to 1"),
        ({"per": "visit", "integer": {"low": 3, "high": 1}}, "low is above"),
        ({"per": "cluster", "normal": {"mean": "visit"}}, "several values for one cluster"),
        ({"expression": "log(visit - 1)"}, "infinite or undefined"),
        ({"expression": "v + 1"}, "depends on itself"),
        ({"per": "visit", "cycle": [1, "a"]}, "a list of numbers"),
        ({"per": "visit", "cycle": [1], "normal": {}}, "needs one of"),
        ({"normal": {}}, "per: This key is missing"),
    ],
)
def test_a_bad_variable_is_named(variable, cause):
    message = faults_of(design(clusters(5), {"v": variable}))
    assert "variables.v" in message
    assert cause in message


def test_a_dropout_probability_outside_its_range():
    assert "dropout.probability" in faults_of(design(clusters(5), dropout={"probability": "visit"}))


def test_a_lag_in_the_generator_is_asked_for_its_first_value():
    variables = {"z": {"per": "visit", "cycle": [0, 1]}, "x": {"expression": "lag(z, cluster)"}}
    faults = faults_of(example(variables=variables))
    assert "model.formula: 'x' is missing in some rows. Give lag() a first value" in faults
