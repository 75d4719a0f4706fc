"""A store never holds two versions of an outside function under one name."""

import importlib
import os
import subprocess
import sys
from functools import partial

import pytest
from running.studies import files, stored, study

from glmmsim import GlmmsimError
from glmmsim.running.runner import run_plan
from glmmsim.study.analyses.function_digest import Identity

SETTINGS = "TRIM = 0.1\nUNUSED = 1\n"
FITTERS = """
import dataclasses, enum, functools, logging, re
import numpy as np, pandas as pd
import my_settings

SHRINK, UNUSED, x = 0.5, 1, 1
OPTIONS = {"scale": [1, 2], "drop": {"a", "b", "c"}}
WEIGHTS = np.array([0.25, 0.75])
PRIOR = pd.DataFrame({"arm": ["a", "b"], "mean": [0.0, 3.5]})
NAMES, LOG, NOISE = re.compile("x+"), logging.getLogger("mine"), np.random.default_rng()
calls, cache = 0, {}

class Side(enum.Enum):
    LOW, HIGH = 11, 12

@dataclasses.dataclass
class Estimator:
    power: int = 2
    FLOOR = 0.001
    @property
    def floor(self):
        return self.FLOOR
    @staticmethod
    def centre(y):
        return y.mean()
    def __call__(self, y):
        return max(self.centre(y) ** self.power, self.floor)

ESTIMATOR = Estimator(power=3)

@functools.lru_cache
def offset(by=7, *, twice=False):
    return by * (1 + twice)

def scaled(factors):
    return lambda value: value * factors[0]

DOUBLE = scaled([2.0])

@np.errstate(all="ignore")
def helper(y):
    return sum(SHRINK * weight for weight in WEIGHTS) * ESTIMATOR(y) + offset()

def fitter(data):
    global calls
    from my_late_settings import LATE
    calls += 1
    cache[len(data)] = data.x.sum()
    LOG.debug("%s", (NAMES, NOISE, OPTIONS, Side.LOW))
    return {"x": DOUBLE(helper(data.y)) + my_settings.TRIM + PRIOR["mean"].sum() + LATE}
"""
SOURCES = {"my_settings": SETTINGS, "my_late_settings": "LATE = 40\n", "my_fitters": FITTERS}


@pytest.fixture
def imported(tmp_path, monkeypatch):
    """The user's module as a new session would have it, after an edit to any of their files."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def load(old="", new=""):
        for name, source in SOURCES.items():
            (tmp_path / f"{name}.py").write_text(source.replace(old, new))
            sys.modules.pop(name, None)
        importlib.invalidate_caches()
        return importlib.import_module("my_fitters")

    yield load
    for name in SOURCES:
        sys.modules.pop(name, None)


def using(function, **keys):
    return {"methods": [{"name": "mine", "method": function}], "replicates": 3} | keys


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("= 0.5", "= 0.6"),
        ("[1, 2]", "[1, 3]"),
        ('"c"}', '"d"}'),
        ("0.75", "0.7500001"),
        ("3.5", "3.6"),
        ("x+", "x*"),
        ("11, 12", "10, 12"),
        ("power=3", "power=4"),
        ("0.001", "0.002"),
        ("y.mean()", "y.median()"),
        ("by=7", "by=8"),
        ("twice=False", "twice=True"),
        ("[2.0]", "[3.0]"),
        ("+ offset()", "- offset()"),
        ("TRIM = 0.1", "TRIM = 0.2"),
        ("LATE = 40", "LATE = 41"),
    ],
)
def test_a_change_to_anything_that_it_reaches_is_seen(imported, old, new):
    assert Identity(imported().fitter).digest != Identity(imported(old, new).fitter).digest


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("0.5, 1, 1", "0.5, 2, 2"),
        ("UNUSED = 1", "UNUSED = 2"),
        ("\ndef ", "\n# A comment\ndef "),
        ("0.75", "0.7500000000000001"),
    ],
)
def test_other_edits_are_not(imported, old, new):
    assert Identity(imported().fitter).digest == Identity(imported(old, new).fitter).digest


def test_another_process_agrees(imported, tmp_path):
    ours = Identity(imported().fitter).digest
    script = "from my_fitters import *; from glmmsim.study.analyses.function_digest import *;"
    command = [sys.executable, "-B", "-c", script + "print(Identity(fitter).digest)"]
    env = os.environ | {"PYTHONHASHSEED": "5"}
    assert subprocess.check_output(command, cwd=tmp_path, env=env, text=True).strip() == ours


def test_bound_arguments_and_methods_count(imported):
    module = imported()
    functions = [partial(module.offset, by=by) for by in (1, 2)]
    functions += [module.Estimator(power).__call__ for power in (1, 2)]
    assert len({Identity(function).digest for function in functions}) == 4


def test_a_constant_set_after_the_study_was_made_is_refused_by_name(imported, tmp_path):
    module, out = imported(), tmp_path / "out"
    plan = study(**using(module.fitter)).plan
    run_plan(plan, out)
    before, module.SHRINK = files(out), 0.9
    with pytest.raises(GlmmsimError, match=r"methods\.mine uses .*'SHRINK'"):
        run_plan(plan, out)
    assert files(out) == before


def test_what_a_function_changes_by_running_does_not_stop_it_resuming(imported, tmp_path):
    module, out = imported(), tmp_path / "out"
    study(**using(module.fitter)).run()
    for replicates in (3, 5):
        stored(out, **using(module.fitter, replicates=replicates))
    assert module.calls == 3 + 5
    assert stored(out, **using(imported().fitter, replicates=7)).fits.converged.sum() == 7


def test_workers_see_values_that_were_set_after_the_import(imported):
    module = imported()
    module.SHRINK, module.my_settings.TRIM = 5.0, 100.0
    one, two = (study(**using(module.fitter)).run(jobs=jobs).estimates for jobs in (1, 2))
    assert one.estimate.max() > 100
    assert one.equals(two)


def test_workers_do_not_run_code_that_was_edited_after_the_import(imported, tmp_path):
    module = imported()
    (tmp_path / "my_fitters.py").write_text(FITTERS.replace("+ offset()", "- offset()"))
    with pytest.raises(GlmmsimError, match=r"my_fitters\.helper is not the same in a worker"):
        study(**using(module.fitter)).run(jobs=2)
