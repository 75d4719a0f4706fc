"""The root of the correlations ρ^|tᵢ − tⱼ|, with ρ = cos α."""

import math

from glmmsim.kernels.covariances.mapping import BY_ANGLE, VALUE
from glmmsim.kernels.runtime.views import View


def root(angle: float, size: int, periods: View, table: View) -> None:
    """Cᵢⱼ = ρ^(tᵢ − tⱼ) Cⱼⱼ, where Cⱼⱼ is the SD of what is new since the last period.

    After a gap of d that is √(1 − ρ²ᵈ) = sin α √(1 + ρ² + ... + ρ²ᵈ⁻²), which is smooth at ρ = ±1.
    """
    rho, sine, cell = math.cos(angle), math.sin(angle), 0
    for j in range(size):
        value, slope = 1.0, 0.0
        if j:
            total = by_rho = 0.0
            for _ in range(periods[j, 0] - periods[j - 1, 0]):
                total, by_rho = 1.0 + rho * rho * total, rho * (2.0 * total + rho * by_rho)
            spread = math.sqrt(total)
            value, slope = sine * spread, rho * spread - sine * sine * by_rho / (2.0 * spread)
        for i in range(j, size):
            for _ in range(periods[i, 0] - periods[max(i - 1, j), 0]):
                value, slope = rho * value, rho * slope - sine * value
            table[VALUE, cell], table[BY_ANGLE, cell] = value, slope
            cell += 1
