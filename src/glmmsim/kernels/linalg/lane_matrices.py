"""Small matrices with one cluster in each lane."""

from glmmsim.kernels.runtime.compiling import inlined, inner
from glmmsim.kernels.runtime.lanes import Lanes, at_least, splat, sqrt
from glmmsim.kernels.runtime.views import View, part


@inlined
def dot_lanes(left: View, right: View, size: int) -> Lanes:
    result = splat(0.0)
    for i in range(size):
        result += left[i] * right[i]
    return result


@inner
def inverse_root(matrix: View, q: int, least: float, root: View) -> None:
    """R = L⁻ᵀ, where LL′ is `matrix`, with pivots of at least `least`. L overwrites it."""
    for i in range(q):
        for j in range(i):
            entry = matrix[i, j] - dot_lanes(part(matrix, i, 0), part(matrix, j, 0), j)
            matrix[i, j] = entry * root[j, j]
            root[i, j] = 0.0
        pivot = matrix[i, i] - dot_lanes(part(matrix, i, 0), part(matrix, i, 0), i)
        root[i, i] = 1.0 / sqrt(at_least(pivot if least >= 1.0 else abs(pivot), least))
        for j in range(i):
            root[j, i] = -dot_lanes(part(root, j, 0), part(matrix, i, 0), i) * root[i, i]


@inner
def solve_lanes(root: View, q: int, right: View, spare: View) -> None:
    """right ← RR′ right."""
    for i in range(q):
        value = splat(0.0)
        for j in range(i + 1):
            value += root[j, i] * right[j]
        spare[i] = value
    for i in range(q):
        right[i] = dot_lanes(part(root, i, 0), spare, q)
