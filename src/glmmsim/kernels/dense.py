"""Linear algebra on matrices too small to be worth a call to LAPACK."""

from glmmsim.kernels.compiling import inlined, inner
from glmmsim.kernels.views import View, clear, part


@inlined
def dot(left: View, right: View, size: int) -> float:
    result = 0.0
    for i in range(size):
        result += left[i] * right[i]
    return result


@inlined
def add_scaled(target: View, scale: float, source: View, size: int) -> None:
    for i in range(size):
        target[i] += scale * source[i]


@inner
def factorise(matrix: View, damping: float, size: int, factor: View) -> int:
    """Write matrix + damping·I as LDL′, with L below the diagonal of `factor` and |D| on it.

    A pivot that is not positive is replaced by its size, which makes the factors those of a
    definite matrix. Returns the position of the first such pivot, or −1.
    """
    first_bad = -1
    for i in range(size):
        pivot = matrix[i, i] + damping
        for j in range(i):  # Above the diagonal, column i holds row i of LD.
            entry = matrix[i, j]
            for k in range(j):
                entry -= factor[j, k] * factor[k, i]
            factor[j, i] = entry
            factor[i, j] = entry / factor[j, j]
            pivot -= entry * factor[i, j]
        floor = 1e-14 * abs(matrix[i, i]) + 1e-100
        if not pivot > floor and first_bad < 0:
            first_bad = i
        factor[i, i] = max(abs(pivot), floor)
    return first_bad


@inner
def solve_upper(factor: View, size: int, vector: View) -> None:
    """vector ← L′⁻¹ vector."""
    for i in range(size - 1, 0, -1):
        add_scaled(vector, -vector[i], part(factor, i, 0), i)


@inner
def solve(factor: View, size: int, right: View, solution: View) -> float:
    """solution ← (LDL′)⁻¹ right. Returns right′ solution."""
    square = 0.0
    for i in range(size):
        solution[i] = right[i] - dot(part(factor, i, 0), solution, i)
    for i in range(size):
        square += solution[i] * solution[i] / factor[i, i]
        solution[i] /= factor[i, i]
    solve_upper(factor, size, solution)
    return square


@inner
def invert(factor: View, size: int, inverse: View) -> None:
    clear(inverse, size * size)
    for i in range(size):
        inverse[i, i] = 1.0
        solve(factor, size, part(inverse, i, 0), part(inverse, i, 0))
