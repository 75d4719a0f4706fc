"""One record for each pair of a response distribution and a link."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum

import numpy as np

from glmmsim.arrays import Floats
from glmmsim.errors import GlmmsimError, suggestion
from glmmsim.formula.functions import logit


class Support(Enum):
    """The values that a response can take."""

    EVENTS = "events out of trials"
    COUNTS = "counts"
    POSITIVE = "positive numbers"
    REAL = "numbers"
    CATEGORIES = "ordered categories"


@dataclass(frozen=True)
class Family:
    name: str
    link: str
    support: Support
    density: str
    """Its function in the kernels' `densities`. The part in `constants` goes by `name`."""
    sampler: str
    """Its function in `kernels.random.samplers`."""
    inverse_link: Callable[[Floats], Floats]
    apply_link: Callable[[Floats], Floats]
    dispersion: str | None = None
    """The name of its dispersion parameter."""
    latent_variance: float | None = None
    """The residual variance on the latent scale, where the link fixes one."""
    ratio: str | None = None
    """What the exponential of a coefficient is called."""


def _expit(eta: Floats) -> Floats:
    return np.exp(-np.logaddexp(0.0, -eta))


def _normal_cdf(eta: Floats) -> Floats:
    from scipy.special import ndtr

    return ndtr(eta)


def _probit(mean: Floats) -> Floats:
    from scipy.special import ndtri

    return ndtri(mean)


def _gumbel_cdf(eta: Floats) -> Floats:
    return -np.expm1(-np.exp(np.minimum(eta, 700.0)))


def _cloglog(mean: Floats) -> Floats:
    return np.log(-np.log1p(-mean))


def _identity(values: Floats) -> Floats:
    return values


# A family's first record holds its default link.
FAMILIES = (
    Family(
        "binomial", "logit", Support.EVENTS, "binomial_logit", "binomial", _expit, logit,
        latent_variance=np.pi**2 / 3, ratio="odds ratio",
    ),
    Family(
        "binomial", "probit", Support.EVENTS, "binomial_probit", "binomial", _normal_cdf, _probit,
        latent_variance=1.0,
    ),
    Family(
        "binomial", "cloglog", Support.EVENTS, "binomial_cloglog", "binomial", _gumbel_cdf,
        _cloglog, latent_variance=np.pi**2 / 6, ratio="hazard ratio",
    ),
    Family(
        "poisson", "log", Support.COUNTS, "poisson", "poisson", np.exp, np.log, ratio="rate ratio",
    ),
    Family(
        "negative_binomial", "log", Support.COUNTS, "negative_binomial", "negative_binomial",
        np.exp, np.log, dispersion="size", ratio="rate ratio",
    ),
    Family(
        "gaussian", "identity", Support.REAL, "gaussian", "gaussian", _identity, _identity,
        dispersion="sd(residual)",
    ),
    Family(
        "gamma", "log", Support.POSITIVE, "gamma", "gamma", np.exp, np.log, dispersion="shape",
        ratio="ratio of means",
    ),
    Family(
        "ordinal", "logit", Support.CATEGORIES, "binomial_logit", "ordinal", _expit, logit,
        latent_variance=np.pi**2 / 3, ratio="odds ratio",
    ),
)  # fmt: skip
_SYNONYMS = {"nbinom2": "negative_binomial", "normal": "gaussian"}


def find_family(name: str, link: str | None = None) -> Family:
    """The record for a family's name, with its default link unless another is named."""
    ours = _SYNONYMS.get(str(name).lower(), str(name).lower())
    named = [family for family in FAMILIES if family.name == ours]
    if not named:
        hint = suggestion(str(name), (family.name for family in FAMILIES))
        raise GlmmsimError(f"Unknown family {name!r}. {hint}")
    for family in named:
        if link is None or family.link == str(link).lower():
            return family
    hint = suggestion(str(link), (family.link for family in named))
    raise GlmmsimError(f"The {named[0].name} family has no link {link!r}. {hint}")
