"""Time the whole example, start to exit, beside scripts that run it with glmm and with lme4.

    python benchmarks/command.py

Each runs 500 replicates. The peers have no fixed quadrature and no benchmark, so they fit three
methods (Laplace, 5 and 25 adaptive nodes) to glmmsim's four, and write no report. lme4 needs
Rscript on the PATH. Times are by the clock, so leave the machine idle.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

STUDY = Path(__file__).parents[1] / "examples" / "integration.toml"

WITH_GLMM = """
import warnings
import glmm, numpy as np
warnings.simplefilter("ignore")
rng = np.random.default_rng(1)
cluster, x = np.repeat(np.arange(100), 4), np.tile([0.0, 1.0], 200)
for _ in range(500):
    eta = -1 + 0.8 * x + 0.9 * rng.normal(size=100)[cluster]
    data = {"y": 1.0 * (rng.random(400) < 1 / (1 + np.exp(-eta))), "x": x, "g": cluster.astype(str)}
    for nodes in (1, 5, 25):
        glmm.fit(data, "y ~ x + (1 | g)", "binomial", nagq=nodes, anova_test="Wald", reml=False,
                 satterthwaite=False)
"""

WITH_LME4 = """
library(lme4)
set.seed(1)
g <- rep(1:100, each = 4); x <- rep(0:1, 200)
for (replicate in 1:500) {
  y <- rbinom(400, 1, plogis(-1 + 0.8 * x + rnorm(100, sd = 0.9)[g]))
  for (nodes in c(1, 5, 25)) vcov(glmer(y ~ x + (1 | g), family = binomial, nAGQ = nodes))
}
"""


def seconds(command, **variables):
    started = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True, env=os.environ | variables)
    return time.perf_counter() - started


def main():
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        caches = {"NUMBA_CACHE_DIR": str(scratch / "numba"), "MPLCONFIGDIR": str(scratch / "fonts")}
        run = [sys.executable, "-m", "glmmsim", "run", str(STUDY), "--out"]
        first, *later = (seconds([*run, str(scratch / f"out{n}")], **caches) for n in range(4))
        print(f"glmmsim, first run: {first:.1f} s\nglmmsim, later runs: {min(later):.2f} s")
        peer = min(seconds([sys.executable, "-c", WITH_GLMM]) for _ in range(3))
        print(f"glmm: {peer:.2f} s, {peer / min(later):.1f} times a later run")
        if shutil.which("Rscript"):
            (scratch / "study.R").write_text(WITH_LME4)
            peer = seconds(["Rscript", str(scratch / "study.R")])
            print(f"lme4: {peer:.0f} s, {peer / first:.1f} times the first run")


if __name__ == "__main__":
    main()
