"""The shapes that a model's random effects can take, and which methods serve each."""

from dataclasses import dataclass

from glmmsim.errors import GlmmsimError
from glmmsim.fitting.methods import MOST_NODES, Inference, Integration, Method
from glmmsim.fitting.prepare.theta_layout import ThetaLayout
from glmmsim.model.families import Support

_SPARSE_LAPLACE = "likelihood.sparse_laplace"
_DENSE_GAUSSIAN, _SPARSE_GAUSSIAN = "likelihood.gaussian.dense", "likelihood.gaussian.sparse"

MOST_DIMENSIONS = 3
_MOST_HELD_NODES = {1: 1001, 2: 500, 3: 62}

# The benchmark's numbers of nodes, by the number of dimensions.
_RUNGS = {
    0: (1,),
    1: (13, 21, 33, 51, 79, 121, 187, 289, 447, 1001, 2501, 7001, 19_999),
    2: (7, 11, 15, 21, 31, 45, 65, 95, 139, 201),
    3: (5, 7, 11, 15, 21, 29, 41, 57),
}
_RESERVE = 301, 451

# `auto` runs the benchmark up to this many rows × points in a typical grid × (parameters + 8).
_BEARABLE_COST, _TYPICAL_NODES = 3e8, 15

AUTO_BENCHMARK = Method(Integration.BENCHMARK, tolerated=0.01)


@dataclass(frozen=True)
class Structure:
    kernel: str
    """The module of `kernels` that holds its `objective`."""
    clustered: bool
    """Whether the last factor's clusters are packed as lanes."""
    dimensions: int | None
    """Of its quadrature grid: 0 if there is nothing to approximate, None if Laplace is all."""

    @property
    def rungs(self) -> tuple[int, ...]:
        assert self.dimensions is not None
        return tuple(rung for rung in _RUNGS[self.dimensions] if rung <= self.most_nodes)

    @property
    def reserve(self) -> tuple[int, ...]:
        """Rungs that are too dear for the last digits, but not for an answer."""
        return _RESERVE if self.dimensions == 2 else ()

    @property
    def most_nodes(self) -> int:
        """Only a random intercept skips its far nodes, and never holds them all at once."""
        if self == ONE_INTERCEPT or not self.dimensions:
            return MOST_NODES
        return _MOST_HELD_NODES[self.dimensions]

    @property
    def sparse(self) -> bool:
        return self.kernel in (_SPARSE_LAPLACE, _SPARSE_GAUSSIAN)

    def exact(self, layout: ThetaLayout) -> int:
        """How many leading parameters its objective gives the Hessian of."""
        if self == ONE_INTERCEPT:
            return layout.coefficients + 1
        return layout.coefficients if self.dimensions == 0 else 0


GLM = Structure("likelihood.glm", False, 0)
ONE_INTERCEPT = Structure("likelihood.intercept", True, 1)
NESTED = Structure("likelihood.nested", True, 2)


def may_nest(layout: ThetaLayout) -> bool:
    """Whether it is NESTED for data in which its second factor lies within its first."""
    intercepts = [factor.is_intercept for factor in layout.factors]
    return intercepts == [True, True] and layout.model.family.support is not Support.REAL


def structure_of(layout: ThetaLayout) -> Structure:
    """The structure that serves the layout, whatever the data."""
    if layout.model.family.support is Support.REAL:
        return Structure(
            _DENSE_GAUSSIAN if len(layout.factors) == 1 else _SPARSE_GAUSSIAN, False, 0
        )
    if not layout.factors:
        return GLM
    if len(layout.factors) > 1:
        return Structure(_SPARSE_LAPLACE, False, None)
    if layout.factors[0].is_intercept:
        return ONE_INTERCEPT
    return Structure(
        "likelihood.vector", True, layout.effects if layout.effects <= MOST_DIMENSIONS else None
    )


def choose(layout: ThetaLayout, structure: Structure, inference: Inference, rows: float) -> Method:
    """What `auto` means for a data set."""
    if layout.model.family.support is Support.REAL:
        # Restricted likelihoods cannot be compared across fixed effects.
        return Method(Integration.LAPLACE if inference.rule.refits else Integration.REML)
    dimensions = structure.dimensions
    if dimensions is None:
        return Method(Integration.LAPLACE)
    cost = rows * _TYPICAL_NODES**dimensions * (layout.size + 8)
    bearable = dimensions <= 1 or cost <= _BEARABLE_COST
    return AUTO_BENCHMARK if bearable else Method(Integration.LAPLACE)


def check_serves(
    layout: ThetaLayout, structure: Structure, method: Method, inference: Inference
) -> None:
    """Refuse a named method that cannot fit this structure, and say which can."""
    estimator, dimensions = method.estimator, structure.dimensions
    gaussian = layout.model.family.support is Support.REAL
    one_node = method.integration is not Integration.BENCHMARK and method.nodes == 1
    if estimator.restricted and not gaussian:
        reason = f"REML is for Gaussian models, and this one is {layout.model.family.name}"
    elif not estimator.adaptive and gaussian and layout.factors:
        reason = "a Gaussian model's likelihood has a closed form, which needs no fixed grid"
    elif dimensions is None and not one_node:
        reason = (
            f"quadrature needs one grouping factor with up to {MOST_DIMENSIONS} effects, "
            "or two nested intercepts"
        )
    elif method.nodes > structure.most_nodes:
        raise GlmmsimError(
            f"Method '{method}' needs {method.nodes}^{dimensions} points for each cluster of "
            f"'{layout.model.formula}'. Use fewer nodes: at most {structure.most_nodes}."
        )
    elif estimator.restricted and inference.rule.refits:
        raise GlmmsimError(
            f"Inference '{inference.kind}' compares likelihoods, which REML does not allow. "
            "Use inference 't', or maximum likelihood (method 'laplace', exact for this model)."
        )
    else:
        return
    if gaussian:
        usable = "'reml', or 'laplace' for exact maximum likelihood"
    elif dimensions is None:
        usable = "'laplace'"
    else:
        usable = "'laplace', 'gh:K', 'agq:K' or 'benchmark'"
    raise GlmmsimError(
        f"Method '{method}' cannot fit '{layout.model.formula}': {reason}. Use {usable}."
    )
