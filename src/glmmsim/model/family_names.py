"""The registry of families. It imports nothing, so that `--help` can list them."""

FAMILY_NAMES = (
    "binomial",
    "poisson",
    "negative_binomial",
    "truncated_poisson",
    "gaussian",
    "gamma",
    "ordinal",
)
"""Each is a module of `model.families`, and one of `kernels.families`."""
