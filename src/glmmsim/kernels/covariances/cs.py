"""The root of q effects' common correlation ρ, with 1 − ρ = sin²(α/2) q/(q − 1)."""

import math

from glmmsim.kernels.covariances.mapping import BY_ANGLE, VALUE
from glmmsim.kernels.runtime.views import View


def root(angle: float, size: int, periods: View, table: View) -> None:
    """With gⱼ = √(1 + jρ) and lⱼ = √(1 − ρ)/gⱼ₋₁, column j has lⱼgⱼ and below that lⱼρ/gⱼ.

    √(1 − ρ) and the last g, which is √q cos(α/2), keep their signs: so C is smooth at both limits.
    """
    sine, cosine, reach = math.sin(angle / 2), math.cos(angle / 2), size / (size - 1)
    rho, rho_slope = 1.0 - reach * sine * sine, -reach * sine * cosine
    own, own_slope = math.sqrt(reach) * sine, math.sqrt(reach) * cosine / 2
    lead, lead_slope, cell = 1.0, 0.0, 0
    for j in range(size):
        g, g_slope = math.sqrt(size) * cosine, -math.sqrt(size) * sine / 2
        if j < size - 1:
            g = math.sqrt(1.0 + j * rho)
            g_slope = j * rho_slope / (2.0 * g)
        table[VALUE, cell], table[BY_ANGLE, cell] = lead * g, lead_slope * g + lead * g_slope
        for i in range(1, size - j):
            table[VALUE, cell + i] = below = lead * rho / g
            table[BY_ANGLE, cell + i] = (lead_slope * rho + lead * rho_slope - below * g_slope) / g
        cell += size - j
        if j < size - 1:
            lead = own / g
            lead_slope = (own_slope - lead * g_slope) / g
