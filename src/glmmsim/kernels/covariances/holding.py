"""A penalty that holds a structured term's correlation, as `kernels.search.holding` does others."""

import math

from glmmsim.kernels.likelihood.problem import Problem
from glmmsim.kernels.runtime.views import View


def penalty(
    problem: Problem, table: View, rows: int, theta: View, gradient: View, hessian: View
) -> float:
    """−ρ(cos α − t)²/2. The table's one row starts with the place of α in θ, then t and ρ."""
    place = int(table[0])
    slack = math.cos(theta[place]) - table[1]
    gradient[place] += table[2] * slack * math.sin(theta[place])
    return -0.5 * table[2] * slack * slack
