"""Judge a statsmodels estimator on the same replicates as one of ours.

In a cluster trial with a Gaussian outcome, a GEE and a mixed model estimate the same effect. With
eight clusters, the GEE's robust standard error is too small. Needs `pip install statsmodels`.
"""

import statsmodels.api as sm
import statsmodels.formula.api as smf

import glmmsim


def gee(data):
    return smf.gee("y ~ arm", "cluster", data, cov_struct=sm.cov_struct.Exchangeable()).fit()


study = glmmsim.Study(
    title="GEE against a mixed model with eight clusters",
    seed=1,
    replicates=300,
    methods=[
        {"name": "mixed", "method": "reml", "inference": "t"},
        {"name": "GEE", "method": gee},
    ],
    assess=["arm[active]"],
    model={"formula": "y ~ arm + (1 | cluster)", "family": "gaussian"},
    levels={
        "cluster": {"count": 8},
        "person": {"count": {"mean": 20, "cv": 0.5, "min": 2}, "within": "cluster"},
    },
    variables={"arm": {"per": "cluster", "allocate": ["control", "active"]}},
    truth={"Intercept": 0, "arm[active]": 0.3, "icc(cluster)": 0.1, "sd(residual)": 1},
)

if __name__ == "__main__":
    study.run().print()
