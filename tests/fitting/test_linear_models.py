"""Gaussian models of many widths, and columns that their Gram matrix can barely tell apart."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import glmmsim


def restricted_fit(x, y, covariance):
    """Generalised least squares, its SEs and the restricted log likelihood, by dense algebra."""
    weighted = np.linalg.solve(covariance, x)
    spread = np.linalg.inv(x.T @ weighted)
    beta = spread @ weighted.T @ y
    llf = stats.multivariate_normal.logpdf(y, x @ beta, covariance)
    return beta, np.sqrt(spread.diagonal()), llf + np.linalg.slogdet(2 * np.pi * spread)[1] / 2


@pytest.mark.parametrize("covariates", [6, 7, 8, 15, 20])
@pytest.mark.parametrize("others", [[], ["parent"], ["few"], ["many"], ["few", "parent"]], ids=str)
def test_wide_models_with_each_kind_of_second_factor(others, covariates):
    rng = np.random.default_rng(covariates)
    g = rng.permutation(np.repeat(np.arange(90), rng.integers(2, 5, 90)))
    groups = {"g": g, "parent": g // 3, "few": rng.integers(7, size=len(g))}
    groups["many"] = rng.integers(60, size=len(g))
    x, names = rng.normal(size=(len(g), covariates)), [*others, "g"]
    y = x.sum(axis=1) + rng.normal(size=len(g)) + sum(rng.normal(size=90)[groups[n]] for n in names)
    columns = {f"x{k}": column for k, column in enumerate(x.T)}
    formula = "y ~ " + " + ".join([*columns, *(f"(1 | {name})" for name in names)])
    fit = glmmsim.fit(formula, columns | groups | {"y": y}, "gaussian")

    def at(sds):
        patterns = [groups[name][:, None] == groups[name] for name in names] + [np.eye(len(g))]
        covariance = sum(sd**2 * pattern for sd, pattern in zip(sds, patterns, strict=True))
        return restricted_fit(np.column_stack([np.ones(len(g)), x]), y, covariance)

    sds = fit.params[[*(f"sd(Intercept|{name})" for name in names), "sd(residual)"]].to_numpy()
    beta, se, llf = at(sds)
    assert_allclose(fit.params[: covariates + 1], beta, atol=1e-7)
    assert_allclose(fit.bse[: covariates + 1], se, rtol=1e-5)
    assert fit.llf == pytest.approx(llf, abs=1e-8)
    move = 1e-5 * rng.normal(size=len(sds))
    assert at(sds + move)[2] == pytest.approx(at(sds - move)[2], abs=1e-8)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
@pytest.mark.parametrize(("centre", "degree"), [(10, 4), (2000, 2), (1e9, 1)])
def test_raw_powers_far_from_zero_fit_as_centred_ones_do(family, centre, degree):
    rng = np.random.default_rng(2)
    g, x = np.repeat(np.arange(25), 8), rng.integers(-12, 13, 200) / 4
    y = rng.poisson(np.exp(0.3 * x + rng.normal(0, 0.5, 25)[g]))
    formula = f"y ~ {' + '.join(f'x{k}' for k in range(1, degree + 1))} + (1 | g)"
    near, far = (
        glmmsim.fit(
            formula,
            {f"x{k}": (x + shift) ** k for k in range(1, degree + 1)} | {"y": y, "g": g},
            family,
            method="laplace",
        )
        for shift in (0, centre)
    )
    assert far.llf == pytest.approx(near.llf, abs=1e-5)
    assert_allclose(far.params[degree:], near.params[degree:], rtol=1e-5)
    assert_allclose(far.bse[degree:], near.bse[degree:], rtol=1e-4)


def test_a_response_far_from_zero_fits_as_a_centred_one_does():
    rng = np.random.default_rng(3)
    g, x = np.repeat(np.arange(25), 8), rng.normal(size=200)
    y = np.round(64 * (x + rng.normal(size=200) + rng.normal(size=25)[g])) / 64
    near, far = (
        glmmsim.fit("y ~ x + (1 + x | g)", {"y": y + shift, "x": x, "g": g}, "gaussian")
        for shift in (0, 1e9)
    )
    assert far.llf == pytest.approx(near.llf, abs=1e-5)
    assert far.params["Intercept"] - 1e9 == pytest.approx(near.params["Intercept"], abs=1e-5)
    assert_allclose(far.params[1:3], near.params[1:3], rtol=1e-5)
