import tomllib
from functools import partial

import numpy as np
import pytest
from made_studies import SD, clusters, example, faults_of, scenario_of
from scipy import stats

import glmmsim
from glmmsim.model.coding import code_model
from glmmsim.model.families import find_family
from glmmsim.running.pinning import pinned
from glmmsim.study.plan import plan_from_keys
from glmmsim.study.truth.identities import identities_of
from glmmsim.templates import template_text

TWO = {"x": {"per": "visit", "cycle": [0, 1]}, "z": {"per": "visit", "normal": {}}}


def truth_of(keys, position=-1):
    info = scenario_of(keys).info.methods[position]
    return dict(zip(info.parameters, info.truth, strict=True))


def run(keys):
    return glmmsim.Study(**keys).run(jobs=1, progress=False)


def test_only_fits_of_one_model_are_paired():
    same = {"name": "same", "method": "agq:3", "formula": "y ~ 1 + x + (1|cluster)"}
    keys = example(replicates=5, methods=[same, {"name": "glm", "formula": "y ~ x"}, "benchmark"])
    assert set(run(keys).discrepancy().method) == {"same"}


def test_the_order_of_terms_does_not_make_another_model(tmp_path):
    truth = {"Intercept": 0.5, "x": 0.3, "z": -0.2, "x:z": 0.4, SD: 0.6, "sd(z|cluster)": 0.4}
    turned = "y ~ (z + 1 | cluster) + z:x + z + x"
    keys = example(
        replicates=40,
        model={"formula": "y ~ x * z + (1 + z | cluster)", "family": "poisson"},
        levels=clusters(30, 6),
        variables=TWO,
        truth=truth,
        methods=[
            "laplace",
            {"name": "turned", "method": "laplace", "formula": turned},
            "benchmark",
        ],
    )
    assert truth_of(keys, 1)["z:x"] == 0.4
    glmmsim.Study(**keys).run(tmp_path, jobs=1, progress=False)
    table = glmmsim.load(tmp_path).discrepancy().replace({"z:x": "x:z"})
    values = table.pivot(index=["parameter", "measure"], columns="method", values="value")
    assert len(values) == 7 * 3
    assert values.turned.to_numpy() == pytest.approx(values.laplace.to_numpy(), abs=1e-5)


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ("(0 + x + z | cluster)", "(0 + z + x | cluster)", True),
        ("(1 | cluster) + (1 | cluster:x)", "(1 | x:cluster) + (1 | cluster)", True),
        ("(1 + z || cluster)", "(0 + z | cluster) + (1 | cluster)", True),
        ("factor(x) * factor(z > 0)", "factor(z > 0) * factor(x)", True),
        ("(1 + z || cluster)", "(1 + z | cluster)", False),
        ("0 + factor(x) + factor(z > 0)", "0 + factor(z > 0) + factor(x)", False),
    ],
)
def test_models_are_the_same_if_their_parameters_are(one, other, same):
    columns = scenario_of(example(variables=TWO)).generate(1, 1).columns
    first, second = (
        set(identities_of(code_model(f"y ~ {side}", find_family("poisson"), columns)).values())
        for side in (one, other)
    )
    assert (first == second) == same


@pytest.mark.parametrize(("structure", "lacks"), [("us", False), ("cs", True)])
def test_unstructured_residuals_leave_out_no_correlation(structure, lacks):
    method = {"method": "reml", "residual": f"{structure}(visit | subject)"}
    keys = tomllib.loads(template_text("mmrm")) | {"methods": [method]}
    assert ("Other models" in scenario_of(keys).info.description) == lacks


def test_a_smaller_model_keeps_the_generators_values_and_says_so():
    keys = example(methods=[{"name": "glm", "formula": "y ~ x"}])
    assert truth_of(keys) == {"Intercept": -1, "x": 0.8}
    assert f"'glm' leaves out {SD}" in scenario_of(keys).info.description["Other models"]


@pytest.mark.parametrize(
    ("analysis", "refused"),
    [
        ({"link": "probit"}, f"'Intercept', 'x', '{SD}'"),
        ({"family": "poisson"}, f"'Intercept', 'x', '{SD}'"),
        ({"formula": "y ~ x + z + (1 | cluster)"}, "'z'"),
        ({"formula": "y ~ x + (1 + x || cluster)"}, "'sd(x|cluster)'"),
        ({"formula": "y ~ x + offset(z) + (1 | cluster)"}, "'Intercept'"),
        ({"formula": "y ~ 0 + x + (1 | cluster)"}, "'x'"),
    ],
)
def test_a_parameter_with_no_true_value_is_asked_for(analysis, refused):
    message = faults_of(example(variables=TWO, methods=[{"method": "laplace", **analysis}]))
    assert f"methods[1].truth: There is no true value for {refused}:" in message


def test_an_omitted_interaction_changes_its_main_effects_unless_it_is_zero():
    truth = {"Intercept": -1, "x": 0.8, "z": 0.2, "x:z": 0.5, SD: 0.9}
    keys = example(variables=TWO, generator={"formula": "y ~ x * z + (1 | cluster)"}, truth=truth)
    assert "no true value for 'x': it takes up part of 'x:z'" in faults_of(keys)
    assert truth_of(keys | {"truth": truth | {"x:z": 0}})["x"] == 0.8


def test_a_stated_truth_or_assess_settles_it():
    probit = {"method": "laplace", "link": "probit", "assess": "x", "truth": {"x": 0.5}}
    assert truth_of(example(methods=[probit])) == {"x": 0.5}
    model = {"formula": "y ~ x + z + (1 | cluster)", "family": "binomial", "truth": {"z": 0}}
    keys = example(variables=TWO, model=model, generator={"formula": "y ~ x + (1 | cluster)"})
    assert truth_of(keys) == {"Intercept": -1, "x": 0.8, "z": 0, SD: 0.9}


def test_independent_effects_have_a_true_correlation_of_zero():
    keys = example(
        model={"formula": "y ~ x + (1 + x | cluster)", "family": "binomial"},
        generator={"formula": "y ~ x + (1 + x || cluster)"},
        truth={"Intercept": 0, "x": 1, SD: 1, "sd(x|cluster)": 1},
    )
    assert truth_of(keys)["cor(Intercept,x|cluster)"] == 0


def test_estimands_have_delta_method_errors():
    estimands = {"variance": f"`{SD}`^2", "treated": "Intercept + x"}
    study = glmmsim.Study(**example(replicates=3, estimands=estimands, assess=["x"]))
    rows = (
        study.run(jobs=1, progress=False).estimates.query("replicate == 2").set_index("parameter")
    )
    fit = glmmsim.fit(
        "y ~ x + (1 | cluster)", study.dataset(2), family="binomial", method="laplace"
    )
    assert rows.index.tolist() == ["x", "variance", "treated"]
    assert rows.truth.tolist() == pytest.approx([0.8, 0.81, -0.2])
    sd, covariance = fit.params[SD], fit.cov_params().to_numpy()
    estimates = np.array([fit.params["x"], sd**2, fit.params.iloc[:2].sum()])
    errors = np.array([fit.bse["x"], 2 * sd * fit.bse[SD], covariance[:2, :2].sum() ** 0.5])
    np.testing.assert_allclose(rows.estimate, estimates, rtol=1e-12)
    np.testing.assert_allclose(rows.se, errors, rtol=1e-7)
    np.testing.assert_allclose(rows.upper, estimates + stats.norm.ppf(0.975) * errors, rtol=1e-6)


def test_an_analysis_can_estimate_the_studys_estimand_in_its_own_way():
    linear = {"family": "gaussian", "assess": "difference", "estimands": {"difference": "x"}}
    difference = "plogis(Intercept + x) - plogis(Intercept)"
    keys = example(methods=["laplace", linear], estimands={"difference": difference})
    expected = stats.logistic.cdf(-0.2) - stats.logistic.cdf(-1)
    assert truth_of(keys) == {"difference": pytest.approx(expected)}
    assert scenario_of(keys).analyses[1].assess == ("x",)


def test_a_level_that_does_not_occur_keeps_its_column_and_gets_a_status():
    keys = example(
        replicates=40,
        model={"formula": "y ~ g + (1 | cluster)", "family": "binomial"},
        levels=clusters(20, 10),
        variables={"g": {"per": "cluster", "categorical": {"usual": 0.95, "rare": 0.05}}},
        truth={"Intercept": 0, "g[rare]": 0, SD: 0.5},
    )
    study = glmmsim.Study(**keys)
    absent = [(study.dataset(r).g != "rare").all() for r in range(1, 41)]
    statuses = study.run(jobs=1, progress=False).fits.status
    assert 5 < sum(absent) < 30
    assert (statuses == "not_identified").tolist() == absent


def test_factor_has_every_declared_value_however_rare():
    keys = example(
        model={"formula": "y ~ factor(k) + (1 | cluster)", "family": "binomial"},
        variables={"k": {"per": "cluster", "bernoulli": 1e-9}},
        truth={"Intercept": 0, "k[1]": 1, SD: 1},
    )
    assert "k[1]" in truth_of(keys)
    keys["variables"] = {"k": {"per": "cluster", "poisson": {"mean": 1}}}
    assert "no fixed levels" in faults_of(keys)


def test_a_meta_analysis_survives_a_study_with_no_events():
    keys = example(
        replicates=30,
        assess=["x"],
        methods=[{"formula": "cbind(e, n - e) ~ factor(cluster) + x"}],
        model={"formula": "cbind(e, n - e) ~ x + (1 | cluster)", "family": "binomial"},
        levels=clusters(15, 2),
        variables={"x": {"per": "visit", "cycle": [0, 1]}, "n": {"expression": "60"}},
        truth={"baseline_risk": 0.015, "x": 0, SD: 0.7},
    )
    study = glmmsim.Study(**keys)
    results = study.run(jobs=1, progress=False)
    assert results.fits.converged.all()
    data = study.dataset(1)
    informative = data[data.groupby("cluster").e.transform("sum") > 0]
    assert len(informative) < len(data)
    fit = glmmsim.fit("cbind(e, n - e) ~ factor(cluster) + x", informative, family="binomial")
    assert results.estimates.estimate[0] == pytest.approx(fit.params["x"], abs=1e-6)


def test_a_data_set_that_loses_every_row_gets_a_status():
    keys = example(replicates=30, levels=clusters(3, 2), dropout={"probability": 0.9})
    study = glmmsim.Study(**keys)
    empty = [study.dataset(r).empty for r in range(1, 31)]
    assert any(empty)
    assert not study.run(jobs=1, progress=False).fits.converged[empty].any()


def test_a_response_that_the_analysis_cannot_fit_is_refused():
    keys = example(generator={"family": "poisson"}, assess="x")
    assert "must be 0 or 1" in faults_of(keys)


def test_inference_is_inherited_and_can_be_overridden():
    methods = ["laplace", {"method": "agq:3", "inference": "lrt", "confidence": 0.9}, "LME4: 1"]
    analyses = scenario_of(example(methods=methods, df=7)).analyses
    assert [(a.info.inference.kind, a.names_inference) for a in analyses[:2]] == [
        ("wald", False),
        ("lrt", True),
    ]
    assert [a.info.inference.confidence for a in analyses] == [0.95, 0.9, 0.95]
    assert {a.info.inference.df for a in analyses} == {7}
    assert analyses[2].method == "lme4:1"


def test_a_functions_key_follows_its_code_and_settings():
    def key(function):
        keys = example(methods=[{"name": "mine", "method": function}])
        with pinned(plan_from_keys(keys)) as plan:
            return plan.scenarios[0].analyses[0].key

    def scaled(data, factor):
        return {"x": factor}

    assert key(lambda data: {"x": 1}) == key(lambda data: {"x": 1}) != key(lambda data: {"x": 2})
    assert key(partial(scaled, factor=1)) != key(partial(scaled, factor=2))


def test_faults_in_estimands():
    estimands = {"a": f"{SD}^2", "b": "exp(xx)", "c": "2", "x": "Intercept"}
    message = faults_of(example(estimands=estimands))
    assert f"estimands.a: A name such as {SD} goes in backticks" in message
    assert "estimands.b: Unknown parameter 'xx'. Did you mean 'x'?" in message
    assert "estimands.c: Expected a function of the parameters" in message
    assert "estimands.x: A parameter already has this name" in message


def test_data_and_limits_need_no_true_values_but_a_run_does(tmp_path):
    study = glmmsim.Study(**example(generator={"link": "probit"}))
    assert len(study.dataset(1)) == 400
    limit = study.limit().set_index("parameter")
    assert limit.truth.isna().all()
    assert 1.6 < limit.limit["x"] / 0.8 < 1.8  # The usual ratio of logit to probit coefficients.
    with pytest.raises(glmmsim.GlmmsimError, match="no true value for 'Intercept'"):
        study.run(out=tmp_path / "out")
    assert not (tmp_path / "out").exists()
