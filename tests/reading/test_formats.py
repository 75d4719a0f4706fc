import re
import shutil
import subprocess
import tracemalloc
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyreadstat
import pytest
import rdata
from reading.made_files import farms, observe, seen

from glmmsim import GlmmsimError
from glmmsim.reading import workbooks
from glmmsim.reading.files import read_table
from glmmsim.reading.options import FileOptions

FARMS = farms()
FEED = "score ~ weight + feed + (1 | farm)"
CODES = np.arange(60) % 3
WRITERS = {
    "csv": lambda table, path: table.to_csv(path, index=False, na_rep="NA"),
    "csv.gz": lambda table, path: table.to_csv(path, index=False),
    "tsv.xz": lambda table, path: table.to_csv(path, index=False, sep="\t", decimal=","),
    "xlsx": lambda table, path: table.to_excel(path, index=False),
    "parquet": lambda table, path: table.to_parquet(path),
    "feather": lambda table, path: table.to_feather(path),
    "dta": lambda table, path: table.to_stata(path, write_index=False),
    "sav": lambda table, path: pyreadstat.write_sav(table, str(path)),
    "xpt": lambda table, path: pyreadstat.write_xport(table, str(path)),
    "rds": lambda table, path: rdata.write_rds(
        path, table.astype({"farm": object, "feed": object})
    ),
}


@pytest.fixture
def saved(tmp_path):
    def save(table, suffix):
        WRITERS[suffix](table, tmp_path / f"data.{suffix}")
        return tmp_path / f"data.{suffix}"

    return save


@pytest.mark.parametrize("suffix", WRITERS)
def test_every_format_gives_the_same_rows_and_takes_codes_for_missing(saved, suffix):
    assert seen(saved(FARMS, suffix), FEED) == seen(FARMS, FEED)
    coded = FARMS.copy()
    coded.loc[2, "weight"], coded.loc[7, "feed"], coded.loc[9, "score"] = -99, "?", np.nan
    path = saved(coded, suffix)
    assert seen(path, FEED, missing=[-99, "?"]) == seen(FARMS.drop([2, 7, 9]), FEED)


@pytest.mark.parametrize("suffix", ["feather", "sav", "sas7bdat", "xpt", "rds", "csv.gz"])
def test_a_damaged_file_is_named(tmp_path, suffix):
    (tmp_path / f"data.{suffix}").write_text("a,b\n1,2\n")
    with pytest.raises(GlmmsimError, match="damaged"):
        observe(tmp_path / f"data.{suffix}")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-32"])
def test_text_is_decoded(tmp_path, encoding):
    table = FARMS.assign(feed=["±5 µg", "Größe €"] * 30)
    table.to_csv(tmp_path / "data.csv", index=False, encoding=encoding)
    assert seen(tmp_path / "data.csv", FEED) == seen(table, FEED)


def test_codes_add_to_the_usual_ones_which_can_be_kept(saved):
    table = FARMS.assign(feed=["NA", "EU"] * 30, weight=FARMS.weight.mask(FARMS.index == 1, -9))
    path = saved(table, "csv")
    assert observe(path, "score ~ weight", missing="-9").dropped == 1
    assert observe(path, 'score ~ I(feed == "EU")', missing="-9").dropped == 30
    assert seen(path, FEED, not_missing="NA", missing=-9) == seen(table.drop(1), FEED)
    assert seen(path, FEED, missing="") == seen(table, FEED)


@pytest.mark.parametrize("form", ["{} kg", "{}kg", "${}", "€ {}", "{} kg/m2"])
def test_measurements_with_one_unit_are_numbers(saved, form):
    assert seen(saved(FARMS.assign(weight=FARMS.weight.map(form.format)), "csv")) == seen(FARMS)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (FARMS.weight.map("{}%".format), "could be 42.6 or 0.426"),
        ([f"{w} {'kg' if w > 55 else 'lb'}" for w in FARMS.weight], "in one unit"),
        ([f"{w} kg" for w in FARMS.weight[:10]] * 6, "plain numbers"),
        (FARMS.weight.map("kr {}".format), "'kr "),
        (pd.date_range("2021-03-01", periods=60).strftime("%a %d %b"), "'Mon 01 Mar'"),
        (["1.2k", *map(str, FARMS.weight[1:])], "'1.2k'"),
        (pd.date_range("2021-03-01", periods=60).strftime("%d/%m/%Y"), "dates"),
        (["2021-03-01", "2021-09-01"] * 30, "dates"),
        (["1 March 2021", "1 May 2021"] * 30, "dates"),
    ],
)
def test_other_measurements_and_dates_make_no_factor(saved, suffix, values, cause):
    path = saved(FARMS.assign(weight=values), suffix)
    with pytest.raises(GlmmsimError, match=cause):
        observe(path)
    assert len(seen(path, "score ~ factor(weight)")[0]) == len(set(values))


@pytest.mark.parametrize(
    "levels",
    [
        ["5 mg", "10 mg"],
        ["62.5 mg", "125 mg", "250 mg", "375 mg", "625 mg", "placebo"],
        [f"{101 + at} {letter}ton" for at, letter in enumerate("ABCDEFGHIJKLMNO")],
        ["0.1 mg", "0.3 mg", "1 mg", "2.5 mg", "12.5 mg", "100 mg"],
        [f"{5 * band}-{5 * band + 4}" for band in range(15)],
        [f"{year}{letter}" for year in range(1, 6) for letter in "ABC"],
        [f"week {week}" for week in range(20)],
    ],
)
def test_doses_and_classes_stay_factors(saved, levels):
    path = saved(FARMS.assign(weight=np.resize(levels, 60)), "csv")
    assert len(seen(path)[0]) == len(levels)


def test_ids_in_factor_stay_apart(saved):
    path = saved(FARMS.assign(pen=np.resize(["1.1", "1.10", "2", "02", "2.0"], 60)), "csv")
    assert len(seen(path, "score ~ factor(pen)")[0]) == 5


@pytest.mark.parametrize("rows", [(10, 40), (10, 11)])
@pytest.mark.parametrize("place", [0, 2, 4])
def test_stray_quotes_lose_no_rows(tmp_path, rows, place):
    table = FARMS.copy()
    table.insert(place, "note", np.where(np.isin(table.index, rows), "@", ""))
    (tmp_path / "data.csv").write_text(table.to_csv(index=False).replace("@", '"'))
    with pytest.raises(GlmmsimError, match=r"quote .* row 12"):
        observe(tmp_path / "data.csv")


@pytest.mark.parametrize(
    "note",
    [
        "Lame, thin, off feed\nSeen by the vet, treated, isolated, and recovered",
        "Dosed on days 1, 2, 3, 5, 8\nRecovered",
    ],
)
def test_a_note_of_several_lines_is_one_cell(saved, note):
    assert seen(saved(FARMS.assign(note=note), "csv")) == seen(FARMS)


@pytest.mark.parametrize("suffix", ["parquet", "feather"])
def test_categories_of_numbers_are_a_factor(saved, suffix):
    table = FARMS.assign(feed=pd.Categorical(5 * CODES + 5))
    assert seen(saved(table, suffix), FEED) == seen(table, FEED)


@pytest.mark.parametrize("write", [pl.DataFrame.write_parquet, pl.DataFrame.write_ipc])
@pytest.mark.parametrize("kind", [pl.Categorical, pl.Enum(["hay", "grain"])])
def test_a_polars_file_has_the_levels_of_its_frame(tmp_path, write, kind):
    table = pl.from_pandas(FARMS).cast({"feed": kind})
    path = tmp_path / ("data.parquet" if write is pl.DataFrame.write_parquet else "data.arrow")
    write(table, path)
    assert seen(path, FEED) == seen(table, FEED)


@pytest.mark.parametrize("write", [pyreadstat.write_dta, pyreadstat.write_sav])
def test_value_labels(tmp_path, write):
    path = tmp_path / f"data.{write.__name__[-3:]}"

    def names(values, labels, formula="score ~ feed", **options):
        write(FARMS.assign(feed=values), str(path), variable_value_labels={"feed": labels})
        return seen(path, formula, **options)[0][1:]

    assert names(CODES, {0: "none", 1: "hay"}) == ("feed[hay]", "feed[2]")
    assert names(CODES, {0: "none", 1: "hay", 2: "hay"}) == ("feed[hay (1)]", "feed[hay (2)]")
    halves = names(np.resize([11, 10, 2, 1], 60), {1: "none", 10: "hay"})
    assert halves == ("feed[2]", "feed[hay]", "feed[11]")
    scale, ends = np.arange(60) % 11, {0: "none", 10: "worst"}
    assert names(scale, ends) == ("feed",)
    assert names(scale, ends, "score ~ factor(feed)")[-2:] == ("feed[9]", "feed[worst]")
    refused = np.where(scale == 10, 99, scale), {99: "refused"}
    with pytest.raises(GlmmsimError, match="99 stands for 'refused' in row 11"):
        names(*refused)
    assert names(*refused, missing=99) == names(*refused, missing="refused") == ("feed",)


@pytest.mark.parametrize("suffix", ["dta", "parquet"])
def test_single_precision_keeps_its_digits(saved, suffix):
    path = saved(FARMS.assign(feed=np.float32(CODES / 10 + 0.1)), suffix)
    assert seen(path, "score ~ factor(feed)")[0][1:] == ("feed[0.2]", "feed[0.3]")
    assert observe(path, "score ~ feed", missing=0.2).dropped == 20


@pytest.mark.skipif(not shutil.which("Rscript"), reason="R is not installed")
def test_an_r_workspace(saved, tmp_path):
    saved(FARMS, "csv")
    script = """
        farms <- read.csv("data.csv")
        farms$feed <- factor(farms$feed, c("hay", "grain"))
        farms$day <- as.Date("2021-03-01") + 1:60
        farms$centred <- scale(farms$weight)
        farms$pairs <- matrix(1:120, 60)
        farms$pen <- structure(rep(c(2, 1, 9), 20), labels = c(in. = 1, out = 2), na_values = 9,
                               class = c("haven_labelled_spss", "haven_labelled"))
        farms$until <- as.Date(Inf)
        farms$breed <- addNA(factor(c("a", "b", NA)))
        attr(farms, "FUN") <- function(x) x
        codebook <- data.frame(name = "score")
        helper <- function(x) x
        fitted <- lm(score ~ weight, farms)
        save(codebook, helper, fitted, farms, file = "all.RData")
    """
    subprocess.run(["Rscript", "-e", script], cwd=tmp_path, check=True)
    path = tmp_path / "all.RData"
    expected = FARMS.assign(feed=pd.Categorical(FARMS.feed, ["hay", "grain"]))
    assert seen(path, FEED) == seen(expected, FEED)
    observed = observe(path, "score ~ centred + pen")
    assert (observed.coding.model.fixed[1:], observed.dropped) == (("centred", "pen[out]"), 20)
    assert seen(path, "score ~ breed")[0][1:] == ("breed[b]", "breed[<NA>]")
    assert "breed" in read_table(path, FileOptions(sheet="farms"))
    for column, cause in (("day", "dates"), ("pairs", "one value for each row")):
        with pytest.raises(GlmmsimError, match=cause):
            observe(path, f"score ~ {column}")


def test_numbers_typed_as_text_in_a_workbook(saved):
    grams = FARMS.assign(weight=(FARMS.weight * 100).round())
    typed = [f"{weight:,.0f}".replace(",", ".") for weight in grams.weight]
    commas = [str(score).replace(".", ",") for score in grams.score]
    assert seen(saved(grams.assign(weight=typed, score=commas), "xlsx")) == seen(grams)
    some = grams.assign(score=[*commas[:9], *grams.score[9:]])
    assert seen(saved(some, "xlsx")) == seen(grams)
    path = saved(grams.assign(weight=[typed[0], *grams.weight[1:]]), "xlsx")
    with pytest.raises(GlmmsimError, match="decimal mark or a thousands mark"):
        observe(path)
    assert seen(path, decimal=",") == seen(grams)
    stored = FARMS.assign(weight=FARMS.weight.round() + 0.125)
    assert seen(saved(stored.assign(score=commas), "xlsx")) == seen(stored)


def test_a_hidden_sheet_comes_last(tmp_path):
    with pd.ExcelWriter(tmp_path / "data.xlsx") as book:
        FARMS[:30].to_excel(book, sheet_name="Old")
        FARMS.to_excel(book, sheet_name="New")
        book.book["Old"].sheet_state, book.book.active = "hidden", 1
    assert seen(tmp_path / "data.xlsx") == seen(FARMS)
    assert observe(tmp_path / "data.xlsx", sheet="Old").rows == 30


@pytest.mark.parametrize(("place", "content"), [("ZZ90000", " "), ("XFD1048576", "x")])
def test_a_far_cell_costs_nothing(tmp_path, monkeypatch, place, content):
    path = tmp_path / "data.xlsx"
    FARMS.set_index(["farm", "feed"]).to_excel(path, startcol=1, merge_cells=True)
    assert seen(path) == seen(FARMS)
    book = openpyxl.load_workbook(path)
    book.active[place] = content
    book.save(path)
    # Calamine's memory is hidden from tracemalloc.
    monkeypatch.delattr(workbooks, "_dense_sheet")
    tracemalloc.start()
    assert seen(path) == seen(FARMS)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6


def test_a_far_cell_in_a_sheet_that_states_no_extent(saved, tmp_path, monkeypatch):
    book = openpyxl.load_workbook(path := saved(FARMS, "xlsx"))
    book.active["CV200000"] = " "
    book.save(path)
    with zipfile.ZipFile(path) as whole, zipfile.ZipFile(tmp_path / "bare.xlsx", "w") as bare:
        for name in whole.namelist():
            bare.writestr(name, re.sub(rb"<dimension [^>]*>", b"", whole.read(name)))
    monkeypatch.delattr(workbooks, "_dense_sheet")
    assert seen(tmp_path / "bare.xlsx") == seen(FARMS)
