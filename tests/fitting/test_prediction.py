import numpy as np
import pandas as pd
import polars as pl
import pytest
from made_data import FAMILIES, INVERSE_LINKS, clustered
from scipy import integrate, special, stats

import glmmsim
from glmmsim import GlmmsimError
from glmmsim.model.families import find_family
from glmmsim.model.population import average


def over_normal(function, mean, sd):
    def integrand(eta):
        return function(eta) * np.exp(-(((eta - mean) / sd) ** 2) / 2) / (sd * np.sqrt(2 * np.pi))

    limits = mean - 12 * sd, mean + 12 * sd
    return integrate.quad(integrand, *limits, points=[-5, 0, 3], epsabs=1e-13, limit=200)[0]


@pytest.mark.parametrize(("family", "link"), FAMILIES[:-1])
def test_typical_and_average_clusters_with_a_random_slope(family, link):
    data = clustered(family, link, others=0.5).assign(w=0.1)
    fit = glmmsim.fit("y ~ x + offset(w) + (x | g)", data, family, link, "laplace")
    intercept, slope, sd, slope_sd, correlation = fit.params.iloc[:5]
    x, w = np.array([-1.0, 2.0]), np.array([0.0, 0.7])
    eta, inverse = intercept + slope * x + w, INVERSE_LINKS[link]
    spread = np.sqrt(sd**2 + 2 * correlation * sd * slope_sd * x + (slope_sd * x) ** 2)
    new = {"x": x, "w": w}
    assert fit.predict(new, "typical").to_numpy() == pytest.approx(inverse(eta))
    assert fit.predict(new, "typical", "link").to_numpy() == pytest.approx(eta)
    expected = [over_normal(inverse, *pair) for pair in zip(eta, spread, strict=True)]
    assert fit.predict(new, "average").to_numpy() == pytest.approx(expected, rel=1e-9)
    assert inverse(fit.predict(new, "average", "link").to_numpy()) == pytest.approx(expected)


def test_the_average_holds_for_any_sd():
    eta, sd = np.array([-8.0, -3.0, 0.5, 2.0, 4.0]), np.array([1.0, 0.0, 0.01, 7.0, 40.0])
    found = average(find_family("binomial", "probit"), eta, sd**2)
    assert found == pytest.approx(special.ndtr(eta / np.sqrt(1 + sd**2)), rel=1e-9)


def test_an_ordinal_model_gives_each_categorys_probability():
    data = clustered("ordinal")
    names = ["none", "mild", "bad", "awful"]
    data["y"] = pd.Categorical.from_codes(data.y - 1, names, ordered=True)
    fit = glmmsim.fit("y ~ x + (1 | g)", data, "ordinal")
    slope, sd, *cuts = fit.params
    typical, mean = (fit.predict({"x": [1.5]}, kind) for kind in ("typical", "average"))
    assert list(typical) == names
    below = stats.logistic.cdf(np.array(cuts) - 1.5 * slope)
    assert typical.iloc[0].cumsum().to_numpy() == pytest.approx([*below, 1])
    below = [over_normal(special.expit, cut - 1.5 * slope, sd) for cut in cuts]
    assert mean.iloc[0].cumsum().to_numpy() == pytest.approx([*below, 1])
    assert fit.predict({"x": [None, 1.0]}, "average").iloc[0].isna().all()
    with pytest.raises(GlmmsimError, match="no linear predictor"):
        fit.predict({"x": [1.5]}, "average", "link")


@pytest.fixture(scope="module")
def crossed():
    data = clustered("poisson", others=0.4).set_axis(range(1000, 1360))
    data.loc[1003, "x"] = np.nan
    return data, glmmsim.fit("y ~ x + (1 | g) + (1 | item)", data, "poisson")


def test_predictions_line_up_with_the_users_rows(crossed):
    data, fit = crossed
    assert fit.predict().index.equals(data.index.drop(1003))
    backwards = fit.predict(data[::-1])
    assert np.isnan(backwards[1003])
    pd.testing.assert_series_equal(backwards.dropna().sort_index(), fit.predict())
    assert fit.predict(pl.from_pandas(data[:3])).tolist() == fit.predict()[:3].tolist()
    assert fit.predict(data[:0]).empty


def test_a_new_cluster_is_typical_with_a_warning_unless_the_user_says_how_to_treat_it(crossed):
    _, fit = crossed
    new = {"x": [0.0, 0.0], "g": [4, 4], "item": [1, 99]}
    with pytest.raises(GlmmsimError, match=r"'item' in row 2.*unseen='typical'"):
        fit.predict(new, unseen="error")
    modes = fit.random_effects.set_index(["group", "cluster"]).estimate
    typical = np.exp(fit.params.Intercept + modes["g", "4"])
    known = typical * np.exp(modes["item", "1"])
    assert fit.predict(new, unseen="typical").tolist() == pytest.approx([known, typical])
    with pytest.warns(UserWarning, match=r"'item' in row 2.*typical one \(1 of 2 rows"):
        assert fit.predict(new).tolist() == pytest.approx([known, typical])
    with pytest.warns(UserWarning, match="typical one"):
        assert fit.predict({"x": [0.0]})[0] == pytest.approx(np.exp(fit.params.Intercept))
    mean = typical * np.exp(fit.params["sd(Intercept|item)"] ** 2 / 2)
    assert fit.predict(new, unseen="average").tolist() == pytest.approx([known, mean])
    assert fit.predict(new | {"item": [1, None]}).isna().tolist() == [False, True]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (({"x": [1], "item": [1]},), "Unknown column 'g'.*clusters='typical'"),
        (({"z": [1]}, "typical"), "Unknown column 'x'"),
        ((None, "averge"), "Did you mean 'average'"),
        ((None, "known", "logit"), "Unknown scale"),
        (([1, 2],), "must be a pandas or polars"),
    ],
)
def test_bad_requests_are_named(crossed, arguments, message):
    with pytest.raises(GlmmsimError, match=message):
        crossed[1].predict(*arguments)
