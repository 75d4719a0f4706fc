"""Install the last commit in new environments outside the checkout, and use it as a stranger would.

    pip install uv
    python benchmarks/install.py [--python PATH] [CASE ...]

Each case runs `init`, `run`, `fit`, `check` and `power`, or their Python equivalents. Every new
environment compiles the kernels again, so all the cases together take several minutes.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from functools import cache
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]
UV = [sys.executable, "-m", "uv"]
FORMULA = "y ~ x + (1 | cluster)"
SESSION = f"""
import glmmsim
from glmmsim.templates import template_text
open("study.toml", "w", encoding="utf-8").write(template_text("integration"))
study = glmmsim.Study.from_file("study.toml").changed({{"replicates": 100}})
results = study.run(jobs=2)
assert results.estimates.equals(study.run(jobs=1).estimates)
fit = glmmsim.fit({FORMULA!r}, study.dataset(1), family="binomial")
assert fit.converged
checked = fit.check(replicates=100, seed=1, jobs=2)
power = glmmsim.power(study, "x", jobs=2)
assert power.power.between(0.5, 1).all()
"""
NOTEBOOK = """
import sys, nbclient, nbformat
cells = [nbformat.v4.new_code_cell(source) for source in sys.argv[1:]]
notebook = nbclient.execute(nbformat.v4.new_notebook(cells=cells), timeout=900)
for cell in notebook.cells[1:]:
    assert any("text/html" in output.get("data", ()) for output in cell.outputs), cell.source
"""


def call(*command, **options):
    options |= {"capture_output": True, "encoding": "utf-8", "check": True}
    done = subprocess.run(list(map(str, command)), **options)
    if "Traceback" in done.stderr or "Warning:" in done.stderr:
        raise subprocess.CalledProcessError(0, command, done.stdout, done.stderr)
    return done.stdout


@cache
def source(root):
    call("git", "clone", "--quiet", CHECKOUT, root / "source")
    return root / "source"


@cache
def wheel(root):
    call(*UV, "build", source(root), "--out-dir", root / "dist")
    return next((root / "dist").glob("*.whl"))


@cache
def environment(root, python, name):
    """The folder of its commands."""
    call(python, "-m", "venv", root / name, *(() if name == "git" else ["--without-pip"]))
    commands = root / name / "bin"
    install = [*UV, "pip", "install", "--python", commands / "python", "--link-mode=copy"]
    if name == "git":
        call(commands / "pip", "install", f"git+{source(root).as_uri()}")
    elif name == "lowest":
        # Only the dependencies of a project that is named as a list of requirements are direct.
        needs = ["-r", source(root) / "pyproject.toml", "--extra=dask"]
        call(*install, "--resolution=lowest-direct", "--only-binary=:all:", *needs, wheel(root))
    else:
        call(*install, wheel(root), *(["nbclient", "ipykernel"] if name == "wheel" else ()))
    return commands


def use_commands(commands, folder, env=None):
    def glmmsim(*arguments):
        return call(commands / "glmmsim", *arguments, cwd=folder, env=env)

    glmmsim("init", "integration")
    glmmsim("run", "integration.toml", "--out", "run", "--replicates", 100, "--jobs", 2)
    glmmsim("report", "run")
    (folder / "data.csv").write_text(glmmsim("dataset", "integration.toml", "--replicate", 17))
    model = ("data.csv", FORMULA, "--family", "binomial")
    fit = json.loads(glmmsim("fit", *model, "--json"))
    glmmsim("check", *model, "--out", "check")
    assert json.loads(glmmsim("power", "integration.toml", "--test", "x", "--json"))
    assert fit["status"] == "converged"
    assert all((folder / name / "report.html").is_file() for name in ("run", "check"))
    return f"llf {fit['llf']:.9f}"


def use_without_cache(commands, folder):
    """A file stands where each cache folder would be, which stops even the superuser."""
    pycache = next(commands.parent.glob("lib/*/site-packages/glmmsim/kernels")) / "__pycache__"
    shutil.rmtree(pycache, ignore_errors=True)
    pycache.touch()
    nowhere = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), str(pycache / "x"))
    return use_commands(commands, folder, os.environ | nowhere)


def use_spawn(commands, folder):
    start = "import multiprocessing\nmultiprocessing.set_start_method('spawn')"
    (folder / "script.py").write_text(start + SESSION)
    call(commands / "python", "script.py", cwd=folder)
    return "one worker equals two"


def use_notebook(commands, folder):
    env = os.environ | {"PATH": f"{commands}{os.pathsep}{os.environ['PATH']}"}
    cells = (SESSION, "results", "checked", "power")
    call(commands / "python", "-c", NOTEBOOK, *cells, cwd=folder, env=env)
    return "results display as HTML"


CASES = {
    "wheel": ("wheel", use_commands),
    "spawn": ("wheel", use_spawn),
    "notebook": ("wheel", use_notebook),
    "git": ("git", use_commands),
    "lowest": ("lowest", use_commands),
    "no-cache": ("no-cache", use_without_cache),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--python", default=sys.executable, help="of the new environments")
    options, failed = parser.parse_args(), False
    with tempfile.TemporaryDirectory() as temporary:
        root = Path(temporary)
        for case in options.cases:
            (name, use), folder, started = CASES[case], root / f"in {case}", time.perf_counter()
            folder.mkdir()
            try:
                outcome = f"passed, {use(environment(root, options.python, name), folder)}"
            except subprocess.CalledProcessError as error:
                outcome, failed = f"FAILED: {error}\n{error.stderr[-3000:]}", True
            print(f"{case} ({time.perf_counter() - started:.0f} s): {outcome}", flush=True)
    sys.exit(failed)


if __name__ == "__main__":
    main()
