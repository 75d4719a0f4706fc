"""Add intervals and tests to a method's estimates."""

from collections.abc import Collection, Sequence
from statistics import NormalDist

import numpy as np

from glmmsim.arrays import Floats
from glmmsim.fitting.degrees import degrees_of_freedom, satterthwaite
from glmmsim.fitting.fits import Fits
from glmmsim.fitting.methods import Inference
from glmmsim.fitting.profiles import likelihood_ratio, profile_limits
from glmmsim.fitting.scales import coefficient_map
from glmmsim.fitting.solving import Solved
from glmmsim.fitting.wald import two_sided_p, wald_columns
from glmmsim.model.families import Support


def infer(solved: Solved, inference: Inference, assess: Collection[str] | None = None) -> Fits:
    """Only assessed parameters are worth refits: the others then get no p-value or profile."""
    layout, estimates, converged = (
        solved.solver.likelihood.layout,
        solved.estimates,
        solved.converged,
    )
    model, se, kind = layout.model, estimates.se, inference.kind
    df = np.full(se.shape, np.nan)
    df[converged] = _degrees(solved, inference)[:, layout.order]
    kinds = list(model.kinds.values())
    lower, upper, p_value = wald_columns(estimates.values, se, df, kinds, inference.confidence)
    if kind in ("lrt", "profile"):
        p_value[:] = np.nan
        if kind == "profile":
            lower[:] = upper[:] = np.nan
        critical = NormalDist().inv_cdf((1 + inference.confidence) / 2)
        for column, place in enumerate(layout.order.tolist()):
            if assess is not None and model.parameters[column] not in assess:
                continue
            if layout.thresholds <= place < layout.coefficients:
                root = np.sqrt(likelihood_ratio(solved, [place]))
                p_value[converged, column] = two_sided_p(root, df[converged, column])
            if kind == "profile":
                limits = profile_limits(solved, place, critical)
                lower[converged, column], upper[converged, column] = limits
    integration = np.full(len(se), solved.method.integration, dtype=np.int64)
    return Fits(
        solved.status, estimates.boundary, solved.llf, integration, solved.nodes, solved.change,
        solved.iterations, estimates.values, se, df, lower, upper, p_value,
    )  # fmt: skip


def _degrees(solved: Solved, inference: Inference) -> Floats:
    layout = solved.solver.likelihood.layout
    df = np.full((len(solved.numbers), layout.size), np.inf)
    if inference.kind in ("t", "lrt"):
        df[:, : layout.coefficients] = inference.df or degrees_of_freedom(solved)
    return df


@np.errstate(all="ignore")
def joint_test(solved: Solved, names: Sequence[str], inference: Inference) -> tuple[Floats, Floats]:
    """For each data set, the p-value that these coefficients are all 0, and its denominator df.

    The statistic is Wald's or the likelihood ratio, and is referred to F, or to chi-squared where
    the df are infinite. A single coefficient gets the test that `infer` gives it.
    """
    from scipy.special import chdtrc, fdtrc

    likelihood, converged = solved.solver.likelihood, solved.converged
    layout, count = likelihood.layout, len(names)
    columns = [layout.model.parameters.index(name) for name in names]
    places = layout.order[columns].tolist()
    estimates = solved.estimates.values[converged][:, columns]
    covariance = solved.estimates.covariance[converged][:, columns][:, :, columns]
    known = np.isfinite(covariance.sum(axis=(1, 2)))
    variances, axes = np.linalg.eigh(np.where(known[:, None, None], covariance, np.eye(count)))
    if inference.kind in ("lrt", "profile"):
        statistic = likelihood_ratio(solved, places)
    else:
        statistic = ((estimates[:, :, None] * axes).sum(axis=1) ** 2 / variances).sum(axis=1)
    df = _degrees(solved, inference)[:, places].min(axis=1)
    if layout.model.family.support is Support.REAL and count > 1 and not inference.df:
        # Fai and Cornelius: match the mean of F to that of a sum of independent squared t's.
        contrasts = (
            axes.transpose(0, 2, 1) @ coefficient_map(likelihood, solved.numbers)[0][:, places]
        )
        each = satterthwaite(solved, contrasts)
        mean = (each / (each - 2)).sum(axis=1)
        df = np.where(
            np.isinf(df), df, np.where((each > 2).all(axis=1), 2 * mean / (mean - count), 2)
        )
    tail = np.where(np.isinf(df), chdtrc(count, statistic), fdtrc(count, df, statistic / count))
    p_value, degrees = np.full((2, len(converged)), np.nan)
    p_value[converged], degrees[converged] = np.where(known, tail, np.nan), df
    return p_value, degrees
