"""Cluster trials for tests of power, and their exact power."""

import math

from scipy import stats

from glmmsim import Study

ICC = 0.2
NUISANCE = {"Intercept": 0, "icc(cluster)": ICC, "sd(residual)": math.sqrt(1 - ICC)}


def gaussian_trial(clusters=20, size=10, effect=0.5, **keys):
    """Its total variance is 1."""
    truth = NUISANCE | {"arm": effect}
    return Study(**_trial("gaussian", clusters, size) | {"truth": truth} | keys)


def binary_trial(clusters=10, size=50, effect=0.0, intercept=0.0, **keys):
    truth = {"Intercept": intercept, "arm": effect, "icc_latent(cluster)": 0.1}
    usual = {"methods": ["laplace"], "truth": truth}
    return Study(**_trial("binomial", clusters, size) | usual | keys)


def _trial(family, clusters, size):
    return {
        "replicates": 1000,
        "model": {"formula": "y ~ arm + (1 | cluster)", "family": family},
        "levels": {"cluster": {"count": clusters}, "person": {"count": size, "within": "cluster"}},
        "variables": {"arm": {"per": "cluster", "cycle": [0, 1]}},
    }


def standard_error(clusters, size):
    return math.sqrt(4 * (ICC + (1 - ICC) / size) / clusters)


def exact_power(clusters=20, size=10, effect=0.5, alpha=0.05):
    """Of the t test on the clusters' means, by the noncentral F that is its square."""
    df, shift = clusters - 2, effect / standard_error(clusters, size)
    return stats.ncf.sf(stats.f.isf(alpha, 1, df), 1, df, shift**2) if df > 0 else 0.0


def within_error(rate, expected, replicates):
    return abs(rate - expected) < 3.3 * math.sqrt(expected * (1 - expected) / replicates)
