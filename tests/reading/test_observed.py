from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from glmmsim import GlmmsimError
from glmmsim.model.families import find_family
from glmmsim.reading.new_data import UNSEEN, code_new_data
from glmmsim.reading.observed import prepare_data

DATA = {
    "y": [0, 1, 1, 0, 1, 0],
    "x": [0.5, 1.5, 2.5, 3.5, 4.5, 5.5],
    "arm": ["b", "a", "B", "b", "a", "B"],
    "g": [30, 30, 4, 4, 100, 100],
}


def prepare(formula="y ~ x + (1 | g)", family="binomial", **changes):
    return prepare_data(formula, DATA | changes, find_family(family))


@pytest.mark.parametrize(
    "kind",
    [
        dict,
        pd.DataFrame,
        pl.DataFrame,
        lambda data: pd.DataFrame(data, dtype=object),
        lambda data: pd.DataFrame(data).convert_dtypes(),
        lambda data: pd.DataFrame(data).convert_dtypes(dtype_backend="pyarrow"),
        lambda data: pl.DataFrame(data).cast({"arm": pl.Categorical, "g": pl.UInt8}),
    ],
)
def test_every_kind_of_frame_gives_the_same_arrays(kind):
    data = DATA | {"late": [True, False] * 3}
    data = {name: [*column, column[0]] for name, column in data.items()}
    data["arm"][-1] = "only in a row that is left out"
    data["late"][-1] = data["g"][-1] = None
    observed = prepare_data("y ~ arm + late + (x | g)", kind(data), find_family("binomial"))
    assert observed.coding.model.fixed == ("Intercept", "arm[a]", "arm[b]", "late")
    assert_array_equal(observed.batch.fixed[1:], [[0, 1, 0] * 2, [1, 0, 0] * 2, [1, 0] * 3])
    assert_array_equal(observed.batch.effects[1], DATA["x"])
    assert_array_equal(observed.batch.groups, [[1, 1, 0, 0, 2, 2]])
    assert observed.cluster_labels == (("4", "30", "100"),)
    assert (observed.dropped, observed.missing) == (1, {"late": 1, "g": 1})


@pytest.mark.parametrize(
    "declare",
    [pd.Categorical, lambda values, levels: pl.Series(values, dtype=pl.Enum(levels))],
)
def test_declared_levels_keep_their_order(declare):
    arm = declare(DATA["arm"], ["unused", "b", "a", "B"])
    assert prepare("y ~ arm", arm=arm).coding.model.fixed == ("Intercept", "arm[a]", "arm[B]")


def test_other_kinds_of_column():
    masked = np.ma.masked_array(DATA["x"], [0, 0, 0, 0, 0, 1])
    assert prepare(x=masked).dropped == 1
    assert_array_equal(prepare(x=list(map(Decimal, DATA["x"]))).batch.fixed[1], DATA["x"])
    long_ids = pd.array([2**60, 2**60, 2**60 + 1, 2**60 + 1, 5, None], dtype="Int64")
    assert prepare(g=long_ids).cluster_counts == (3,)
    assert prepare(g=np.array(DATA["g"], dtype="datetime64[D]")).cluster_counts == (3,)


def test_nested_clusters_are_labelled():
    observed = prepare("y ~ (1 | g/arm)")
    labels = np.array(observed.cluster_labels[1])[observed.batch.groups[1]]
    assert labels.tolist() == [f"{g}:{arm}" for g, arm in zip(DATA["g"], DATA["arm"], strict=True)]


@pytest.mark.parametrize(
    ("outcome", "event"),
    [
        (["No", "yes", "YES", "no", "yes", "NO"], "y = yes"),
        (["F", "T", "T", "F", "T", "F"], "y = T"),
        (["control", "case", "case", "control", "case", "control"], "y = case"),
        (["alive", "dead", "dead", "Alive", "dead", "alive"], "y = dead"),
        (pd.Categorical.from_codes(DATA["y"], ["well", "ill"]), "y = ill"),
        (np.array(DATA["y"], dtype=bool), "y = TRUE"),
        (list(map(str, DATA["y"])), "y = 1"),
    ],
)
def test_the_event_is_found_and_named(outcome, event):
    observed = prepare(y=outcome)
    assert (observed.batch.response.tolist(), observed.event) == (DATA["y"], event)


def test_a_response_can_be_an_expression():
    observed = prepare('arm == "a" ~ x')
    assert (observed.batch.response.tolist(), observed.event) == ([0, 1, 0] * 2, 'arm == "a"')
    assert_array_equal(prepare("log(x) ~ 1", "gaussian").batch.response, np.log(DATA["x"]))


def test_no_events_is_left_for_the_fit_to_report():
    assert not prepare(y=["no"] * 6).batch.response.any()


@pytest.mark.parametrize(
    ("outcome", "categories"),
    [
        ([10, 2, 1] * 2, ("1", "2", "10")),
        (["grade 10", "grade 2", "grade 1"] * 2, ("grade 1", "grade 2", "grade 10")),
        (["C", "B", "A"] * 2, ("A", "B", "C")),
        (pd.Categorical(["hi", "mid", "lo"] * 2, ["lo", "-", "mid", "hi"]), ("lo", "mid", "hi")),
    ],
)
def test_ordinal_categories(outcome, categories):
    observed = prepare(family="ordinal", y=outcome)
    assert observed.coding.model.categories == categories
    assert observed.batch.response.tolist() == [2, 1, 0] * 2


@pytest.mark.parametrize(
    "values", [["0", "1", "3+"], ["95", "96", "97"], ["1", "other", "unknown"]]
)
def test_text_that_is_plainly_categorical_makes_a_factor(values):
    assert len(prepare(x=values * 2).coding.model.fixed) == 3


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"formula": "y ~ arn"}, "Did you mean 'arm'"),
        ({"x": [1.5, None, 2.5, "twelve", 4, 5]}, r"'twelve' in row 4 \(index 3\)"),
        ({"x": [0, 1, 0, "?", 1, 0], "y": [0, 1, 1, None, 1, 0]}, r"'\?' in row 4"),
        ({"formula": "y ~ log(x)", "x": [1, 2, "?", 4, 5, 6]}, r"'\?' in row 3"),
        ({"x": [None, 1, np.inf, 2, 3, 4]}, "'x' is infinite in row 3"),
        ({"formula": "y ~ offset(log(g - 4))"}, "infinite where 'g' is 4 in row 3"),
        ({"x": pd.date_range("2024-01-01", periods=6)}, "dates"),
        ({"y": [0, 1, 2, 0, 1, 0]}, "must be 0 or 1, but is 2 in row 3"),
        ({"y": ["no", "yes", "no", "yse", "yes", "no"]}, "'yse' in row 4"),
        ({"y": ["no", "no", "no", "nno", "no", "no"]}, "'nno' in row 4"),
        ({"family": "poisson", "y": [0, 1, -2, 0, 1, 0]}, "negative value -2 in row 3"),
        ({"family": "poisson", "y": [0, 1.5, 2, 0, 1, 0]}, "fractional value 1.5 in row 2"),
        ({"family": "gaussian", "y": [0, 1, "lost", 0, 1, 0]}, "'lost' in row 3"),
        ({"family": "gamma"}, "positive, but 'y' is 0 in row 1"),
        ({"family": "ordinal", "y": ["low", "mid", "high"] * 2}, "no order"),
        ({"family": "ordinal", "y": [3] * 6}, "only one category"),
        ({"formula": "cbind(g, n - g) ~ x", "n": [50] * 6}, "more events than trials.* row 5"),
        ({"formula": "cbind(y, n - y) ~ x", "n": [2.5] * 6}, "'n' .* fractional"),
        ({"g": [1] * 6}, "only one cluster"),
        ({"x": [None] * 6}, "All 6 rows have missing values: 6 in 'x'"),
        ({"x": [1, 2]}, "differ in their numbers of rows"),
        ({"x": 1}, "one value for each row"),
        ({"x": [[1]] * 6}, "numbers, text or categories"),
        ({"y": [], "x": [], "g": []}, "no rows"),
    ],
)
def test_faults_are_named(arguments, cause):
    with pytest.raises(GlmmsimError, match=cause):
        prepare(**arguments)


def test_continuous_numbers_stored_as_text_make_no_factor():
    data = {"y": np.arange(40.0), "x": (np.arange(40) / 7).astype(str)}
    with pytest.raises(GlmmsimError, match="numbers as text"):
        prepare_data("y ~ x", data, find_family("gaussian"))


def test_counts_lose_their_rounding_error():
    assert prepare(family="poisson", y=[0.1 * 3 * 10] * 6).batch.response.tolist() == [3] * 6


def test_new_rows_are_coded_with_the_fitted_levels():
    observed = prepare('y ~ arm + I(arm == "a"):x + (1 | g)')
    data = {"arm": ["b", "B", None], "x": [1, 2, 3], "g": [100.0, 7, None]}
    new = code_new_data(observed, data)
    assert_array_equal(new.fixed[:, :2].T, [[1, 0, 1, 0], [1, 0, 0, 0]])
    assert_array_equal(new.offset, [0, 0, np.nan])
    assert_array_equal(new.groups, [[2, UNSEEN, UNSEEN]])
    typical = code_new_data(observed, {"arm": ["a"], "x": [2]}, clusters=False)
    assert (typical.fixed.T.tolist(), typical.groups.tolist()) == ([[1, 1, 0, 2]], [[UNSEEN]])


def test_an_unseen_level_is_an_error():
    with pytest.raises(GlmmsimError, match="no level 'c' of 'arm' in row 2"):
        code_new_data(prepare("y ~ arm"), {"arm": ["a", "c"]})
