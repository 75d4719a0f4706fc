"""`glmmsim power` as a user runs it."""

import json

import pandas as pd
import pytest

from glmmsim.cli import main
from glmmsim.templates import template_text

SOLVE = ["--target", "0.8", "--solve", "levels.cluster.count"]


@pytest.fixture
def run(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(template, *arguments):
        (tmp_path / "study.toml").write_text(template_text(template), encoding="utf-8")
        with pytest.raises(SystemExit) as ended:
            main(["power", "study.toml", "--replicates", "40", "--jobs", "1", *arguments])
        return ended.value.code, *capsys.readouterr()

    return run


def test_it_prints_both_rates_and_writes_only_when_asked(run, tmp_path):
    status, out, _ = run("cluster-trial", "--test", "arm")
    assert status == 0
    assert "Type I error %" in out
    assert "lrt, 18 df" in out
    assert [path.name for path in tmp_path.iterdir()] == ["study.toml"]
    for _ in range(2):
        assert run("cluster-trial", "--test", "arm", "--out", "out")[:2] == (0, out)
    assert (pd.read_csv(tmp_path / "out" / "power.csv")["n"] == 40).all()
    assert "For a protocol" in (tmp_path / "out" / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("template", "arguments", "step"),
    [
        ("cluster-trial", ["--test", "arm", *SOLVE], 2),
        ("stepped-wedge", ["--test", "treated", *SOLVE], 4),
        ("crossed", ["--test", "hard", "--solve", "levels.item.count", "--target", "0.5"], 2),
    ],
)
def test_templates_are_solved(run, template, arguments, step):
    status, out, _ = run(template, *arguments, "--json")
    found = json.loads(out)
    assert status == 0
    assert found["solution_lower"] <= found["solution"] <= found["solution_upper"]
    assert found["solution"] % step == 0
    assert found["results"][0]["upper"] >= found["target"]


def test_a_target_out_of_reach_has_a_ceiling_and_no_solution(run):
    status, out, _ = run(
        "cluster-trial", "--test", "arm", "--solve", "levels.person.count", "--json"
    )
    found = json.loads(out)
    assert (status, found["solution"], found["search"]) == (0, None, "ceiling")
    assert 0.2 < found["ceiling"] < 0.8


def test_an_unknown_name_is_bad_input(run):
    status, out, error = run("cluster-trial", "--test", "arms")
    assert (status, out) == (2, "")
    assert "Did you mean 'arm'?" in error


@pytest.mark.parametrize("names", [["report.html"], ["power.csv"], ["report.html", "power.csv"]])
def test_other_files_are_not_overwritten(run, tmp_path, names):
    for name in names:
        (tmp_path / name).write_text("mine")
    status, _, error = run("cluster-trial", "--test", "arm", "--out", ".")
    assert status == 2
    assert "Choose another folder" in error
    assert {(tmp_path / name).read_text() for name in names} == {"mine"}
