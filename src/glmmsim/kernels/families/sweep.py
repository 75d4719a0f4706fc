"""The one loop through which every integration rule reads a family's density."""

from numba import types

from glmmsim.kernels.data.packed import COUNT, RESPONSE
from glmmsim.kernels.families.density import CAP
from glmmsim.kernels.runtime.compiling import caller
from glmmsim.kernels.runtime.elementary import log
from glmmsim.kernels.runtime.lanes import at_least, at_most, every, splat
from glmmsim.kernels.runtime.views import View, lanes_view

# The columns of `terms` and `sums`. Only a `full` sweep fills those from D3 on. VALUE and BY_PHI
# exist only as sums, and D4 only as terms.
D1, D2, VALUE, BY_PHI, D3, D4, D1_BY_PHI, D2_BY_PHI = range(8)
BRIEF_TERMS, FULL = 2, 8

SWEEP = types.void(
    lanes_view, types.int64, lanes_view, lanes_view, types.int64, types.int64, types.float64,
    types.boolean, lanes_view, lanes_view,
)  # fmt: skip
call_sweep = caller(SWEEP)

# 32 factors of at least 1e-9 cannot underflow.
_ROWS_FOR_EACH_LOG = 32

density = None  # `callback` puts a family's density here.


def sweep(
    rows: View,
    size: int,
    base: View,
    shifts: View,
    stride: int,
    nodes: int,
    phi: float,
    full: bool,
    terms: View,
    sums: View,
) -> None:
    """Evaluate the density of `size` rows at each of `nodes` shifts of their linear predictors.

    `base[j]` holds ηⱼ and exp(ηⱼ), and `shifts[k]` holds sₖ and exp(sₖ) from column `stride·j` on:
    a stride of 0 shifts all rows alike. `terms[k·size + j]` gets the derivatives at ηⱼ + sₖ, and
    `sums[k]` their sums over the rows.
    """
    dispersion = splat(phi)
    for k in range(nodes):
        value = d1 = d2 = d3 = by_phi = d1_by_phi = d2_by_phi = splat(0.0)
        product = splat(1.0)
        for j in range(size):
            eta = base[j, 0] + shifts[k, stride * j]
            e = at_most(at_least(base[j, 1] * shifts[k, stride * j + 1], 1.0 / CAP), CAP)
            row = density(eta, e, rows[j, RESPONSE], rows[j, COUNT], dispersion)  # type: ignore[misc]
            value += row.value
            product *= row.factor
            d1 += row.d1
            d2 += row.d2
            by_phi += row.by_phi
            place = k * size + j
            terms[place, D1] = row.d1
            terms[place, D2] = row.d2
            if full:
                d3 += row.d3
                d1_by_phi += row.d1_by_phi
                d2_by_phi += row.d2_by_phi
                terms[place, D3] = row.d3
                terms[place, D4] = row.d4
                terms[place, D1_BY_PHI] = row.d1_by_phi
                terms[place, D2_BY_PHI] = row.d2_by_phi
            if (j + 1) % _ROWS_FOR_EACH_LOG == 0:
                value += log(product)
                product = splat(1.0)
        sums[k, VALUE] = value if every(product == 1.0) else value + log(product)
        sums[k, D1] = d1
        sums[k, D2] = d2
        sums[k, BY_PHI] = by_phi
        if full:
            sums[k, D3] = d3
            sums[k, D1_BY_PHI] = d1_by_phi
            sums[k, D2_BY_PHI] = d2_by_phi
