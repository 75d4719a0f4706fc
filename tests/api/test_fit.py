import pickle

import numpy as np
import pytest
from made_data import clustered
from scipy import stats

import glmmsim
from glmmsim import GlmmsimError


def test_a_failed_fit_gives_nothing_that_looks_like_a_result():
    data = clustered().assign(y=lambda d: d.g % 2)
    fit = glmmsim.fit("y ~ x + (1 | g)", data)
    assert np.isnan([fit.llf, fit.aic, fit.bic]).all()
    for inference in ("wald", "t", "lrt", "profile", "bootstrap"):
        assert fit.conf_int(0.1, inference).isna().to_numpy().all()
    checked = fit.check()
    assert set(checked.verdicts.values()) == {"not checked"}
    assert "The fit failed: unbounded_variance" in checked.summary()
    assert all(table.empty for table in (checked.numerical, checked.recovery, checked.stability))
    for ask in (
        lambda: fit.random_effects,
        lambda: fit.predict(data, "typical"),
        lambda: glmmsim.compare(fit, glmmsim.fit("y ~ x + (1 | g)", data)),
        lambda: checked.study,
    ):
        with pytest.raises(GlmmsimError, match=r"failed \(unbounded_variance\).*for ever"):
            ask()


def test_other_intervals_leave_the_fit_as_it_was():
    fit = glmmsim.fit("y ~ x + arm + (1 | g)", clustered())
    wald = fit.conf_int()
    margin = fit.conf_int(0.2, "t").upper.arm - fit.params.arm
    assert margin == pytest.approx(stats.t.ppf(0.9, 28) * fit.bse.arm)
    profile = glmmsim.fit("y ~ x + arm + (1 | g)", clustered(), inference="profile")
    assert fit.conf_int(inference="profile").equals(profile.conf_int())
    assert fit.conf_int().equals(wald)
    with pytest.raises(GlmmsimError, match="Did you mean 'bootstrap'"):
        fit.conf_int(inference="boostrap")


def test_a_fit_survives_pickling_and_changes_to_what_it_hands_out():
    fit = glmmsim.fit("y ~ x + (1 | g)", clustered())
    predictions, params, effects = fit.predict(), fit.params, fit.random_effects
    params.index.name, params[:], effects["estimate"] = "changed", 0.0, 0.0
    copy = pickle.loads(pickle.dumps(fit))
    assert copy.predict().equals(predictions)
    assert copy.params.index.name is None
    assert copy.params.all()


def test_a_fit_keeps_its_data_when_the_user_edits_theirs():
    data = clustered()
    fit, untouched = (glmmsim.fit("y ~ x + (1 | g)", own) for own in (data, clustered()))
    data.loc[:200, ["x", "g"]] = 0
    assert fit.random_effects.equals(untouched.random_effects)
    ours, theirs = (one.conf_int(0.1, "bootstrap", replicates=19) for one in (fit, untouched))
    assert ours.equals(theirs)
