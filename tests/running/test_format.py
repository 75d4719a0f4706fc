"""Format 1 as other programs and later versions see it."""

import shutil
import subprocess
from pathlib import Path

import pandas as pd
import pytest
from running.studies import KEYS, stored

import glmmsim

# Written once by glmmsim 0.1.0, with the tables that its run gave. Never make it again.
FIXTURE = Path(__file__).with_name("format-1")


@pytest.mark.parametrize("table", ["scenarios", "fits", "estimates", "features"])
def test_the_format_1_store_opens_whole(table):
    results = glmmsim.load(FIXTURE / "store")
    saved = pd.read_csv(FIXTURE / f"{table}.csv", engine="pyarrow")
    opened = getattr(results, table)[saved.columns]
    text = dict.fromkeys(saved.columns.intersection(["name", "message"]), "")
    assert results.complete
    pd.testing.assert_frame_equal(
        opened, saved.astype(dict.fromkeys(text, object)).fillna(text), check_dtype=False,
        check_exact=True,
    )  # fmt: skip


def test_the_format_1_store_keeps_its_study_and_can_be_reported(tmp_path):
    results = glmmsim.load(shutil.copytree(FIXTURE / "store", tmp_path / "store"))
    assert (results.info.seed, results.info.rule.tolerance) == (7, 1e-6)
    assert results.info.versions["glmmsim"] == "0.1.0"
    assert (results.timing.seconds_per_fit > 0).all()
    assert results.info.title in results.report(tmp_path / "page.html").read_text("utf-8")


def test_duckdb_sees_each_fit_and_replicate_of_a_grown_store_once(tmp_path, monkeypatch):
    duckdb = pytest.importorskip("duckdb")
    monkeypatch.chdir(tmp_path)
    rare = {"truth": KEYS["truth"] | {"Intercept": -2.5}}
    stored("out", **rare, methods=["laplace"], replicates=25)
    results = stored("out", **rare, vary={"truth.x": [0.0, 0.8]})
    counts = duckdb.sql("SELECT status, count(*) FROM 'out/fits/*.parquet' GROUP BY ALL").fetchall()
    assert dict(counts) == results.fits.status.value_counts().to_dict()
    assert duckdb.sql("SELECT count(*) FROM 'out/features/*.parquet'").fetchall() == [(80,)]


def test_the_manuals_r_code_reads_a_store_that_gained_a_method(tmp_path, monkeypatch):
    probe = ["Rscript", "-e", "library(arrow); library(dplyr); library(jsonlite)"]
    if not shutil.which("Rscript") or subprocess.run(probe, capture_output=True).returncode:
        pytest.skip("needs R with arrow, dplyr and jsonlite")
    monkeypatch.chdir(tmp_path)
    stored("out", methods=["laplace"], replicates=25)
    ours = stored("out", methods=["agq:3", "laplace"]).performance().query("measure == 'bias'")
    page = (Path(__file__).parents[2] / "docs" / "store.md").read_text("utf-8")
    code = page.partition("```r\n")[2].partition("```")[0].strip()
    Path("read.R").write_text(f"{code} |> write.csv('bias.csv')")
    subprocess.run(["Rscript", "read.R"], check=True, capture_output=True)
    both = ours.merge(pd.read_csv("bias.csv"), on=["scenario", "method", "parameter", "n"])
    assert both.bias.tolist() == pytest.approx(ours.value.tolist(), abs=1e-12)
