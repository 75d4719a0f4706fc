"""One reader behind the three commands, a study's [data] and the Python calls."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import tomli_w
from reading.made_files import FORMULA, farms

import glmmsim
from glmmsim.cli import main

FARMS = farms()
PENS = [f"1.{number // 6 + 1}" for number in range(60)]
MODEL = {"formula": FORMULA, "family": "gaussian"}


@pytest.fixture
def untidy(tmp_path):
    """A codebook comes first, and the data have capitals, ids like 1.10, a code and a total."""
    table = FARMS.assign(farm=PENS, feed="hay")
    parts = [table, table[:1].assign(weight=-1.0, score=-1.0)]
    parts.append(pd.DataFrame([{"farm": "Totaal", **table[["weight", "score"]].sum()}]))
    with pd.ExcelWriter(tmp_path / "data.xlsx") as book:
        pd.DataFrame({"name": FARMS.columns, "about": "..."}).to_excel(book, sheet_name="Codebook")
        pd.concat(parts).rename(columns=str.upper).to_excel(book, sheet_name="Data", index=False)
    return tmp_path / "data.xlsx"


@pytest.fixture
def command(capsys):
    def run(*arguments):
        with pytest.raises(SystemExit):
            main(list(map(str, arguments)))
        return "".join(capsys.readouterr())

    return run


def test_a_fit_by_command_and_by_call(untidy, command):
    clean = dict(glmmsim.fit(FORMULA, FARMS, "gaussian").params)
    assert dict(glmmsim.fit(FORMULA, untidy, "gaussian", missing=-1).params) == pytest.approx(clean)
    printed = command("fit", untidy, FORMULA, "--family", "gaussian", "--missing", "-1", "--json")
    assert json.loads(printed)["params"] == pytest.approx(clean)


def test_a_pilot(untidy):
    clean = glmmsim.Study(model=MODEL, data={"frame": FARMS, "fit": True})
    study = glmmsim.Study(model=MODEL, data={"file": untidy, "fit": True, "missing": [-1]})
    infos = [one.plan.scenarios[0].info for one in (clean, study)]
    assert infos[0].content["truth"] == infos[1].content["truth"]
    assert "sheet = ... in [data]" in infos[1].description["File"]


def test_a_table_of_estimates(untidy, command, tmp_path):
    columns = {"estimate": "score", "scenario": "farm"}
    with pytest.warns(UserWarning, match="sheet=|Left out|kept apart|Read the"):
        results = glmmsim.summarize(untidy, truth=0, columns=columns, missing=-1)
    given = [part for role in columns.items() for part in ("--column", "=".join(role))]
    command("summarize", untidy, "--truth", 0, *given, "--missing", -1, "--out", tmp_path / "out")
    expected = sorted(FARMS.groupby("farm").score.mean())
    for table in (results.performance(), pd.read_csv(tmp_path / "out" / "performance.csv")):
        assert sorted(table.query("measure == 'bias'").value) == pytest.approx(expected)


def test_advice_is_spelt_as_the_file_came_in(tmp_path, command):
    path = tmp_path / "data.csv"
    rows = ["farm;weight;score;estimate", "a;0,5;1.5;1.500", "b;2,5;2.5;2.500", "b;lost;3;1.250"]
    path.write_text("\n".join(rows))
    for name in ("fit", "check"):
        assert "give --missing lost." in command(name, path, FORMULA, "--family", "gaussian")
    with pytest.raises(glmmsim.GlmmsimError, match=r'give missing="lost"\.'):
        glmmsim.fit(FORMULA, path, "gaussian")
    with pytest.raises(glmmsim.GlmmsimError, match=r'give missing = "lost" in \[data\]'):
        glmmsim.Study(model=MODEL, data={"file": path})
    path.write_text("estimate;se\n1.500;1\n2.500;1\n")
    assert "--decimal ," in command("summarize", path, "--truth", 0, "--out", tmp_path / "out")
    with pytest.raises(glmmsim.GlmmsimError, match='decimal=","'):
        glmmsim.summarize(path, truth=0)


@pytest.mark.parametrize(
    "option",
    [
        {"header_row": "two"},
        {"missing": [[1]]},
        {"missing": "-9,-8"},
        {"totals": "no"},
        {"encoding": "utf-9"},
    ],
)
def test_a_bad_option_is_refused(tmp_path, option):
    FARMS.to_csv(tmp_path / "data.csv")
    cause = next(iter(option)).replace("_", " ")
    with pytest.raises(glmmsim.GlmmsimError, match=cause):
        glmmsim.fit(FORMULA, tmp_path / "data.csv", "gaussian", **option)
    with pytest.raises(glmmsim.GlmmsimError, match=cause):
        glmmsim.Study(model=MODEL, data={"file": tmp_path / "data.csv", **option})


def test_a_frame_takes_no_options_of_a_file():
    with pytest.raises(glmmsim.GlmmsimError, match="path of a file"):
        glmmsim.fit(FORMULA, FARMS, "gaussian", missing=-1)
    with pytest.raises(TypeError, match="infrence"):
        glmmsim.fit(FORMULA, FARMS, "gaussian", infrence="t")


def test_a_data_set_is_written_as_utf_8_whatever_the_system_prefers(tmp_path, monkeypatch):
    FARMS.assign(feed=np.resize(["σίτος", "blé"], 60)).to_csv(tmp_path / "pilot.csv", index=False)
    truth = {"Intercept": 0, "weight": 0, "sd(Intercept|farm)": 1, "sd(residual)": 1}
    keys = {"model": MODEL, "data": {"file": "pilot.csv"}, "truth": truth}
    (tmp_path / "study.toml").write_text(tomli_w.dumps(keys))
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")
    arguments = [sys.executable, "-m", "glmmsim", "dataset", tmp_path / "study.toml"]
    assert "σίτος" in subprocess.run(arguments, capture_output=True, check=True).stdout.decode()
