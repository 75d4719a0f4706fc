"""A replicate depends on the seed, the generating content and its number, and on nothing else."""

import math
import pickle
import tomllib

import numpy as np
import pandas as pd
import pytest
from made_studies import SD, clusters, example, frame_of, scenario_of

import glmmsim
from glmmsim.kernels.runtime.compile_events import preparations
from glmmsim.study.plan import plan_from_keys
from glmmsim.templates import NAMES, template_text


@pytest.mark.parametrize("name", NAMES)
def test_a_replicate_is_the_same_in_any_chunk_and_after_pickling(name):
    for scenario in plan_from_keys(tomllib.loads(template_text(name))).scenarios:
        alone = pickle.loads(pickle.dumps(scenario)).generate(12, 1)
        among = scenario.generate(3, 17)
        pd.testing.assert_frame_equal(alone.frame(0), among.frame(9), check_exact=True)
        assert alone.features.keys() == among.features.keys()
        for feature, values in alone.features.items():
            np.testing.assert_array_equal(values[0], among.features[feature][9])


def test_spelling_and_analyses_do_not_change_the_data():
    respelt = example(
        title="Another",
        replicates=7,
        methods=["agq:3", {"name": "glm", "formula": "y ~ x"}],
        inference="t",
        model={"link": "logit", "family": "binomial", "formula": "y~x+(1|cluster)"},
        generator={"effects": "normal", "extra_zeros": 0},
        dropout={"probability": 0},
        levels={
            "visit": {"within": ["cluster"], "count": 4.0},
            "cluster": {"count": np.int32(100)},
        },
        variables={"x": {"cycle": (0.0, 1.0), "per": "visit", "fixed": False}},
        truth=pd.Series({SD: 0.9, "x": 0.8, "Intercept": -1}),
    )
    pd.testing.assert_frame_equal(frame_of(respelt), frame_of(example()))


def test_the_last_bit_of_a_computed_value_does_not_change_the_data():
    values = math.log(0.8), math.nextafter(math.log(0.8), 0)
    one, other = (frame_of(example(truth={"Intercept": -1, "x": x, SD: 0.9})) for x in values)
    assert one.equals(other)


def test_the_order_of_crossed_levels_does_not_change_the_data():
    levels = {"cluster": {"count": 5}, "visit": {"count": 4}, "rater": {"count": 2}}
    backwards = dict(reversed(levels.items()))
    assert frame_of(example(levels=levels)).equals(frame_of(example(levels=backwards)))


def test_seeds_replicates_and_scenarios_get_unrelated_data():
    others = [
        frame_of(example(), 2),
        frame_of(example(), 2**32 + 1),
        frame_of(example(seed=2)),
        frame_of(example(seed=2**64 + 1)),
        frame_of(example(truth={"Intercept": -1, "x": 0.8000001, SD: 0.9})),
    ]
    first = frame_of(example())
    for other in others:
        assert (first.y != other.y).mean() > 0.3


def test_more_scenarios_methods_and_replicates_leave_earlier_numbers_alone():
    small = example(replicates=10, vary={"levels.cluster.count": [30]})
    large = example(
        replicates=25, methods=["agq:3", "laplace"], vary={"levels.cluster.count": [20, 30, 40]}
    )
    before, after = (
        glmmsim.Study(**k).run(jobs=1, progress=False).estimates for k in (small, large)
    )
    after = after[(after.scenario == 2) & (after.method == "laplace") & (after.replicate <= 10)]
    for column in ("estimate", "se"):
        np.testing.assert_array_equal(before[column], after[column])


def test_a_grid_of_200_scenarios_compiles_nothing_new():
    scenario = scenario_of(example())
    assert scenario.generate(1, 2).features
    before = preparations()
    vary = {"levels.cluster.count": range(10, 30), f"truth.{SD}": np.arange(10) / 5}
    plan = plan_from_keys(example(vary=vary))
    assert len({one.key for one in plan.scenarios if one.generate(1, 2).features}) == 200
    assert preparations() == before


def test_a_design_that_never_changes_is_held_once():
    scenario = scenario_of(example(levels=clusters(10, [2, 5])))
    batch = scenario.generate(1, 50).batch(scenario.analyses[0].coding)
    assert batch.fixed.shape == (2, 35)
    assert len(batch.response) == 50 * 35
