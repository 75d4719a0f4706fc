import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import glmmsim
from glmmsim import GlmmsimError
from glmmsim.model.families import find_family
from glmmsim.reading.files import read_table
from glmmsim.reading.observed import prepare_data
from glmmsim.reading.options import FileOptions

FORMULA = "cured ~ dose + arm + (1 | site)"
BINOMIAL = find_family("binomial")
CLEAN = "site,arm,dose,cured\nA,None,0.5,yes\nA,drug,1250.25,no\nB,None,-3,no\nB,drug,2,yes\n"
HEADER, *ROWS = CLEAN.splitlines()
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
FRAME = pd.DataFrame([row.split(",") for row in ROWS], columns=HEADER.split(",")).astype(
    {"dose": float}
)


@pytest.fixture
def saved(tmp_path):
    def save(text, encoding="utf-8"):
        (tmp_path / "data.csv").write_bytes(text.encode(encoding))
        return tmp_path / "data.csv"

    return save


def assert_clean(data):
    observed = prepare_data(FORMULA, data, BINOMIAL)
    assert observed.coding.model.fixed == ("Intercept", "dose", "arm[drug]")
    assert_array_equal(observed.batch.fixed[1:], [[0.5, 1250.25, -3, 2], [0, 1, 0, 1]])
    assert_array_equal(observed.batch.response, [1, 0, 0, 1])
    assert (observed.batch.groups.tolist(), observed.dropped) == ([[0, 0, 1, 1]], 0)
    return observed


FORMS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", "  "),
    "decimal commas": EUROPEAN,
    "thousands points": EUROPEAN.replace("1250", "1.250"),
    "thousands commas": CLEAN.replace("1250.25", '"1,250.25"'),
    "a minus sign": CLEAN.replace("-", "−"),
    "byte-order mark": "\ufeff" + CLEAN,
    "Windows": CLEAN.replace("\n", "\r\n"),
    "old Mac": CLEAN.replace("\n", "\r"),
    "empty rows": "\n" + CLEAN.replace("\nB", "\n\n,,,\n  \nB") + ",,,\n",
    "title": "Trial 7, all sites, by arm, final\nExported,2024-01-31\n\n" + CLEAN,
    "title over decimal commas": "Doses, in mg\n" + EUROPEAN,
    "padding": CLEAN.replace(",", " , "),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "header in capitals": "\n".join([HEADER.upper(), *ROWS]),
    "outcome in mixed case": CLEAN.replace("yes", "YES", 1).replace("no", "No", 1),
    "outcome as flags": CLEAN.replace("yes", "TRUE").replace("no", "false"),
    "write.csv": "\n".join([f'"",{HEADER}', *(f'"{i}",{row}' for i, row in enumerate(ROWS))]),
    "write.table": "\n".join([HEADER, *(f"{i},{row}" for i, row in enumerate(ROWS))]),
    "totals": CLEAN + "Total,,1249.75,\n",
}


@pytest.mark.parametrize("form", FORMS)
def test_files_as_people_save_them(saved, form):
    assert_clean(saved(FORMS[form]))


@pytest.mark.parametrize("form", ["title", "decimal commas", "write.csv", "empty rows"])
def test_the_table_is_found_without_a_formula(saved, form):
    table = read_table(saved(FORMS[form].replace("all sites, by arm, ", "")))
    assert table.to_dict("list") == FRAME.to_dict("list")


def test_excel_parquet_and_stata(tmp_path):
    with pd.ExcelWriter(tmp_path / "data.XLSX", engine="openpyxl") as book:
        pd.DataFrame({"About": ["A trial"]}).to_excel(book, sheet_name="Notes")
        FRAME.to_excel(book, sheet_name="Data", startrow=2, startcol=1, index=False)
    assert "'Data'" in assert_clean(tmp_path / "data.XLSX").notes[0]
    with pytest.raises(GlmmsimError, match="Did you mean 'Data'"):
        read_table(tmp_path / "data.XLSX", FileOptions(sheet="data"))
    FRAME.set_index("site").to_parquet(tmp_path / "data.parquet")
    assert_clean(tmp_path / "data.parquet")
    FRAME.astype({"arm": "category"}).to_stata(tmp_path / "data.dta")
    assert_clean(tmp_path / "data.dta")


def test_merged_cells_give_their_value_to_each_row(tmp_path):
    FRAME.set_index(["site", "arm"]).to_excel(tmp_path / "data.xlsx", merge_cells=True)
    assert_clean(tmp_path / "data.xlsx")


def test_a_partly_labelled_stata_column_is_not_a_factor(tmp_path):
    frame = FRAME.assign(dose=[1, 2, 99, 4])
    frame.to_stata(tmp_path / "data.dta", value_labels={"dose": {99: "refused"}})
    with pytest.raises(GlmmsimError, match="'refused' in row 3"):
        prepare_data(FORMULA, tmp_path / "data.dta", BINOMIAL)


@pytest.mark.parametrize("suffix", ["xlsx", "parquet", "dta"])
def test_a_damaged_file_is_named(tmp_path, suffix):
    (tmp_path / f"data.{suffix}").write_text(CLEAN)
    with pytest.raises(GlmmsimError, match="damaged"):
        read_table(tmp_path / f"data.{suffix}")


def test_numbers_are_read_exactly_in_a_file_of_many_chunks(saved, monkeypatch):
    monkeypatch.setattr("glmmsim.reading.text_files._CELLS_AT_ONCE", 600)
    values = np.random.default_rng(1).lognormal(0, 20, 1000).tolist()
    table = read_table(saved("x,y\n" + "".join(f"{x!r},1\n" for x in values)))
    assert (table.x.tolist(), table.index[-1]) == (values, 1001)


def test_missing_cells_are_counted_and_empty_rows_are_not(saved):
    observed = prepare_data(FORMULA, saved(CLEAN + "\nB,drug,NA,no\n,drug,,no\n"), BINOMIAL)
    assert (observed.rows, observed.dropped, observed.missing) == (4, 2, {"dose": 2, "site": 1})


@pytest.mark.parametrize("ids", [("1.1", "1.10"), ("07", "7"), ("9" * 18, "9" * 17 + "8")])
def test_ids_that_are_equal_as_numbers_stay_apart(saved, ids):
    assert_clean(saved(CLEAN.replace("A,", f"{min(ids)},").replace("B,", f"{max(ids)},")))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("Title\n\n" + CLEAN.replace("-3", "low"), "'dose' .* 'low' in row 6 of the file"),
        (CLEAN.replace("\n", "\n,,mg,\n", 1), "'mg' in row 2"),
        (CLEAN.replace("0.5", "0,5"), "Row 2 has more cells"),
        (CLEAN + "B,drug,2,no\n" * 300 + "B,drug,2,no,,,1\n", "too many cells.*306"),
        (CLEAN + '"B,drug,2,no\n', "unclosed quote"),
        (CLEAN.replace("0.5", '"0,5"'), "mixes decimal points and decimal commas"),
        (EUROPEAN.replace("0,5", "1.500").replace("1250,25", "7"), "'1.500'.*decimal="),
        (CLEAN + "B,Drug,1,no\n", "'drug', but 'Drug' in row 6"),
        (CLEAN.replace("dose", "doses"), "Did you mean 'doses'"),
        (CLEAN.replace("\n", ",dose\n", 1), "More than one column"),
        ("1,2,3\n4,5,6\n", "no row of column names"),
        (HEADER, "no rows"),
        ("\n", "empty"),
    ],
    ids=range(13),
)
def test_faults_are_named(saved, text, cause):
    with pytest.raises(GlmmsimError, match=cause):
        prepare_data(FORMULA, saved(text), BINOMIAL)


def test_options_settle_what_is_in_doubt(saved):
    path = saved("région;x\nNA;1.500\n-99;2.250\n", "cp1252")
    with pytest.raises(GlmmsimError, match="encoding="):
        read_table(path, FileOptions(encoding="utf-8"))
    for decimal, first in ((".", 1.5), (",", 1500)):
        options = FileOptions(decimal=decimal, missing=("-99",), not_missing=("NA",))
        table = read_table(path, options)
        assert (table["région"].dropna().tolist(), table.x.iloc[0]) == (["NA"], first)


def test_an_order_declares_an_ordinal_outcome(saved):
    path, ordinal = saved("y,x\nhigh,1\nlow,2\nmid,3\n"), find_family("ordinal")
    observed = prepare_data("y ~ x", path, ordinal, order=["low", " mid", "high"])
    assert observed.batch.response.tolist() == [2, 0, 1]
    with pytest.raises(GlmmsimError, match=r"lacks 'mid'.* row 4"):
        prepare_data("y ~ x", path, ordinal, order="low,high")


@settings(
    derandomize=True, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture]
)
@given(st.integers(0, len(CLEAN)), st.integers(0, 9), st.text(',;\t\n\r"\0 .-e1é', max_size=6))
def test_a_damaged_text_file_is_read_or_refused(saved, at, cut, inserted):
    try:
        observed = prepare_data(FORMULA, saved(CLEAN[:at] + inserted + CLEAN[at + cut :]), BINOMIAL)
    except GlmmsimError:
        return
    assert np.isfinite(observed.batch.fixed).all()


@pytest.mark.parametrize("suffix", [".dta", ".parquet"])
def test_a_missing_code_brings_the_usual_words_to_a_typed_file(suffix, tmp_path):
    frame = pd.DataFrame({"y": [1.0, 2, 4, 3, 7, -99, 5], "arm": [*"aabbba", "NA"]})
    path = tmp_path / f"data{suffix}"
    frame.to_stata(path, write_index=False) if suffix == ".dta" else frame.to_parquet(path)
    assert "the text 'NA'" in glmmsim.fit("y ~ arm", path, "gaussian").summary()
    fit = glmmsim.fit("y ~ arm", path, "gaussian", missing=-99)
    assert fit.params["arm[b]"] == pytest.approx(14 / 3 - 1.5)
    assert glmmsim.fit("y ~ arm", path, "gaussian", missing=-99, not_missing="NA").nobs == 6
