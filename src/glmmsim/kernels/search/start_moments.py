"""How much clusters differ around a GLM fit, from which the search for their SDs starts."""

from glmmsim.arrays import Floats
from glmmsim.kernels.data.packed import FIRST_FIXED, WEIGHT, Packed, largest_sizes
from glmmsim.kernels.families.sweep import (
    BRIEF_TERMS,
    D1,
    D2,
    call_sweep,
    full_width,
)
from glmmsim.kernels.likelihood.problem import (
    Rule,
    auxiliary_of,
    block_of,
    fixed_predictor,
    open_problem,
    set_no_shift,
    set_predictor,
)
from glmmsim.kernels.runtime.compiling import entry, inlined
from glmmsim.kernels.runtime.lanes import Lanes, splat, total
from glmmsim.kernels.runtime.views import clear, part, reshaped, scatter_add, view_of
from glmmsim.kernels.runtime.work_space import measured, space_of, take_floats, take_lanes

SQUARED_SCORE, INFORMATION, SQUARED_INFORMATION, EXCESS, MOMENTS = range(5)


@inlined
def excess(score: Lanes, information: Lanes) -> Lanes:
    """r²/W − 1, which has the mean 0 without the effect, however large the cluster is."""
    return (score * score - information) / (information + 1e-100)


@entry
def cluster_moments(
    packed: Packed, rule: Rule, clustered: bool, theta: Floats, moments: Floats, memory: Floats
) -> int:
    """Σr², ΣW, ΣW² and Σ excess over clusters, for each effect: r = Σzℓ′ and W = −Σz²ℓ″ at θ.

    Without the effect r² has mean W, and a small variance v adds vW² to that.
    """
    most_slots, most_clusters = largest_sizes(packed)
    base, space = take_lanes(space_of(memory), most_slots, 2)
    terms, space = take_lanes(space, most_slots, BRIEF_TERMS)
    sums, space = take_lanes(space, 1, full_width(rule.auxiliaries))
    shifts, space = take_lanes(space, 1, 2)
    by_cluster, space = take_floats(space, 2 * moments.shape[1], most_clusters)
    if measured(space):
        return measured(space)
    for r in range(len(theta)):
        problem = open_problem(packed, rule, r, theta.shape[1])
        point, fixed = part(view_of(theta), r, 0), problem.fixed
        clusters = 1
        for f in range(problem.factors):
            clusters = max(clusters, problem.levels[f])
        by_cluster = reshaped(by_cluster, clusters)
        found = reshaped(part(view_of(moments), r, 0), MOMENTS)
        set_no_shift(shifts)
        clear(by_cluster, 2 * problem.effects * clusters)
        for block in range(problem.block_count):
            rows, size = block_of(problem, block)
            for j in range(size):
                set_predictor(base, j, 0, fixed_predictor(rows, j, fixed, point))
            auxiliary, weight = auxiliary_of(problem, point), rows[0, WEIGHT]
            call_sweep(
                problem.sweep, (rows, size, base, shifts, 0, 1, auxiliary, False, terms, sums)
            )
            for f in range(problem.factors):
                in_lanes = clustered and f == problem.factors - 1
                for e in range(problem.factor_starts[f], problem.factor_starts[f + 1]):
                    score = information = splat(0.0)
                    for j in range(size):
                        z = rows[j, FIRST_FIXED + fixed + e]
                        one_score, one_information = z * terms[j, D1], -z * z * terms[j, D2]
                        score += one_score
                        information += one_information
                        if not in_lanes:
                            cluster = rows[j, FIRST_FIXED + fixed + problem.effects + f]
                            scatter_add(part(by_cluster, 2 * e, 0), cluster, weight * one_score)
                            scatter_add(
                                part(by_cluster, 2 * e + 1, 0), cluster, weight * one_information
                            )
                    found[e, INFORMATION] += total(weight * information)
                    if in_lanes:
                        found[e, SQUARED_SCORE] += total(weight * score * score)
                        found[e, SQUARED_INFORMATION] += total(weight * information * information)
                        found[e, EXCESS] += total(weight * excess(score, information))
        for e in range(problem.effects):
            for cluster in range(clusters):
                found[e, SQUARED_SCORE] += by_cluster[2 * e, cluster] ** 2
                found[e, SQUARED_INFORMATION] += by_cluster[2 * e + 1, cluster] ** 2
                found[e, EXCESS] += excess(
                    by_cluster[2 * e, cluster], by_cluster[2 * e + 1, cluster]
                )
    return 0
