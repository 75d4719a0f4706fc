"""The registry of families. It imports nothing, so that `--help` can list them."""

FAMILY_NAMES = (
    "binomial",
    "beta_binomial",
    "poisson",
    "negative_binomial",
    "nbinom1",
    "truncated_poisson",
    "truncated_negative_binomial",
    "gaussian",
    "gamma",
    "beta",
    "ordinal",
)
"""Each is a module of `model.families`, and one of `kernels.families`."""
