"""The search on curves whose crossing is known, and on real simulations."""

import math
from functools import cache

import numpy as np
import pytest
from made_trials import (
    NUISANCE,
    binary_trial,
    exact_power,
    gaussian_trial,
    standard_error,
    within_error,
)
from scipy import optimize

from glmmsim import power
from glmmsim.workflows.power.axes import Effect, Size
from glmmsim.workflows.power.search import PowerSearch, Probe

CLUSTERS, SIZE = "levels.cluster.count", "levels.person.count"


@pytest.mark.parametrize(
    ("axis", "design", "target"),
    [
        (Size("", 20, 2, 20_000, step=2), lambda x: (x, 10, 0.1), 0.8),
        (Size("", 200, 2, 20_000, step=2), lambda x: (x, 10, 0.5), 0.95),
        (Size("", 20, 2, 20_000, step=2), lambda x: (x, 10, 1.5), 0.8),
        (Size("", 10, 1, 10_000), lambda x: (30, x, 0.52), 0.8),
        (Effect("", 3, 0.01, 500, -1, is_ratio=True), lambda x: (200, 10, x), 0.9),
    ],
    ids=["many clusters", "high target", "few clusters", "near a ceiling", "a ratio"],
)
def test_the_limits_cover_the_crossing(axis, design, target):
    curve = cache(lambda x: exact_power(*design(x)))
    exact = axis.up(axis.least)
    while curve(exact) < target:
        exact = axis.after(exact)
    rng, covered, near = np.random.default_rng(1), [], []

    def simulate(places, count):
        noise = 1 + 0.3 * rng.normal(size=len(places)) / math.sqrt(count)
        return [
            Probe(count, rng.binomial(count, curve(x)), 0, factor * standard_error(*design(x)[:2]))
            for x, factor in zip(places, noise, strict=True)
        ]

    for _ in range(100):
        search = PowerSearch(axis, target, 0.05, simulate)
        assert search.bracket() or curve(search.top) > target
        x, lower, upper = search.refine(8000)
        upper = upper or math.inf
        assert lower <= x <= upper
        covered.append(lower <= exact <= upper)
        close = [p.attempts for at, p in search.probes.items() if abs(curve(at) - target) < 0.15]
        near.append(sum(close) / sum(probe.attempts for probe in search.probes.values()))
    assert np.mean(covered) >= 0.88
    assert lower == upper or np.mean(near) > 0.8


def test_it_finds_the_exact_number_of_clusters():
    exact = next(count for count in range(4, 100, 2) if exact_power(count) >= 0.8)
    table = power(gaussian_trial(), "arm", solve=CLUSTERS, jobs=1)
    row = table.iloc[0]
    assert row["solution_lower"] <= exact <= row["solution_upper"] <= row["solution_lower"] + 4
    assert row["solution"] == row[CLUSTERS] == table.needed
    direct = power(gaussian_trial(clusters=table.needed), "arm", jobs=1).iloc[0]
    assert (row["power"], row["type_1_error"]) == (direct["power"], direct["type_1_error"])


def test_it_finds_a_cluster_size_for_each_scenario():
    study = gaussian_trial(effect=0.7, replicates=500, vary={CLUSTERS: [24, 40], SIZE: [2, 3]})
    table = power(study, "arm", solve=SIZE, jobs=1)
    for count, row in zip([24, 40], table.itertuples(), strict=True):
        exact = next(size for size in range(2, 99) if exact_power(count, size, 0.7) >= 0.8)
        assert row.solution_lower <= exact <= row.solution_upper
    assert table.needed == table["solution"].max()


def test_it_finds_an_effect_on_its_own_side():
    exact = optimize.brentq(lambda effect: exact_power(effect=effect) - 0.9, 0.1, 2)
    row = power(gaussian_trial(effect=-0.2), "arm", solve="truth.arm", target=0.9, jobs=1).iloc[0]
    assert row["solution_lower"] <= -exact <= row["solution_upper"] < 0.95 * row["solution_lower"]


def test_a_ratio_is_solved_for_as_a_ratio():
    study = binary_trial(clusters=20, size=10, effect=-0.1, replicates=300)
    ratio, coefficient = (
        power(study, "arm", solve=key, jobs=1).needed
        for key in ("truth.odds_ratio(arm)", "truth.arm")
    )
    assert math.log(ratio) == pytest.approx(coefficient, rel=0.08)


def test_few_clusters_have_a_ceiling():
    table = power(gaussian_trial(clusters=8, replicates=400), "arm", solve=SIZE, jobs=1)
    assert table.needed is None
    assert table["search"][0] == "ceiling"
    assert within_error(table["power"][0], exact_power(8, math.inf), 400)
    assert (
        "No value of levels.person.count reaches 80% power: the ceiling is" in table.findings()[0]
    )


def test_the_search_stops_at_its_maximum():
    table = power(gaussian_trial(replicates=200), "arm", solve=CLUSTERS, maximum=25)
    assert (table.needed, table["search"][0], table[CLUSTERS][0]) == (None, "maximum", 24)


def test_power_peaks_where_larger_effects_separate_the_data():
    study = binary_trial(clusters=6, size=5, effect=-1.0, intercept=-1.0, replicates=200)
    table = power(study, "arm", solve="truth.arm", inference="t")
    assert (table.needed, table["search"][0]) == (None, "ceiling")


ARM = {"per": "cluster", "allocate": [0, 0, 1]}


@pytest.mark.parametrize(
    ("variables", "step"),
    [
        ({"arm": ARM}, 3),
        ({"site": {"per": "cluster", "cycle": [1, 2, 3]}, "arm": ARM | {"strata": "site"}}, 9),
        ({"turn": {"per": "cluster", "cycle": [1, 2, 3, 4]}, "arm": {"expression": "turn > 2"}}, 4),
        ({"arm": {"expression": "cluster % 2"}}, 2),
    ],
)
def test_the_allocation_stays_balanced(variables, step):
    table = power(
        gaussian_trial(effect=0.8, replicates=50, variables=variables), "arm", solve=CLUSTERS
    )
    assert {count % step for count in table.answer.solutions[0].probes} == {0}
    assert f"multiples of {step} " in table.findings()[0]


def test_a_mean_size_and_a_number_of_trials_can_be_solved_for():
    drawn = binary_trial(clusters=40, size={"mean": 5, "cv": 0.1}, effect=0.8, replicates=300)
    counted = binary_trial(
        effect=0.8,
        replicates=300,
        model={"formula": "cbind(y, n - y) ~ arm + (1 | cluster)", "family": "binomial"},
        levels={"cluster": {"count": 40}},
        variables={
            "arm": {"per": "cluster", "cycle": [0, 1]},
            "n": {"per": "cluster", "cycle": [5]},
        },
    )
    sizes = power(drawn, "arm", solve=SIZE), power(counted, "arm", solve="variables.n.cycle")
    assert abs(sizes[0].needed - sizes[1].needed) <= 2


@pytest.mark.parametrize("key", ["truth.arm", 'truth."arm[active]"'])
def test_a_factors_effect_is_solved_for_by_its_terms_name(key):
    study = gaussian_trial(
        variables={"arm": {"per": "cluster", "cycle": ["control", "active"]}},
        truth=NUISANCE | {"arm[active]": 0.5},
    )
    found = power(study, "arm", solve=key, jobs=1, progress=False)
    assert found["truth.arm[active]"][0] == found.needed
    assert exact_power(effect=found.needed) == pytest.approx(0.8, abs=0.025)
