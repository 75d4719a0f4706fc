import pickle
import re

import numpy as np
import pandas as pd
import pytest
from formulaic import model_matrix
from numpy.testing import assert_allclose, assert_array_equal

from glmmsim import GlmmsimError
from glmmsim.model.coding import code_model
from glmmsim.model.columns import Factor, to_frame
from glmmsim.model.families import find_family

BINOMIAL, GAUSSIAN, ORDINAL = map(find_family, ("binomial", "gaussian", "ordinal"))
ROW = np.arange(12)
COLUMNS = {
    "a": Factor(ROW % 3, ("p", "q", "r")),
    "b": Factor(ROW // 3 % 2, ("u", "v")),
    "k": ROW // 6 + 1,
    "x": (ROW + 1.0) ** 2,
    "y": ROW + 1.0,
}

# R's model.matrix on these columns: each column's name, and its inner product with y.
FROM_R = {
    "a * b": "Intercept=78 a[q]=26 a[r]=30 b[v]=48 a[q]:b[v]=16 a[r]:b[v]=18",
    "0 + a * b": "a[p]=22 a[q]=26 a[r]=30 b[v]=48 a[q]:b[v]=16 a[r]:b[v]=18",
    "0 + x + b + a": "x=6084 b[u]=30 b[v]=48 a[q]=26 a[r]=30",
    "a:b": "Intercept=78 a[p]:b[u]=8 a[q]:b[u]=10 a[r]:b[u]=12 a[p]:b[v]=14 a[q]:b[v]=16 "
        "a[r]:b[v]=18",
    "0 + a:b": "a[p]:b[u]=8 a[q]:b[u]=10 a[r]:b[u]=12 a[p]:b[v]=14 a[q]:b[v]=16 a[r]:b[v]=18",
    "a / b": "Intercept=78 a[q]=26 a[r]=30 a[p]:b[v]=14 a[q]:b[v]=16 a[r]:b[v]=18",
    "x:a": "Intercept=78 x:a[p]=1408 x:a[q]=1976 x:a[r]=2700",
    "x + x:a": "Intercept=78 x=6084 x:a[q]=1976 x:a[r]=2700",
    "b + a:x + b:x": "Intercept=78 b[v]=48 a[p]:x=1408 a[q]:x=1976 a[r]:x=2700 b[v]:x=4464",
    "0 + x:a + b": "b[u]=30 b[v]=48 x:a[p]=1408 x:a[q]=1976 x:a[r]=2700",
    "x:a + a:b": "Intercept=78 x:a[p]=1408 x:a[q]=1976 x:a[r]=2700 a[p]:b[v]=14 "
        "a[q]:b[v]=16 a[r]:b[v]=18",
    "a * x - x": "Intercept=78 a[q]=26 a[r]=30 a[p]:x=1408 a[q]:x=1976 a[r]:x=2700",
    "b * factor(k) * x - b:x": "Intercept=78 b[v]=48 k[2]=57 x=6084 b[v]:k[2]=33 "
        "k[2]:x=5643 b[v]:k[1]:x=405 b[v]:k[2]:x=4059",
}  # fmt: skip


@pytest.mark.parametrize("terms", FROM_R)
def test_fixed_and_random_effects_are_coded_as_in_r(terms):
    names, products = zip(*(entry.split("=") for entry in FROM_R[terms].split()), strict=True)
    fixed = code_model(f"y ~ {terms}", GAUSSIAN, COLUMNS)
    random = code_model(f"y ~ ({terms} | k)", GAUSSIAN, COLUMNS)
    assert fixed.model.fixed == random.model.terms[0].effects == names
    for matrix in (fixed.design(COLUMNS).fixed, random.design(COLUMNS).effects):
        assert_allclose(matrix @ COLUMNS["y"], np.array(products, dtype=float))


@pytest.mark.parametrize("terms", ["a * b * x", "0 + a + b", "(a + b + x)^2", "a / x + log(x)"])
def test_hierarchical_models_agree_with_formulaic(terms):
    expected = model_matrix(terms, to_frame(COLUMNS))
    expected.columns = [re.sub(r"\[T\.", "[", name) for name in expected.columns]
    coding = code_model(f"y ~ {terms}", GAUSSIAN, COLUMNS)
    assert sorted(coding.model.fixed) == sorted(expected.columns)
    assert_allclose(coding.design(COLUMNS).fixed.T, expected[list(coding.model.fixed)])


def test_parameter_names():
    columns = COLUMNS | {"late": ROW > 4, "body mass": ROW * 2.0}
    formula = "y ~ late + `body mass` + I(x>2) + (b | k/a) + (0 + x || k)"
    assert code_model(formula, GAUSSIAN, columns).model.parameters == (
        *("Intercept", "late", "body mass", "I(x > 2)"),
        *("sd(Intercept|k)", "sd(b[v]|k)", "cor(Intercept,b[v]|k)"),
        *("sd(Intercept|k:a)", "sd(b[v]|k:a)", "cor(Intercept,b[v]|k:a)"),
        *("sd(x|k)", "sd(residual)"),
    )


@pytest.mark.parametrize("terms", ["b", "0 + b"])
def test_an_ordinal_model_has_thresholds_and_treatment_coding(terms):
    columns = COLUMNS | {"y": np.array([10, 2, 5] * 4)}
    coding = code_model(f"y ~ {terms}", ORDINAL, columns)
    assert coding.model.parameters == ("b[v]", "threshold[2|5]", "threshold[5|10]")
    assert_array_equal(coding.response(columns), [2, 0, 1] * 4)


def test_trials_and_offsets_need_no_response():
    columns = {"n": ROW + 5, "x": COLUMNS["x"]}
    coding = code_model("cbind(e, n - e) ~ offset(log(x)) + offset(n)", BINOMIAL, columns)
    design = coding.design(columns)
    assert_array_equal(design.trials, ROW + 5)
    assert_allclose(design.offset, np.log(COLUMNS["x"]) + ROW + 5)


def test_levels_stay_as_coded_when_some_do_not_occur():
    coding = pickle.loads(pickle.dumps(code_model("y ~ a + factor(k)", GAUSSIAN, COLUMNS)))
    design = coding.design({"a": Factor(np.array([0, 1]), ("r", "p")), "k": np.array([2.0, 2.0])})
    assert_array_equal(design.fixed.T, [[1, 0, 1, 1], [1, 0, 0, 1]])


def test_short_columns_give_a_shared_design_unless_one_is_stacked():
    coding = code_model("y ~ x + a + (1 | k)", GAUSSIAN, COLUMNS)
    starts, stacked = np.array([0, 12, 24]), np.arange(24.0)
    shared = coding.batch(COLUMNS | {"y": stacked}, starts)
    mixed = coding.batch(COLUMNS | {"y": stacked, "x": stacked}, starts)
    assert shared.shares_design
    assert not mixed.shares_design
    assert_array_equal(mixed.fixed[2:], np.tile(shared.fixed[2:], 2))
    assert_array_equal(mixed.groups, np.tile(shared.groups, 2))


@pytest.mark.parametrize("formula", ["y ~ 1", "y ~ 0 + x + (1 | k)", "y ~ x + (x | k) + (1 | a:b)"])
def test_arrays_have_the_one_type_that_compiled_code_takes(formula):
    frame = pd.DataFrame({name: np.repeat(COLUMNS[name], 2) for name in "xyk"})
    columns = COLUMNS | {name: frame[name].to_numpy()[::2] for name in frame}
    batch = code_model(formula, GAUSSIAN, columns).batch(columns, np.array([0, 12]))
    for name in ("response", "trials", "offset", "fixed", "effects", "groups"):
        array = getattr(batch, name)
        assert array.dtype == (np.int64 if name == "groups" else np.float64)
        assert (array.shape[-1], array.flags.c_contiguous, array.flags.writeable) == (
            12,
            True,
            True,
        )


@pytest.mark.parametrize(
    ("formula", "cause"),
    [
        ("y ~ Intercept", "two parameters named 'Intercept'"),
        ("y ~ a + factor(a)", "two parameters"),
        ("cbind(y, x) ~ 1", "binomial"),
        ("y ~ factor(x > 0)", "only the level 'TRUE'"),
        ("y ~ factor(x):factor(y + 1):factor(x + 1):a", "2,000 coefficients"),
        ("y ~ log(x - 1)", r"'log\(x - 1\)' is infinite where 'x' is 1"),
        ("y ~ x:I(x * 1e306)", "overflows"),
        ("y ~ (1 | sqrt(x - 2))", "undefined"),
    ],
)
def test_faults_are_named(formula, cause):
    columns = COLUMNS | {"Intercept": ROW}
    with pytest.raises(GlmmsimError, match=cause):
        code_model(formula, GAUSSIAN, columns).design(columns)


def test_coefficients_are_listed_by_term():
    by_term = code_model("y ~ a * x", GAUSSIAN, COLUMNS).coefficients_by_term
    assert by_term == {"a": ("a[q]", "a[r]"), "x": ("x",), "a:x": ("a[q]:x", "a[r]:x")}
