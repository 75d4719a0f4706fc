from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from made_data import clustered

import glmmsim
from glmmsim.cli import main

FORMULA = "y ~ x + (1 | g)"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    data = clustered()
    data.assign(copy=data.y, g="=site" + data.g.astype(str)).to_csv("data.csv", index=False)

    def run(formula=FORMULA, out="out"):
        options = ["--family", "binomial", "--out", out, "--replicates", "40", "--jobs", "1"]
        with pytest.raises(SystemExit) as stop:
            main(["check", "data.csv", formula, *options])
        return stop.value.code, *capsys.readouterr()

    return run


def test_it_prints_three_answers_and_writes_them(run):
    status, out, _ = run()
    assert status == 0
    page = Path("out/report.html").read_text(encoding="utf-8")
    for part in ("Numerical: ", "Recovery: ", "Stability: "):
        assert part in out
        assert part in page
    cases = pd.read_csv("out/stability.csv").case
    assert "'=site1" in set(cases)
    assert cases.str.fullmatch(r"row \d+ of the file").any()
    assert list(pd.read_parquet("out/design.parquet")) == ["x", "g"]


def test_a_failed_fit_has_status_1_and_leaves_no_earlier_study(run):
    run()
    status, out, _ = run("y ~ copy + (1 | g)")
    assert status == 1
    assert "Some parameters have no estimate: separation" in out
    assert "fine" not in out
    assert not Path("out/study.toml").exists()


def test_a_formula_cannot_run_code(run):
    status, _, error = run("y ~ I(open('marker', 'w')) + (1 | g)")
    assert status == 2
    assert "Unknown function 'open'" in error
    assert [path.name for path in Path().iterdir()] == ["data.csv"]


def test_it_replaces_neither_an_edited_study_nor_other_files(run):
    run()
    study = Path("out/study.toml")
    edited = study.read_bytes().replace(b"replicates = 40", b"replicates = 41")
    study.write_bytes(edited)
    Path("recovery.csv").write_text("mine")
    for out, message in (("out", "edited"), (".", "not part of a check"), ("data.csv", "a file")):
        status, printed, error = run(out=out)
        assert (status, printed) == (2, "")
        assert message in error
    assert study.read_bytes() == edited
    assert Path("recovery.csv").read_text() == "mine"


def test_the_study_file_gives_the_same_replicates_and_can_be_varied(tmp_path):
    data = clustered("ordinal")
    data["y"] = pd.Categorical.from_codes(data.y - 1, ["none", "mild", 'b"ad', "awful"])
    data["my arm"] = pd.Categorical(np.where(data.arm, "active", "usual"), ["usual", "active"])
    checked = glmmsim.fit("y ~ x + `my arm` + (1 | g)", data, "ordinal").check(20, 5, 1, False)
    checked.write(tmp_path)
    study = glmmsim.Study.from_file(tmp_path / "study.toml")
    pd.testing.assert_frame_equal(study.run(jobs=1).estimates, checked.results.estimates)
    assert study.changed({"data.resize.g": 60}).dataset().g.nunique() == 60


@pytest.mark.parametrize(
    ("replicates", "order"),
    [(20, ("Recovery", "Stability")), (1200, ("Stability", "Recovery"))],
)
def test_each_part_is_printed_in_turn_and_the_verdicts_come_last(
    tmp_path, capsys, monkeypatch, replicates, order
):
    monkeypatch.setenv("COLUMNS", "100")
    data = clustered(clusters=8)
    data.to_csv(path := tmp_path / "data.csv", index=False)
    options = ["--method", "laplace", "--replicates", str(replicates), "--jobs", "1"]
    with pytest.raises(SystemExit):
        main(["check", str(path), FORMULA, "--family", "binomial", *options])
    printed = capsys.readouterr().out
    marks = ["Estimates", "Numerical (", *(f"{part} (" for part in order), "Numerical: "]
    assert sorted(marks, key=printed.index) == marks
    whole = glmmsim.fit(FORMULA, path, method="laplace").check(replicates, jobs=1).summary()
    assert printed.split() == whole.split()
