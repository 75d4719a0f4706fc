"""Small studies for tests to alter."""

import tomllib

import pandas as pd
import pytest

from glmmsim.errors import GlmmsimError
from glmmsim.running.runner import run_plan
from glmmsim.study.plan import plan_from_keys
from glmmsim.templates import template_text

SD = "sd(Intercept|cluster)"


def example(**tables):
    """The integration study by Laplace alone, with these keys replaced. None removes one."""
    keys = tomllib.loads(template_text("integration")) | {"methods": ["laplace"]} | tables
    return {key: value for key, value in keys.items() if value is not None}


def clusters(count, size=4):
    return {"cluster": {"count": count}, "visit": {"count": size, "within": "cluster"}}


def scenario_of(keys):
    return plan_from_keys(keys).scenarios[0]


def frame_of(keys, replicate=1):
    return scenario_of(keys).generate(replicate, 1).frame(0)


def stacked(keys, count):
    """Many replicates in one frame, with a column that numbers them."""
    replicates = scenario_of(keys).generate(1, count)
    frames = [replicates.frame(index).assign(replicate=index) for index in range(count)]
    return pd.concat(frames, ignore_index=True)


def faults_of(keys):
    with pytest.raises(GlmmsimError) as caught:
        run_plan(plan_from_keys(keys))
    return str(caught.value)
