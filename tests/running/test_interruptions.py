"""Real processes, really killed."""

import os
import random
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from running.studies import assert_same, stored, study, wait_until

import glmmsim

pytestmark = pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")
ROOT = Path(__file__).parents[2]

# It saves after every few replicates, so that a kill often lands in the middle of a write.
RESTLESS_RUN = """
import sys
from glmmsim.running import runner, tasks
from glmmsim.running.store import writing
from running.studies import stored
runner._TASK_SECONDS = tasks._SAFE_ROW_NODES = 0
writing._MOST_UNSAVED_ESTIMATES = 0
stored(sys.argv[1], replicates=2000)
"""


@contextmanager
def started(*arguments):
    process = subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        cwd=ROOT / "tests",
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )
    with process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def wait_for_a_chunk(process, directory):
    before = set(directory.glob("fits/*"))
    wait_until(lambda: set(directory.glob("fits/*")) - before or process.poll() is not None)
    assert process.poll() is None, process.stderr.read()


def test_a_run_killed_several_times_ends_like_an_unbroken_one(tmp_path):
    expected, moments, held = study(replicates=2000).run(), random.Random(1), 0
    for _ in range(3):
        with started("-c", RESTLESS_RUN, tmp_path) as process:
            wait_for_a_chunk(process, tmp_path)
            time.sleep(moments.uniform(0, 0.05))
            process.kill()
        partial = glmmsim.load(tmp_path)
        assert not partial.complete
        assert len(partial.fits) > held
        held = len(partial.fits)
    assert_same(stored(tmp_path, replicates=2000), expected)


def long_run(directory):
    example = ROOT / "examples/integration.toml"
    return started(
        "-m", "glmmsim", "run", example, "--out", directory, "--replicates", 10**6, "--jobs", 2
    )


def test_ctrl_c_saves_and_says_how_to_go_on(tmp_path):
    with long_run(tmp_path) as process:
        wait_for_a_chunk(process, tmp_path)
        with pytest.raises(glmmsim.GlmmsimError, match="Another run"):
            stored(tmp_path)
        os.killpg(process.pid, signal.SIGINT)
        said = process.communicate(timeout=120)[1]
    assert process.returncode == 130
    assert "same command again" in said
    assert "Traceback" not in said
    assert len(glmmsim.load(tmp_path).fits) > 0


def test_workers_do_not_outlive_a_killed_run(tmp_path):
    with long_run(tmp_path) as process:
        wait_for_a_chunk(process, tmp_path)
        process.kill()
        # The workers share its standard error, which ends only when the last of them does.
        assert "Traceback" not in process.communicate(timeout=120)[1]
