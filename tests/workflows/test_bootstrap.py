import numpy as np
import pytest
from made_data import clustered
from scipy import stats

import glmmsim
from glmmsim import GlmmsimError


def test_limits_are_the_known_quantiles_of_a_linear_model():
    """A refitted coefficient is normal, and a refitted variance a scaled chi-squared."""
    fit = glmmsim.fit("y ~ x", clustered("gaussian", clusters=2), "gaussian")
    limits = fit.conf_int(0.1, "bootstrap", replicates=9999, jobs=1)
    z = (limits.loc["x"] - fit.params.x) / fit.bse.x
    assert z.tolist() == pytest.approx(stats.norm.ppf([0.05, 0.95]), abs=0.07)
    ratio = limits.loc["sd(residual)"] / fit.params["sd(residual)"]
    assert ratio.tolist() == pytest.approx(np.sqrt(stats.chi2.ppf([0.05, 0.95], 22) / 22), abs=0.01)
    assert limits.attrs == {"replicates": 9999, "failed": 0, "causes": {}}


def test_the_seed_decides_the_limits_and_they_are_near_walds_with_many_clusters():
    fit = glmmsim.fit("y ~ x + (1 | g)", clustered("poisson", clusters=100, size=5), "poisson")
    first, again, other = (
        fit.conf_int(inference="bootstrap", replicates=399, seed=seed, jobs=1) for seed in (1, 1, 2)
    )
    assert first.equals(again)
    assert not first.equals(other)
    assert (first - fit.conf_int()).abs().div(fit.bse, axis=0).to_numpy().max() < 0.7


def test_failed_refits_are_reported_and_separated_ones_count_as_infinite():
    data = {"y": [1] * 14 + [0] + [0, 1] * 15, "x": [1] * 15 + [0] * 30}
    with pytest.warns(UserWarning, match=r"of 999 bootstrap refits failed \(separation"):
        limits = glmmsim.fit("y ~ x", data).conf_int(inference="bootstrap", jobs=1)
    assert limits.attrs["failed"] == pytest.approx(999 * (14 / 15) ** 15, abs=50)
    assert limits.upper.x == np.inf
    assert np.isfinite(limits.lower.x)


def test_a_boundary_fit_has_limits_that_reach_its_boundary():
    data = {"y": [2, 3, 4, 3] * 20, "g": np.repeat(range(20), 4)}
    fit = glmmsim.fit("y ~ (1 | g)", data, "negative_binomial")
    limits = fit.conf_int(inference="bootstrap", replicates=199, jobs=1)
    assert limits.lower["sd(Intercept|g)"] == 0 < limits.upper["sd(Intercept|g)"]
    assert limits.lower["size"] < limits.upper["size"] == np.inf


@pytest.mark.parametrize(
    ("options", "message"),
    [({"replicates": 38}, "at least 39"), ({"replicates": 1.5}, "whole"), ({"seed": -1}, "seed")],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(GlmmsimError, match=message):
        glmmsim.fit("y ~ x", clustered()).conf_int(inference="bootstrap", **options)
