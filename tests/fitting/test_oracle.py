"""The oracle's own densities, against SciPy's and against differences."""

import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose
from oracle_cases import FAMILIES, make
from scipy import stats


@pytest.mark.parametrize("family", FAMILIES)
def test_density_and_its_derivatives(family):
    data = make(family, "glm").data
    y, n, eta = data.y, data.trials, np.linspace(-4, 2, len(data.y))
    extra = np.array([-1.0, 0.2, 1.5] if family == "ordinal" else [2.5])
    mean = np.exp(eta)
    below = stats.logistic.cdf(np.r_[-np.inf, extra, np.inf][:, None] - eta)
    expected = {
        "logit": lambda: stats.binom.logpmf(y, n, stats.logistic.cdf(eta)),
        "probit": lambda: stats.binom.logpmf(y, n, stats.norm.cdf(eta)),
        "cloglog": lambda: stats.binom.logpmf(y, n, stats.gumbel_l.cdf(eta)),
        "poisson": lambda: stats.poisson.logpmf(y, mean),
        "negative_binomial": lambda: stats.nbinom.logpmf(y, 2.5, 2.5 / (2.5 + mean)),
        "gamma": lambda: stats.gamma.logpdf(y, 2.5, scale=mean / 2.5),
        "gaussian": lambda: stats.norm.logpdf(y, eta, 2.5),
        "ordinal": lambda: np.log(np.diff(below, axis=0)[y.astype(int), np.arange(len(y))]),
    }[family]()
    here, up, down = (
        np.array(oracle.log_density(family, y, n, eta + h, extra)) for h in (0, 1e-5, -1e-5)
    )
    assert_allclose(here[0], expected, rtol=1e-11)
    assert_allclose(here[1:], (up - down)[:2] / 2e-5, rtol=1e-7, atol=1e-8)
