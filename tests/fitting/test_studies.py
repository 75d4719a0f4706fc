"""The engine inside studies: the same fits as alone, published figures, and the truth recovered."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from made_models import RANDOM, keys_of, model_of, study_of
from numpy.testing import assert_allclose, assert_array_equal
from oracle_cases import FAMILIES

import glmmsim

EXAMPLE = Path(__file__).parents[2] / "examples" / "integration.toml"


def assert_fits_match(study, model, method, replicates):
    results = study.run(jobs=1, progress=False)
    for replicate in replicates:
        fit = glmmsim.fit(data=study.dataset(replicate), method=method, inference="wald", **model)
        own = f"replicate == {replicate} and method == '{method}'"
        stored, estimates = results.fits.query(own), results.estimates.query(own)
        assert stored[["status", "boundary", "llf"]].to_numpy().tolist() == [
            [fit.status, fit.boundary, fit.llf]
        ]
        assert estimates.parameter.tolist() == fit.params.index.tolist()
        expected = np.column_stack([fit.params, fit.bse, fit.conf_int(), fit.pvalues])
        assert_array_equal(estimates[["estimate", "se", "lower", "upper", "p_value"]], expected)


@pytest.mark.parametrize("method", ["laplace", "gh:5", "agq:5", "benchmark"])
def test_the_examples_fits_are_those_of_its_data_sets(method):
    study = glmmsim.Study.from_file(EXAMPLE).changed({"replicates": 40})
    assert_fits_match(study, {"formula": "y ~ x + (1 | cluster)"}, method, [1, 17, 40])


@pytest.mark.parametrize("structure", RANDOM)
@pytest.mark.parametrize("family", FAMILIES)
def test_any_studys_fits_are_those_of_its_data_sets(family, structure):
    study = study_of(family, structure, 12, 5, "laplace")
    assert_fits_match(study, model_of(family, structure), "laplace", [4])


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(
    family=st.sampled_from(FAMILIES),
    structure=st.sampled_from(list(RANDOM)),
    method=st.sampled_from(["auto", "laplace"]),
    inference=st.sampled_from(["wald", "t", "lrt"]),
    clusters=st.integers(4, 9),
    shift=st.sampled_from([0.0, -2.0, -4.0]),
    seed=st.integers(0, 1000),
)
def test_a_studys_fit_equals_fit_however_sparse_the_data(
    family, structure, method, inference, clusters, shift, seed
):
    """Some replicates lack a level or a category, and many are separated or on a boundary."""
    model = model_of(family, structure)
    model["formula"] += " + arm + rare"
    keys = keys_of(family, structure, clusters, 6, method)
    keys["variables"]["arm"] = {"per": "g", "allocate": [0, 1]}
    keys["variables"]["rare"] = {"per": "row", "categorical": {"no": 0.94, "a": 0.03, "b": 0.03}}
    keys["truth"] |= {"arm": shift, "rare[a]": 0, "rare[b]": 0}
    if family == "ordinal":
        keys["truth"] |= {"threshold[2|3]": -0.9, "threshold[3|4]": 3}
    study = glmmsim.Study(**keys | {"seed": seed, "inference": inference, "model": model})
    results = study.run(jobs=1, progress=False)
    columns = ["estimate", "se", "df", "lower", "upper", "p_value"]
    for stored in results.fits.itertuples():
        data = study.dataset(stored.replicate)
        if data.y.nunique() == 1 or data.rare.nunique() == 1:
            continue
        fit = glmmsim.fit(data=data, method=method, inference=inference, **model)
        assert_allclose(stored.llf, fit.llf, atol=1e-6)
        assert stored.status == fit.status or data.rare.nunique() < 3
        own = results.estimates.query(f"replicate == {stored.replicate}").set_index("parameter")
        alone = np.column_stack([fit.params, fit.bse, fit.df, fit.conf_int(), fit.pvalues])
        shared = fit.params.index.isin(own.index)
        found = own.loc[fit.params.index[shared], columns]
        assert_allclose(found, alone[shared], rtol=2e-3, atol=1e-5)
        assert all(name.startswith("threshold") for name in fit.params.index[~shared])


def test_an_estimand_keeps_its_standard_error_beside_an_sd_of_0():
    estimands = {
        "marginal": "x / sqrt(1 + 0.346 * `sd(Intercept|g)`^2)",
        "icc": "`sd(Intercept|g)`^2 / (`sd(Intercept|g)`^2 + 3.29)",
    }
    keys = keys_of("logit", "intercept", 12, 40, "auto") | {"estimands": estimands}
    keys["truth"]["sd(Intercept|g)"] = 0.1
    results = glmmsim.Study(**keys).run(jobs=1, progress=False)
    table = results.estimates.pivot(
        index="replicate", columns="parameter", values=["estimate", "se"]
    )
    at_zero = table[table.estimate["sd(Intercept|g)"] == 0]
    assert len(at_zero) > 10 and table.se.marginal.notna().all() and at_zero.se.icc.isna().all()
    assert_allclose(at_zero.se.marginal, at_zero.se.x, rtol=1e-8)


def test_a_contrast_exists_where_a_separated_reference_level_takes_its_coefficients():
    keys = keys_of("logit", "intercept", 12, 30, "laplace")
    keys["model"]["formula"] += " + f"
    keys["variables"]["f"] = {"per": "row", "categorical": {"r": 0.02, "s": 0.5, "u": 0.48}}
    keys["truth"] |= {"f[s]": 0, "f[u]": 0.5}
    estimands = {"contrast": "`f[u]` - `f[s]`", "ratio": "exp(x)"}
    study = glmmsim.Study(**keys, estimands=estimands, assess=["contrast", "ratio"], inference="t")
    results = study.run(jobs=1, progress=False)
    assert results.fits.converged.all()
    assert results.estimates.query("parameter == 'ratio'").p_value.isna().all()
    lacking = 0
    for row in results.estimates.query("parameter == 'contrast'").itertuples():
        data = study.dataset(row.replicate)
        lacking += data.y[data.f == "r"].nunique() < 2
        data["f"] = data.f.cat.reorder_categories(["s", "u", "r"])
        fit = glmmsim.fit(data=data, method="laplace", **keys["model"])
        assert (row.estimate, row.se) == pytest.approx((fit.params["f[u]"], fit.bse["f[u]"]), 1e-4)
    assert lacking > 10


def test_the_example_agrees_with_a_separate_numpy_implementation():
    # Over 2,694 replicates, for x and then the SD: bias, RMSE, and RMSE of the discrepancy from
    # 41 adaptive nodes. Each is rounded by up to half of the unit beside it.
    expected = {
        "laplace": [(0.001, 0.232, 0.0095, 1e-4), (-0.094, 0.231, 0.082, 1e-3)],
        "gh:5": [(0.010, 0.235, 0.0017, 1e-4), (-0.013, 0.226, 0.013, 1e-3)],
        "agq:5": [(0.010, 0.235, 0.00014, 1e-5), (-0.014, 0.224, 0.0016, 1e-4)],
        "benchmark": [(0.010, 0.235, None, None), (-0.013, 0.225, None, None)],
    }
    study = glmmsim.Study.from_file(EXAMPLE).changed({"replicates": 2000})
    results, keys = study.run(jobs=1, progress=False), ["method", "parameter", "measure"]
    performance, discrepancy = (
        results.performance().set_index(keys),
        results.discrepancy().set_index(keys),
    )

    def agrees(row, value, unit):
        return abs(row.value - value) < 3 * row.mcse * np.sqrt(1 + 2000 / 2694) + unit / 2

    for method, rows in expected.items():
        for name, (bias, rmse, apart, unit) in zip(
            ["x", "sd(Intercept|cluster)"], rows, strict=True
        ):
            assert agrees(performance.loc[method, name, "bias"], bias, 1e-3)
            assert agrees(performance.loc[method, name, "rmse"], rmse, 1e-3)
            assert apart is None or agrees(discrepancy.loc[method, name, "rmse"], apart, unit)
    assert results.fits.converged.all() and results.fits.boundary.mean() < 0.01


@pytest.mark.parametrize(
    ("family", "structure", "method"),
    [
        *((family, "intercept", "auto") for family in FAMILIES),
        ("poisson", "slope", "agq:3"),
        ("gaussian", "slope", "reml"),
        ("gamma", "nested", "agq:3"),
    ],
)
def test_many_clusters_recover_the_truth(family, structure, method):
    results = study_of(family, structure, 400, 30, method).run(jobs=1, progress=False)
    assert results.fits.converged.all()
    errors = (
        results.estimates.eval("z = (estimate - truth) / se").groupby("parameter", observed=True).z
    )
    assert (errors.mean().abs() < 3.5 / np.sqrt(30)).all()
    assert errors.std().between(0.55, 1.45).all()
