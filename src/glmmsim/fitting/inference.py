"""Add intervals and tests to a method's estimates."""

from collections.abc import Collection, Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from glmmsim.arrays import Flags, Floats
from glmmsim.fitting.degrees import degrees_of_freedom, satterthwaite
from glmmsim.fitting.fits import Fits
from glmmsim.fitting.methods import Inference
from glmmsim.fitting.profiles import profile_limits
from glmmsim.fitting.ratios import likelihood_ratio, one_sided_limits, tested_rank
from glmmsim.fitting.scales import coefficient_map
from glmmsim.fitting.solving import Solved
from glmmsim.fitting.wald import two_sided_p, wald_columns
from glmmsim.model.families import Support
from glmmsim.model.parameters import Model


class JointTest(NamedTuple):
    """For each data set. All is NaN where there is no test."""

    p_value: Floats
    df: Floats
    """Of the denominator."""
    sign: Floats
    """Of the first coefficient."""


def default_inference(model: Model) -> str:
    """For one user's fit. z treats the variances as known, which is far off with few clusters."""
    estimates_scale = model.family.support in (Support.REAL, Support.POSITIVE)
    return "t" if model.terms or estimates_scale else "wald"


def infer(solved: Solved, inference: Inference, assess: Collection[str] | None = None) -> Fits:
    """Only assessed parameters are worth refits: the others then get no p-value or profile."""
    layout, estimates, reached = solved.solver.likelihood.layout, solved.estimates, solved.reached
    model, se, kind = layout.model, estimates.se, inference.kind
    df = _degrees(solved, inference)[:, layout.order]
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
                root = np.sqrt(likelihood_ratio(solved, [place]).statistic)
                p_value[:, column] = two_sided_p(root, df[:, column])
            if kind == "profile":
                limits = profile_limits(solved, place, critical)
                lower[reached, column], upper[reached, column] = limits
            if kind == "profile" and layout.thresholds <= place < layout.coefficients:
                rows, ends = one_sided_limits(solved, place, critical)
                lower[rows, column], upper[rows, column] = ends
    df[(solved.missing | ~reached[:, None]) & np.isnan(p_value)] = np.nan
    integration = np.full(len(se), solved.method.integration, dtype=np.int64)
    return Fits(
        solved.status, estimates.boundary, solved.llf, integration, solved.nodes, solved.change,
        solved.iterations, estimates.values, se, df, lower, upper, p_value,
    )  # fmt: skip


def _degrees(solved: Solved, inference: Inference) -> Floats:
    layout = solved.solver.likelihood.layout
    df = np.full((len(solved.given), layout.size), np.inf)
    if inference.kind in ("t", "lrt"):
        df[:, : layout.coefficients] = inference.df or degrees_of_freedom(solved)
    return df


@np.errstate(all="ignore")
def joint_test(solved: Solved, names: Sequence[str], inference: Inference) -> JointTest:
    """The test that these coefficients are all 0, of as many dimensions as the data can show.

    The statistic is Wald's or the likelihood ratio, and is referred to F, or to chi-squared where
    the df are infinite. A single coefficient gets the test that `infer` gives it.
    """
    from scipy.special import chdtrc, fdtrc

    layout, count = solved.solver.likelihood.layout, len(names)
    columns = [layout.model.parameters.index(name) for name in names]
    places = layout.order[columns].tolist()
    known = ~solved.missing[:, columns] & solved.reached[:, None]
    estimates = np.where(known, solved.estimates.values[:, columns], 0.0)
    covariance = solved.estimates.covariance[:, columns][:, :, columns]
    both = known[:, :, None] & known[:, None, :] & np.isfinite(covariance)
    # Those that are not known come first, with the only negative variances.
    variances, axes = np.linalg.eigh(np.where(both, covariance, -np.eye(count)))
    if inference.kind in ("lrt", "profile"):
        statistic, rank, sign = likelihood_ratio(solved, places)
    else:
        rank, sign = tested_rank(solved, places), np.sign(solved.estimates.values[:, columns[0]])
        statistic = ((estimates[:, :, None] * axes).sum(axis=1) ** 2 / variances).sum(axis=1)
        statistic[(variances > 0).sum(axis=1) < np.maximum(rank, 1)] = np.nan
    df = np.fmin.reduce(_degrees(solved, inference)[:, places], axis=1)
    if layout.model.family.support is Support.REAL and count > 1 and not inference.df:
        df = np.where(np.isinf(df), df, _pooled_df(solved, places, axes, variances > 0))
    tail = np.where(np.isinf(df), chdtrc(rank, statistic), fdtrc(rank, df, statistic / rank))
    return JointTest(*np.where(np.isnan(tail), np.nan, [tail, df, sign]))


def _pooled_df(solved: Solved, places: list[int], axes: Floats, used: Flags) -> Floats:
    """Fai and Cornelius: match the mean of F to that of a sum of independent squared t's."""
    forms = coefficient_map(solved.solver.likelihood, solved.numbers)[0][:, places]
    each = np.full(used.shape, np.nan)
    each[solved.reached] = satterthwaite(solved, axes[solved.reached].transpose(0, 2, 1) @ forms)
    mean = np.where(used, each / (each - 2), 0.0).sum(axis=1)
    return np.where(((each > 2) | ~used).all(axis=1), 2 * mean / (mean - used.sum(axis=1)), 2)
