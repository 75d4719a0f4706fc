"""The share of each template's run that goes on generating its data, and the cost of a grid.

    python benchmarks/generation.py [--seconds 2] [TEMPLATE ...]

Times are processor seconds on one core, with kernels compiled. Generation includes each
replicate's features and the model matrices of every analysis. The run is `study.run(jobs=1)`.
"""

import argparse
import time
import tomllib
from collections.abc import Callable

from glmmsim import Study
from glmmsim.kernels.runtime.compile_events import preparations
from glmmsim.templates import NAMES, template_text

ROWS_PER_CALL = 200_000


def seconds(work: Callable[[], object]) -> float:
    started = time.process_time()
    work()
    return time.process_time() - started


def generate(study: Study) -> None:
    total = study.plan.replicates
    for scenario in study.plan.scenarios:
        size = max(1, ROWS_PER_CALL // scenario.rows)
        for first in range(1, total + 1, size):
            replicates = scenario.generate(first, min(size, total + 1 - first))
            assert replicates.features
            for analysis in scenario.analyses:
                replicates.batch(analysis.coding)


def run_seconds(study: Study) -> float:
    return seconds(lambda: study.run(jobs=1, progress=False))


def profile(name: str, budget: float) -> None:
    study = Study(**tomllib.loads(template_text(name)))
    trial = study.changed({"replicates": 20})
    run_seconds(trial)
    count = max(20, min(study.plan.replicates, round(20 * budget / run_seconds(trial))))
    study = study.changed({"replicates": count})
    run, generation = run_seconds(study), seconds(lambda: generate(study))
    rows = [scenario.rows for scenario in study.plan.scenarios]
    each = 1e6 / count / len(rows)
    print(
        f"| {name} | {rows[0]:,} | {generation * each:,.1f} | {run * each:,.0f} "
        f"| {generation / run:.1%} |"
    )


def grid() -> None:
    keys = tomllib.loads(template_text("integration")) | {"replicates": 5}
    run_seconds(Study(**keys))
    vary = {
        "levels.cluster.count": list(range(20, 220, 10)),
        "truth.sd(Intercept|cluster)": [step / 5 for step in range(1, 11)],
    }
    before, started = preparations(), time.process_time()
    study = Study(**keys, vary=vary)
    planning = time.process_time() - started
    run_seconds(study)
    print(
        f"\nA grid of {len(study.plan.scenarios)} scenarios: planned in {planning:.2f} s; "
        f"{preparations() - before} kernels compiled or loaded."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("templates", nargs="*", default=NAMES)
    parser.add_argument("--seconds", type=float, default=2.0, help="The most for each template.")
    arguments = parser.parse_args()
    print("| Template | Rows | Generation (µs a replicate) | Run (µs) | Share |")
    print("|---|---|---|---|---|")
    for name in arguments.templates:
        profile(name, arguments.seconds)
    grid()


if __name__ == "__main__":
    main()
