"""Time glmmsim.power beside mcpower 1.4.1 on binary cluster trials, on one core and in one run.

    python benchmarks/power.py [REPLICATES]

Both fit y ~ arm + (1 | cluster) by Laplace and use the Wald z test, mcpower with its faster kind of
standard error. mcpower gives the power alone. glmmsim is charged for its whole call, which also
simulates the type I error and, where that is inflated, the power and level of a better test. Times
are the processor's, after a warm-up, and the best of three rounds.
"""

import argparse
import os
import time
import warnings

from threadpoolctl import threadpool_limits

import glmmsim
from glmmsim.running.progress import Progress

ROUNDS = 3
BASELINE_RISK, EFFECT, ICC = 0.3, 0.5, 0.1
DESIGNS = [(12, 50), (30, 20), (100, 10), (200, 5)]
FORMULA = "y ~ arm + (1 | cluster)"


class Counter(Progress):
    fitted = 0

    def advance(self, done, total):
        self.fitted = done


def ours(clusters, size, replicates):
    """The power, and how many data sets were simulated and fitted for it."""
    study = glmmsim.Study(
        replicates=replicates,
        methods=["laplace"],
        inference="wald",
        model={"formula": FORMULA, "family": "binomial"},
        levels={"cluster": {"count": clusters}, "person": {"count": size, "within": "cluster"}},
        variables={"arm": {"per": "cluster", "allocate": [0, 1]}},
        truth={"baseline_risk": BASELINE_RISK, "arm": EFFECT, "icc_latent(cluster)": ICC},
    )
    counter = Counter()
    return glmmsim.power(study, "arm", jobs=1, progress=counter)["power"][0], counter.fitted


def theirs(clusters, size, replicates):
    from mcpower import MCPower

    model = MCPower(FORMULA, family="logit")
    model.set_variable_type("arm=binary").set_effects(f"arm={EFFECT}")
    model.set_baseline_probability(BASELINE_RISK)
    model.set_cluster("cluster", ICC=ICC, n_clusters=clusters, cluster_level_vars=["arm"])
    found = model.find_power(
        clusters * size,
        target_test="arm",
        df_method="asymptotic",
        n_sims=replicates,
        seed=1,
        progress_callback=False,
        verbose=False,
    )
    return found["power_uncorrected"][0][0], replicates


def timed(program, clusters, size, replicates):
    """Its power, the data sets that it fitted, and its seconds."""
    program(clusters, size, 200)
    times = []
    for _ in range(ROUNDS):
        started = time.process_time()
        result = program(clusters, size, replicates)
        times.append(time.process_time() - started)
    return *result, min(times)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("replicates", nargs="?", type=int, default=2000)
    replicates = parser.parse_args().replicates
    warnings.simplefilter("ignore")
    os.environ["RAYON_NUM_THREADS"] = "1"
    threadpool_limits(1)
    print(
        "| Clusters | Power, glmmsim | Power, mcpower | A replicate, glmmsim, ms "
        "| A replicate, mcpower, ms | Ratio | Ratio for the whole call |\n|---|" + "--:|" * 6
    )
    for clusters, size in DESIGNS:
        power, fitted, seconds = timed(ours, clusters, size, replicates)
        peer_power, _, peer_seconds = timed(theirs, clusters, size, replicates)
        each, peer_each = 1e3 * seconds / fitted, 1e3 * peer_seconds / replicates
        print(
            f"| {clusters} of {size} | {power:.3f} | {peer_power:.3f} | {each:.3f} "
            f"| {peer_each:.2f} | {peer_each / each:.1f} | {peer_seconds / seconds:.1f} |"
        )


if __name__ == "__main__":
    main()
