"""How much of a method's error against the truth is its distance from the benchmark."""

from dataclasses import dataclass

import numpy as np

from glmmsim.analysis.measures.discrepancy import Discrepancy
from glmmsim.analysis.measures.pairing import Pairs
from glmmsim.analysis.measures.uncertainty import Measure, mean_of, ratio, root_of


@dataclass(frozen=True)
class Attribution:
    """All on the same replicates, so that bias = discrepancy.mean + reference_bias exactly."""

    discrepancy: Discrepancy
    bias: Measure
    reference_bias: Measure
    reference_mse: Measure
    mse_change: Measure
    """The method's MSE less the benchmark's, with the small SE of a paired difference."""
    less_variable: bool
    capped_in_se: Measure
    """The discrepancy RMSE in SEs with no difference counted above 1: a lower bound that stays
    precise where a few wild differences leave the RMSE itself uncertain."""


@np.errstate(over="ignore", invalid="ignore")
def attribution_of(discrepancy: Discrepancy, pairs: Pairs) -> Attribution:
    error, reference_error = pairs.estimate - pairs.truth, pairs.reference - pairs.truth
    bias, reference_bias = mean_of(error), mean_of(reference_error)
    in_se = (pairs.estimate - pairs.reference) * ratio(1, discrepancy.typical_se.value)
    return Attribution(
        discrepancy=discrepancy,
        bias=bias,
        reference_bias=reference_bias,
        reference_mse=mean_of(np.square(reference_error)),
        mse_change=mean_of(np.square(error) - np.square(reference_error)),
        less_variable=bias.mcse < reference_bias.mcse,
        capped_in_se=root_of(mean_of(np.minimum(np.square(in_se), 1))),
    )
