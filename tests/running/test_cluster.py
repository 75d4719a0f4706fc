"""A real Dask cluster on loopback, started with the commands in the manual."""

import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack

import pytest
from running.studies import assert_same, study, wait_until

import glmmsim
from glmmsim import GlmmsimError
from glmmsim.running import cluster
from glmmsim.running.progress import Progress
from glmmsim.running.runner import run_plan

distributed = pytest.importorskip("distributed")


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dask")
    listing = folder / "scheduler.json"
    with ExitStack() as stack:

        def start(*arguments):
            private = [
                "--host",
                "127.0.0.1",
                "--no-dashboard",
                "--dashboard-address",
                "127.0.0.1:0",
            ]
            command = [sys.executable, "-m", "dask", *arguments, *private]
            process = subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL)
            stack.enter_context(process)
            stack.callback(process.kill)

        start("scheduler", "--port", "0", "--scheduler-file", listing)
        wait_until(lambda: listing.exists() and listing.read_text().endswith("}"))
        found = json.loads(listing.read_text())["address"]
        for _ in range(2):
            start("worker", found, "--nthreads", "1", "--no-nanny", "--local-directory", folder)
        with distributed.Client(found, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=300)
        yield found


def test_a_cluster_gives_the_numbers_of_one_worker_and_of_two(address, tmp_path):
    grid = study(replicates=300, vary={"truth.x": [0, 1]})
    remote = glmmsim.Results(run_plan(grid.plan, tmp_path, scheduler=address))
    assert_same(remote, grid.run(jobs=1))
    assert_same(remote, grid.run(jobs=2))


def test_a_worker_with_other_numerics_is_refused(address, monkeypatch):
    monkeypatch.setattr(cluster, "NUMERICS", cluster.NUMERICS + 1)
    with pytest.raises(GlmmsimError, match="Install the same version"):
        study().run(scheduler=address)


def test_a_result_that_never_arrives_is_asked_for_again(address, monkeypatch):
    fetch, stalled = distributed.Future.result, []

    def stall_once(future, timeout):
        if not stalled:
            stalled.append(future.key)
            raise TimeoutError
        return fetch(future, timeout)

    monkeypatch.setattr(distributed.Future, "result", stall_once)
    assert_same(study().run(scheduler=address), study().run(jobs=1))
    assert stalled


def test_a_killed_worker_loses_nothing_and_a_users_client_stays_open(address, tmp_path):
    parent, marker = os.getpid(), tmp_path / "killed"

    def mean(data):
        if os.getpid() != parent and data.y.sum() > 12:
            try:
                marker.touch(exist_ok=False)
                os._exit(9)
            except FileExistsError:
                pass
        return {"x": data.y.mean()}

    fatal = study(methods=["laplace", {"name": "mean", "method": mean}])
    with distributed.Client(address, set_as_default=False) as client:
        assert_same(fatal.run(scheduler=client), fatal.run(jobs=1))
        assert len(client.nthreads()) == 1


def test_an_adaptive_cluster_grows(tmp_path):
    def slow(data):
        time.sleep(0.1)
        return {"x": 0}

    class UntilGrown(Progress):
        def advance(self, done, total):
            if len(local.workers) == 3:
                raise InterruptedError

    private = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "processes": False}
    private |= {"protocol": "tcp://", "local_directory": str(tmp_path)}
    with distributed.LocalCluster(n_workers=0, threads_per_worker=1, **private) as local:
        local.adapt(minimum=0, maximum=3, interval="100ms")
        plan = study(methods=[{"name": "slow", "method": slow}], replicates=400).plan
        with pytest.raises(InterruptedError):
            run_plan(plan, scheduler=local, progress=UntilGrown())


def test_jobs_and_a_scheduler_exclude_each_other(address):
    with pytest.raises(GlmmsimError, match="not both"):
        study().run(jobs=2, scheduler=address)


def test_a_missing_extra_is_named(address, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(GlmmsimError, match=r"glmmsim\[dask\]"):
        study().run(scheduler=address)
