"""Use the checkout's source on Windows, under Wine, and on arm64, under qemu.

    apt-get install --no-install-recommends wine wine64 binutils
    pip install uv
    python benchmarks/platforms.py FOLDER [windows] [arm64]

It needs Debian on x86-64, and micromamba on the PATH. The first run sets each system up in FOLDER.
Later runs reuse that, with any kernels that have not changed. Under qemu, compiling takes minutes.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
import tomllib
from functools import partial
from pathlib import Path

import numpy as np

import glmmsim

CHECKOUT = Path(__file__).resolve().parents[1]
PROJECT = tomllib.loads((CHECKOUT / "pyproject.toml").read_text("utf-8"))["project"]
MODEL = ("data.csv", "y ~ x + (1 | cluster)", "--family", "binomial")
# An ICC and a marginal risk become parameters by a search, whose last bits depend on the system.
STUDY = """
title = "Bias in σ"
methods = ["laplace", "agq:7"]
model = { formula = "y ~ x + (1 | cluster)", family = "binomial" }
levels = { cluster = { count = 30 }, person = { count = 10, within = "cluster" } }
variables = { x = { per = "cluster", cycle = [0, 1] } }
truth = { marginal_baseline_risk = 0.3, x = 0.8, "icc_observed(cluster)" = 0.05 }
"""
RUN = ("run", "study.toml", "--replicates", 100_000, "--jobs", 2)
# Only the run itself is killed. Its workers share its standard error, which ends when they do.
KILL_A_RUN = """
import pathlib, subprocess, sys, time
run = subprocess.Popen([sys.executable, "-m", "glmmsim", *sys.argv[1:]], stderr=subprocess.PIPE)
while not any(file.stat().st_size > 20_000 for file in pathlib.Path("out").glob("fits/*")):
    assert run.poll() is None, run.stderr.read()
    time.sleep(0.02)
run.kill()
run.communicate(timeout=30)
"""
PRESS_CTRL_C = """
import signal, threading
from glmmsim.cli import main
threading.Timer(15, signal.raise_signal, [signal.SIGINT]).start()
main("run study.toml --replicates 10000000 --jobs 2 --out stopped".split())
"""
ORPHAN_A_BUSY_WORKER = """
import os, time
from glmmsim.running.workers import LocalWorkers
workers = LocalWorkers(1, print)
workers.submit(abs, 0).result()
workers.submit(time.sleep, 90)
time.sleep(1)
os._exit(0)
"""
REPLACE_AN_OPEN_MANIFEST = """
import threading, glmmsim
from glmmsim.running.store import writing
write = writing.write_manifest
def write_while_read(*arguments):
    threading.Timer(1, open("out/glmmsim.json").close).start()
    write(*arguments)
writing.write_manifest = write_while_read
glmmsim.Study.from_file("study.toml").changed({"replicates": 10, "title": "New"}).run("out").print()
"""


def call(*command, **options):
    options = {"capture_output": True, "encoding": "utf-8", "check": True} | options
    return subprocess.run(list(map(str, command)), stdin=subprocess.DEVNULL, **options).stdout


def install(home, packages, conda_platform, python, wheel_platform):
    """Python and the dependencies if they are missing, and the source as it is now."""
    if not home.exists():
        where = ("--prefix", home, "--platform", conda_platform, "--channel", "conda-forge")
        call("micromamba", "create", "--yes", *where, f"python={python}")
    where = ("--python-version", python, "--python-platform", wheel_platform, "--target", packages)
    call(sys.executable, "-m", "uv", "pip", "install", *where, *PROJECT["dependencies"])
    for old in (packages / "glmmsim").rglob("*.py"):
        old.unlink()
    # The files keep their times, so Numba keeps the kernels that it has compiled from them.
    source, caches = CHECKOUT / "src" / "glmmsim", shutil.ignore_patterns("__pycache__")
    shutil.copytree(source, packages / "glmmsim", ignore=caches, dirs_exist_ok=True)


def set_up_windows(root):
    """The command that starts Python, and its environment."""
    home = root / "windows"
    # Python 3.12 calls functions that Wine 8 lacks.
    install(home, home / "Lib" / "site-packages", "win-64", "3.11", "x86_64-pc-windows-msvc")
    env = without_python_settings() | {
        "WINEPREFIX": str(root / "wine"),
        "WINEDEBUG": "-all",
        "WINEDLLOVERRIDES": "mscoree,mshtml=;winedbg.exe=d;ucrtbase=n,b",
        "WINEPATH": f"Z:{home};Z:{home / 'Library' / 'bin'}",
    }
    if not (home / "bcryptprimitives.dll").exists():
        call("wine", "winecfg", "-v", "win10", env=env)
        # Wheels that are written in Rust need one more function that Wine 8 lacks.
        exports = (
            "LIBRARY bcryptprimitives.dll\nEXPORTS\nProcessPrng = advapi32.SystemFunction036\n"
        )
        (root / "exports.def").write_text(exports)
        library = ("-o", home / "bcryptprimitives.dll", root / "exports.def")
        call("ld", "-m", "i386pep", "--shared", "-e", 0, *library)
    return ["wine", home / "python.exe"], env


def set_up_arm64(root):
    """The command that starts Python, and its environment."""
    home, system = root / "arm64", root / "qemu"
    packages = home / "lib" / "python3.12" / "site-packages"
    install(home, packages, "linux-aarch64", "3.12", "aarch64-manylinux_2_28")
    emulator = system / "usr" / "bin" / "qemu-aarch64-static"
    if not emulator.exists():
        libraries = [f"{name}-arm64-cross" for name in ("libc6", "libstdc++6", "libgcc-s1")]
        call("apt-get", "download", "qemu-user-static", *libraries, cwd=root)
        for archive in root.glob("*.deb"):
            call("dpkg", "-x", archive, system)
            archive.unlink()
    env = {"QEMU_LD_PREFIX": str(system / "usr" / "aarch64-linux-gnu"), "QEMU_CPU": "neoverse-n1"}
    return [emulator, home / "bin" / "python3.12"], without_python_settings() | env


def without_python_settings():
    return {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}


def command(python, *arguments):
    return python("-m", "glmmsim", *arguments)


def distance(theirs, ours):
    np.testing.assert_allclose(theirs, ours, rtol=0, atol=1e-7)
    return f"estimates within {np.nanmax(np.abs(np.subtract(theirs, ours))):.0e} of this machine's"


def run_here(folder, replicates, out=None):
    study = glmmsim.Study.from_file(folder / "study.toml").changed({"replicates": replicates})
    return study.run(out, jobs=1, progress=False)


def init(python, folder):
    command(python, "init", "integration")
    return repr(glmmsim.Study.from_file(folder / "integration.toml"))


def kill_and_resume(python, folder):
    python("-c", KILL_A_RUN, *RUN, "--out", "out")
    killed = glmmsim.load(folder / "out")
    assert not killed.complete
    held = len(killed.fits)
    assert "σ" in command(python, *RUN, "--out", "out")
    resumed = glmmsim.load(folder / "out")
    ours = run_here(folder, resumed.info.replicates)
    found = distance(resumed.estimates.estimate, ours.estimates.estimate)
    return f"{held:,} of {len(resumed.fits):,} fits outlived the kill; {found}"


def ctrl_c(python, folder):
    try:
        python("-c", PRESS_CTRL_C, timeout=60)
    except subprocess.CalledProcessError as error:
        if error.returncode != 130:
            raise
        return error.stderr.splitlines()[-1]
    raise AssertionError("The run was not stopped.")


def orphan(python, folder):
    python("-c", ORPHAN_A_BUSY_WORKER, timeout=60)
    return "a busy worker ended with its parent"


def open_manifest(python, folder):
    python("-c", REPLACE_AN_OPEN_MANIFEST)
    assert glmmsim.load(folder / "out").info.title == "New"
    return "replaced once its reader had closed it"


def resume_our_store(python, folder):
    ours = run_here(folder, 20, folder / "begun").estimates
    command(python, "run", "study.toml", "--replicates", 40, "--jobs", 1, "--out", "begun")
    assert len(glmmsim.load(folder / "begun").estimates) == 2 * len(ours)
    return "a store that this machine began was extended"


def fit(python, folder):
    data = glmmsim.Study.from_file(folder / "study.toml").dataset(17)
    with_gap = data.assign(x=data.x.where(data.index > 0))
    with_gap.to_csv(folder / "data.csv", index=False, na_rep="*")
    theirs = json.loads(command(python, "fit", *MODEL, "--missing", "*", "--json"))["params"]
    return distance(list(theirs.values()), glmmsim.fit(MODEL[1], data[1:]).params)


def check(python, folder):
    command(python, "check", *MODEL, "--missing", "*", "--replicates", 100, "--out", "check")
    assert (folder / "check" / "report.html").is_file()
    return "wrote its report"


def power(python, folder):
    printed = command(python, "power", "study.toml", "--test", "x", "--jobs", 2, "--out", "power")
    assert (folder / "power" / "report.html").is_file()
    return f"printed {len(printed.splitlines())} lines, and wrote its report"


SYSTEMS = {
    "windows": (
        set_up_windows,
        (init, kill_and_resume, ctrl_c, orphan, open_manifest, resume_our_store, fit, check, power),
    ),
    "arm64": (set_up_arm64, (fit, resume_our_store)),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="where the systems are set up")
    parser.add_argument("systems", nargs="*", default=list(SYSTEMS), help=", ".join(SYSTEMS))
    options, failed = parser.parse_args(), False
    root = options.folder.resolve()
    for system in options.systems:
        set_up, steps = SYSTEMS[system]
        folder = root / f"used on {system}"
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        (folder / "study.toml").write_text(STUDY, "utf-8")
        try:
            start, env = set_up(root)
        except subprocess.CalledProcessError as error:
            sys.exit(f"{system} could not be set up: {error}\n{error.stderr[-3000:]}")
        python = partial(call, *start, cwd=folder, env=env)
        for step in steps:
            started = time.perf_counter()
            try:
                outcome = f"passed, {step(python, folder)}"
            except (subprocess.SubprocessError, AssertionError, glmmsim.GlmmsimError) as error:
                said = getattr(error, "stderr", None) or ""
                outcome, failed = f"FAILED: {error!r}\n{said[-3000:]}", True
            seconds = time.perf_counter() - started
            print(f"{system} {step.__name__} ({seconds:.0f} s): {outcome}", flush=True)
    sys.exit(failed)


if __name__ == "__main__":
    main()
