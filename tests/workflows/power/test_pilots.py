"""Planning from an unbalanced pilot."""

import numpy as np
import pandas as pd
import pytest
from made_trials import within_error
from scipy import stats

import glmmsim
from glmmsim import GlmmsimError, Study, power

FORMULA, RESIZE = "y ~ arm + (1 | clinic)", "data.resize.clinic"
SD = "sd(Intercept|clinic)"


@pytest.fixture(scope="module")
def pilot():
    rng = np.random.default_rng(4)
    clinic = np.repeat(np.arange(18), rng.integers(3, 20, 18))
    y = 5 + 0.7 * rng.normal(size=18)[clinic] + rng.normal(size=len(clinic))
    return pd.DataFrame({"clinic": clinic, "arm": 1 * (clinic % 3 == 0), "y": y})


def study_of(pilot, fit=True, **keys):
    model = {"formula": FORMULA, "family": "gaussian"}
    usual = {"replicates": 1500, "model": model, "truth": {"arm": 0.7}}
    return Study(data={"frame": pilot, "fit": fit}, **usual | keys)


def test_the_pilot_gives_what_the_study_leaves_out(pilot):
    fitted = glmmsim.fit(FORMULA, pilot, "gaussian").params.to_dict()
    scenario = study_of(pilot).plan.scenarios[0]
    assert scenario.generator.outcome.truth == pytest.approx(fitted | {"arm": 0.7}, rel=1e-3)
    assert f"Intercept, {SD}, sd(residual) are estimates" in scenario.info.description["Pilot"]
    stated = study_of(pilot, truth={"arm": 0.7, "icc(clinic)": 0.5}).plan.scenarios[0]
    assert stated.generator.outcome.truth[SD] == pytest.approx(fitted["sd(residual)"], rel=1e-3)


def test_each_point_of_a_curve_agrees_with_a_direct_run_and_with_theory(pilot):
    counts = [12, 18, 45]
    study = study_of(pilot, inference="t", vary={RESIZE: counts})
    table, truth = power(study, "arm", jobs=1), study.plan.scenarios[0].generator.outcome.truth
    for count, found in zip(counts, table["power"] + table["wrong_sign"], strict=True):
        direct = study.changed({RESIZE: count})
        p_values = direct.run(jobs=1).estimates.query("parameter == 'arm'").p_value
        assert round(1500 * found) == (p_values < 0.05).sum()
        clinics = direct.dataset().groupby("clinic")["arm"].agg(["first", "size"])
        assert clinics["first"].sum() == count / 3
        # Copies that shared their random effects would have another variance than this.
        weights = 1 / (truth[SD] ** 2 + truth["sd(residual)"] ** 2 / clinics["size"])
        variance, df = (1 / weights.groupby(clinics["first"]).sum()).sum(), count - 2
        assert within_error(
            found, stats.ncf.sf(stats.f.isf(0.05, 1, df), 1, df, 0.49 / variance), 1500
        )


def test_a_pilot_is_grown_in_its_own_proportions(pilot):
    table = power(study_of(pilot, replicates=200), "arm", solve=RESIZE)
    assert table.needed % 3 == 0
    assert table["upper"][0] >= 0.8
    assert f"resized by whole groups to {table.needed} clinics" in table.protocol()
    assert "are estimates from a fit" in table.protocol()


def test_a_pilot_without_the_treatment_has_its_own_formula(pilot):
    before = pilot.drop(columns="arm")
    variables = {"arm": {"per": "clinic", "allocate": [0, 1]}}
    with pytest.raises(GlmmsimError, match="give its own model"):
        study_of(before, variables=variables)
    study = study_of(before, "y ~ 1 + (1 | clinic)", variables=variables, replicates=100)
    assert power(study, "arm", solve=RESIZE).needed % 2 == 0


def test_the_effect_may_not_come_from_the_pilot(pilot):
    with pytest.raises(GlmmsimError, match="State the smallest effect that matters"):
        power(study_of(pilot, truth={}), "arm")


def test_a_pilot_that_cannot_be_fitted_is_refused(pilot):
    model = {"formula": FORMULA, "family": "binomial"}
    with pytest.raises(GlmmsimError, match=r"data\.fit: The pilot has no finite estimate"):
        study_of(pilot.assign(y=pilot["arm"]), model=model)
    with pytest.raises(GlmmsimError, match=r"data\.fit: Expected true"):
        study_of(pilot, 3)
