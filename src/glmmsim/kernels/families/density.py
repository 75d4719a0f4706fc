"""What a family's `<link>_density` returns: ℓ as a function of the predictor η, with derivatives.

A row has n trials and the response y, counted from the family's lowest; padding has y = n = 0. If
the family `sums_responses`, both can be sums over merged rows. A density is also given e = exp(η),
which the rules get as a product, and the dispersion parameter φ. Terms free of η are in `constant`.
"""

from typing import NamedTuple

from glmmsim.kernels.runtime.compiling import inlined
from glmmsim.kernels.runtime.lanes import Lanes, splat

# e is held between 1/CAP and CAP, so that its square is finite.
CAP = 1e150


class Density(NamedTuple):
    value: Lanes
    factor: Lanes
    """ℓ = value + log(factor). Factors lie in [1e-9, 1], so one log can serve many rows."""
    d1: Lanes
    d2: Lanes
    d3: Lanes
    d4: Lanes
    by_phi: Lanes
    d1_by_phi: Lanes
    d2_by_phi: Lanes


@inlined
def without_dispersion(
    value: Lanes, factor: Lanes, d1: Lanes, d2: Lanes, d3: Lanes, d4: Lanes
) -> Density:
    return Density(value, factor, d1, d2, d3, d4, splat(0.0), splat(0.0), splat(0.0))
