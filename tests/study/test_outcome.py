"""Responses and true values, checked on large data sets and by SciPy's integration."""

import numpy as np
import pytest
from made_studies import SD, clusters, example, faults_of, frame_of, scenario_of
from scipy import integrate, optimize, special, stats

from glmmsim.model.families import find_family
from glmmsim.reading.observed import prepare_data


def study(family, truth, formula="y ~ 1 + (1 | cluster)", count=100_000, size=2, **tables):
    model = {"formula": formula, "family": family}
    return example(model=model, truth=truth, levels=clusters(count, size), **tables)


def pair_correlation(frame):
    return np.corrcoef(frame.y[::2], frame.y[1::2])[0, 1]


@pytest.mark.parametrize(
    ("shape", "law"),
    [
        ("normal", stats.norm(0, 2)),
        ("skewed", stats.gamma(2, loc=-2 * 2**0.5, scale=2**0.5)),
        ("heavy_tailed", stats.t(5, scale=2 * 0.6**0.5)),
        ("mixture", None),
    ],
)
def test_effects_have_mean_zero_the_stated_sd_and_their_shape(shape, law):
    truth = {"Intercept": 0, SD: 2, "sd(residual)": 1e-9}
    effects = frame_of(study("gaussian", truth, generator={"effects": shape})).y[::2]
    assert effects.mean() == pytest.approx(0, abs=0.025)
    assert effects.std() == pytest.approx(2, abs=0.035)
    if law:
        assert stats.kstest(effects, law.cdf).pvalue > 1e-3
    else:
        assert stats.kurtosis(effects) == pytest.approx(-2 * 0.9**4, abs=0.03)


@pytest.mark.parametrize("correlation", [-0.6, 1.0, None])
def test_slopes_have_their_covariance(correlation):
    truth = {"Intercept": 1, "x": 2, SD: 1.5, "sd(x|cluster)": 0.5, "sd(residual)": 1e-9}
    truth["cor(Intercept,x|cluster)"] = correlation
    y = frame_of(study("gaussian", truth, "y ~ x + (1 + x | cluster)")).y.to_numpy()
    effects = np.array([y[::2], y[1::2] - y[::2]])
    assert effects.mean(axis=1) == pytest.approx([1, 2], abs=0.02)
    assert effects.std(axis=1) == pytest.approx([1.5, 0.5], rel=0.01)
    assert np.corrcoef(effects)[0, 1] == pytest.approx(correlation or 0, abs=0.012)


def test_crossed_effects_are_shared_along_rows_and_columns():
    truth = {"Intercept": 0, SD: 2, "sd(Intercept|item)": 1, "sd(residual)": 1e-9}
    keys = study("gaussian", truth, "y ~ (1 | cluster) + (1 | item)", variables=None)
    frame = frame_of(keys | {"levels": {"cluster": {"count": 400}, "item": {"count": 300}}})
    table = frame.pivot(index="cluster", columns="item", values="y").to_numpy()
    assert abs(table - table[:, :1] - table[:1] + table[0, 0]).max() < 1e-6
    assert [table[:, 0].std(), table[0].std()] == pytest.approx([2, 1], rel=0.14)


def test_trial_counts_survive_and_events_are_drawn_out_of_them():
    variables = {"n": {"per": "visit", "integer": {"low": 1, "high": 200}}}
    formula = "cbind(events, n - events) ~ 1 + (1 | cluster)"
    keys = study("binomial", {"baseline_risk": 0.3, SD: 0}, formula, 20_000, variables=variables)
    scenario = scenario_of(keys)
    replicates = scenario.generate(1, 1)
    frame = replicates.frame(0)
    assert set(frame.n) == set(range(1, 201))
    assert (replicates.batch(scenario.analyses[0].coding).trials == frame.n).all()
    residuals = (frame.events - 0.3 * frame.n) / np.sqrt(0.21 * frame.n)
    assert [residuals.mean(), residuals.std()] == pytest.approx([0, 1], abs=0.02)


def test_an_offset_and_extra_zeros():
    keys = study(
        "poisson",
        {"baseline_rate": 2, SD: 0},
        "y ~ offset(log(1 + x)) + (1 | cluster)",
        generator={"extra_zeros": 0.2},
    )
    frame = frame_of(keys)
    assert frame.groupby("x").y.mean().tolist() == pytest.approx([1.6, 3.2], rel=0.012)
    assert (frame.y[frame.x == 0] == 0).mean() == pytest.approx(0.2 + 0.8 * np.exp(-2), abs=0.006)


def test_ordinal_categories_come_from_the_thresholds_in_any_order():
    truth = {"threshold[mild|bad]": 1, "threshold[none|mild]": -0.5, "x": 1, SD: 0}
    frame = frame_of(study("ordinal", truth, "y ~ x + (1 | cluster)"))
    assert frame.y.cat.categories.tolist() == ["none", "mild", "bad"]
    below = (frame.y <= "mild").groupby(frame.x).mean().tolist()
    assert below == pytest.approx(special.expit([1, 0]), abs=0.006)


def test_numbered_categories_are_numbers_in_the_data_set():
    truth = {"threshold[9|10]": -1, "threshold[10|11]": 1, "x": 0, SD: 1}
    frame = frame_of(study("ordinal", truth, "y ~ x + (1 | cluster)", 50))
    assert frame.y.cat.categories.tolist() == [9, 10, 11]
    observed = prepare_data("y ~ x + (1 | cluster)", frame, find_family("ordinal"))
    assert set(observed.coding.model.parameters) == set(truth)


def test_latent_iccs_are_shares_of_the_variance():
    truth = {"Intercept": 0, "icc_latent(cluster)": 0.1, "icc_latent(visit)": 0.3}
    keys = study("binomial", truth, "y ~ (1 | cluster) + (1 | visit)", 10)
    values = scenario_of(keys).generator.outcome.truth
    variances = np.array([values[SD], values["sd(Intercept|visit)"]]) ** 2
    assert variances / (variances.sum() + np.pi**2 / 3) == pytest.approx([0.1, 0.3])


@pytest.mark.parametrize(
    ("family", "truth", "generator", "mean"),
    [
        ("binomial", {"marginal_baseline_risk": 0.05}, {}, 0.05),
        ("binomial", {"marginal_baseline_risk": 0.3}, {"effects": "skewed"}, 0.3),
        ("binomial", {"marginal_baseline_risk": 0.3}, {"effects": "heavy_tailed"}, 0.3),
        ("poisson", {"marginal_baseline_rate": 2}, {"effects": "mixture"}, 2),
        ("poisson", {"marginal_baseline_rate": 2}, {"extra_zeros": 0.3}, 2),
        ("negative_binomial", {"marginal_baseline_rate": 3, "size": 2}, {}, 3),
        ("gamma", {"marginal_baseline_mean": 3, "shape": 2}, {}, 3),
        ("gaussian", {"Intercept": 3, "sd(residual)": 2}, {}, 3),
    ],
)
def test_the_observed_icc_and_marginal_mean_are_those_of_the_data(family, truth, generator, mean):
    truth = truth | {"icc_observed(cluster)": 0.15}
    frame = frame_of(study(family, truth, count=300_000, generator=generator))
    assert pair_correlation(frame) == pytest.approx(0.15, abs=0.012)
    assert frame.y.mean() == pytest.approx(mean, rel=0.02)


def test_two_observed_iccs_at_once():
    truth = {"baseline_risk": 0.3, "icc_observed(cluster)": 0.1, "icc_observed(item)": 0.05}
    keys = study("binomial", truth, "y ~ (1 | cluster) + (1 | item)", variables=None)
    keys["levels"] = {"cluster": {"count": 2}, "item": {"count": 2}}
    y = scenario_of(keys).generate(1, 200_000).columns["y"].reshape(-1, 4)
    assert np.corrcoef(y.T)[0, 1:] == pytest.approx([0.1, 0.05, 0], abs=0.008)


def test_ratios_and_the_description_against_direct_integration():
    truth = {"baseline_risk": 0.02, "marginal_odds_ratio(x)": 0.5, "icc_latent(cluster)": 0.3}
    scenario = scenario_of(example(truth=truth))
    intercept, slope, sd = scenario.info.methods[0].truth

    def moment(eta, power=1):
        return integrate.quad(
            lambda u: special.expit(eta + sd * u) ** power * stats.norm.pdf(u), -12, 12
        )[0]

    control, treated = moment(intercept), moment(intercept + slope)
    assert intercept == pytest.approx(special.logit(0.02))
    assert special.logit(treated) - special.logit(control) == pytest.approx(np.log(0.5))
    observed = (moment(intercept, 2) - control**2) / (control * (1 - control))
    said = scenario.info.description
    assert f"0.3 on the latent scale (icc_latent); {observed:.3g} on the outcome's" in said["ICC"]
    for rate in (control, treated, (control + treated) / 2):
        assert f"{100 * rate:.3g}%" in said["Marginal means"]
    assert "cluster-specific" in said["Truth"]


def test_a_bare_icc_is_refused_with_what_each_scale_would_give():
    def observed(sd):
        first, second = (
            stats.norm.expect(lambda u, k=k: special.expit(special.logit(0.1) + sd * u) ** k)
            for k in (1, 2)
        )
        return (second - first**2) / (first * (1 - first))

    said = faults_of(study("binomial", {"baseline_risk": 0.1, "icc(cluster)": 0.04}, count=10))
    as_observed, as_latent = said.splitlines()[-2:]
    sd = np.sqrt(0.04 / 0.96 * np.pi**2 / 3)
    assert '"icc_latent(cluster)" = 0.04' in as_latent
    assert f"{SD} = {sd:.3g}, an observed ICC of {observed(sd):.3g}" in as_latent
    sd = optimize.brentq(lambda sd: observed(sd) - 0.04, 0.1, 2)
    assert '"icc_observed(cluster)" = 0.04' in as_observed
    assert f"{SD} = {sd:.3g}, a latent ICC of {sd**2 / (sd**2 + np.pi**2 / 3):.3g}" in as_observed


@pytest.mark.parametrize(
    "keys",
    [
        {"vary": {"truth.icc(cluster)": [0.1, 0.2]}},
        {"scenarios": [{"name": "one", "truth.icc(cluster)": 0.1}]},
        {"truth": {"icc(cluster)": 0.1}},
        {"generator": {"family": "poisson"}, "vary": {"truth.icc(cluster)": [0.1]}},
    ],
)
def test_a_bare_icc_is_refused_wherever_it_is_written(keys):
    assert "Say which scale" in faults_of(example(**keys))


def test_a_gaussian_icc_has_one_scale():
    frames = [
        frame_of(study("gaussian", {"Intercept": 0, "sd(residual)": 1, key: 0.2}, count=10))
        for key in ("icc(cluster)", "icc_latent(cluster)")
    ]
    assert frames[0].equals(frames[1])


@pytest.mark.parametrize(
    ("family", "truth", "cause"),
    [
        ("poisson", {"Intercept": 0, "icc_latent(cluster)": 0.1}, "Give icc_observed"),
        ("binomial", {"Intercept": 0, "icc_latent(cluster)": 1}, "below 1"),
        ("binomial", {"Intercept": 0, "baseline_risk": 0.2, SD: 1}, "same parameter"),
        ("binomial", {"Intercept": 0, SD: -1}, "at least 0"),
        ("negative_binomial", {"Intercept": 0, "size": 1, "icc_observed(cluster)": 0.7}, "no SD"),
        ("ordinal", {"threshold[1|2]": 1, "threshold[2|3]": 0, SD: 1}, "must rise"),
        ("ordinal", {"threshold[1|2]": 0, "threshold[3|4]": 1, SD: 1}, "unbroken chain"),
        ("poisson", {"Intercept": 800, SD: 1}, "too large"),
    ],
)
def test_impossible_truths(family, truth, cause):
    assert cause in faults_of(study(family, truth, count=10))


def test_impossible_correlations():
    truth = {"Intercept": 0, SD: 1, "sd(x|cluster)": 1, "sd(visit|cluster)": 1}
    truth |= {"cor(Intercept,x|cluster)": 0.9, "cor(Intercept,visit|cluster)": 0.9}
    keys = study("binomial", truth, "y ~ (1 + x + visit | cluster)", 10)
    assert "positive semi-definite" in faults_of(keys)


def test_features_match_the_frames():
    variables = {"x": {"per": "visit", "bernoulli": 0.5}, "z": {"per": "cluster", "normal": {}}}
    truth = {"Intercept": -1, "x": 1, "z": 0, SD: 1}
    keys = study("binomial", truth, "y ~ x + z + (1 | cluster)", 30, 3, variables=variables)
    replicates = scenario_of(keys | {"dropout": {"probability": 0.4}}).generate(5, 3)
    for index in range(3):
        frame = replicates.frame(index)
        expected = {
            "events": frame.y.sum(),
            "share of all-0 or all-1 clusters": (frame.groupby("cluster").y.nunique() == 1).mean(),
            "rows": len(frame),
            "mean of x": frame.x.mean(),
            "correlation of x and z": frame.x.corr(frame.z),
        }
        assert {name: replicates.features[name][index] for name in expected} == pytest.approx(
            expected
        )


def test_the_realised_sd():
    keys = study("gaussian", {"Intercept": 0, SD: 2, "sd(residual)": 1e-12}, count=9)
    replicates = scenario_of(keys).generate(1, 2)
    expected = [replicates.frame(index).y[::2].std() for index in range(2)]
    assert replicates.features[f"realised {SD}"] == pytest.approx(expected)


def test_pooled_replicates_share_no_cluster():
    scenario = scenario_of(example())
    batch = scenario.generate(1, 7).pooled(scenario.analyses[0].coding)
    assert batch.starts.tolist() == [0, 2800]
    assert np.unique(batch.groups[0], return_counts=True)[1].tolist() == [4] * 700
