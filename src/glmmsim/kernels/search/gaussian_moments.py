"""The moments of a Gaussian GLM's residuals, from which the search for the effects' SDs starts."""

from glmmsim.arrays import Floats
from glmmsim.kernels.data.gaussian_sums import cluster_sums
from glmmsim.kernels.data.packed import FIRST_LEVELS, FIRST_TALLY, Packed, rows_of
from glmmsim.kernels.likelihood.problem import column_sum
from glmmsim.kernels.linalg.small import dot
from glmmsim.kernels.linalg.sparse_pattern import pair
from glmmsim.kernels.runtime.compiling import entry
from glmmsim.kernels.runtime.lanes import total
from glmmsim.kernels.runtime.views import clear, part, scatter_add, view_of
from glmmsim.kernels.search.start_moments import excess


@entry
def residual_moments(
    packed: Packed, scores: Floats, overlaps: Floats, excesses: Floats, memory: Floats
) -> None:
    """|Zₐ′r|² for each effect, and |Zₐ′Zᵦ|² for each pair, where Zₐ has a column for each cluster.

    With independent effects of variances v, the first has the mean nσ² + Σᵦ |Zₐ′Zᵦ|² vᵦ. `excesses`
    are as in `start_moments`, and `memory` has a place for each cluster.
    """
    bounds, factors = view_of(packed.factor_starts), len(packed.factor_starts) - 1
    effects, by_cluster = bounds[factors], view_of(memory)
    for r in range(len(packed.sets)):
        rows, slots = rows_of(packed, r)
        levels, found = part(view_of(packed.sets), r, FIRST_LEVELS), part(view_of(overlaps), r, 0)
        tally = part(view_of(packed.tally), view_of(packed.sets)[r, FIRST_TALLY], 0)
        for f in range(factors):
            for a in range(bounds[f], bounds[f + 1]):
                own = part(
                    cluster_sums(tally, packed.fixed + 1, levels, bounds, a), packed.fixed, 0
                )
                view_of(scores)[r, a] = dot(own, own, levels[f])
                for b in range(a + 1):
                    if b < bounds[f]:
                        square = total(column_sum(rows, slots, pair(a, b), rows, pair(a, b)))
                    else:
                        clear(by_cluster, levels[f])
                        for j in range(slots):
                            cluster = rows[j, pair(effects, 0) + f]
                            scatter_add(by_cluster, cluster, rows[j, pair(a, b)])
                        square = dot(by_cluster, by_cluster, levels[f])
                    found[a * effects + b] = found[b * effects + a] = square
                view_of(excesses)[r, a] = 0.0
                for i in range(levels[f]):
                    view_of(excesses)[r, a] += excess(own[i], by_cluster[i])
