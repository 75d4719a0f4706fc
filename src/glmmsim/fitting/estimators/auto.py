"""What `auto` means for a data set."""

from glmmsim.fitting.methods import Inference, Integration, Method
from glmmsim.fitting.prepare.structures import Structure
from glmmsim.fitting.prepare.theta_layout import ThetaLayout
from glmmsim.model.families import Support

# `auto` runs the benchmark up to this many rows × points in a typical grid × (parameters + 8).
_BEARABLE_COST, _TYPICAL_NODES = 3e8, 15

AUTO_BENCHMARK = Method(Integration.BENCHMARK, tolerated=0.01)


def choose(layout: ThetaLayout, structure: Structure, inference: Inference, rows: float) -> Method:
    if layout.model.family.support is Support.REAL:
        # Restricted likelihoods cannot be compared across fixed effects.
        return Method(Integration.LAPLACE if inference.rule.refits else Integration.REML)
    dimensions = structure.dimensions
    if dimensions is None:
        return Method(Integration.LAPLACE)
    cost = rows * _TYPICAL_NODES**dimensions * (layout.size + 8)
    bearable = dimensions <= 1 or cost <= _BEARABLE_COST
    return AUTO_BENCHMARK if bearable else Method(Integration.LAPLACE)
