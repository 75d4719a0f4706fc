"""The templates, and `glmmsim init`."""

import tomllib
from pathlib import Path

import numpy as np
import pytest

import glmmsim
from glmmsim.cli import main
from glmmsim.templates import NAMES, template_text

ROOT = Path(__file__).parents[2]


def command(*arguments):
    with pytest.raises(SystemExit) as stop:
        main(list(arguments))
    return stop.value.code


@pytest.mark.parametrize("name", NAMES)
def test_a_template_runs_and_its_fit_can_be_replayed(name):
    study = glmmsim.Study(**tomllib.loads(template_text(name)) | {"replicates": 4})
    results = study.run(jobs=1, progress=False)
    assert results.fits.converged.mean() >= 0.75
    assert np.isfinite(results.estimates.truth).all()
    assert study.plan.title in results.summary()
    method = study.plan.scenarios[0].info.methods[0]
    fit = glmmsim.fit(method.formula, study.dataset(3), method.family, method=method.method)
    rows = results.estimates.query("scenario == 1 and replicate == 3")
    rows = rows[(rows.method == method.name) & rows.parameter.isin(fit.params.index)]
    np.testing.assert_array_equal(rows.estimate, fit.params[list(rows.parameter)])


def test_the_example_is_the_integration_template():
    example = (ROOT / "examples" / "integration.toml").read_text(encoding="utf-8")
    assert tomllib.loads(example) == tomllib.loads(template_text("integration"))


def test_init_lists_and_writes_but_never_overwrites(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert command("init") == 0
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()[: len(NAMES)]] == list(
        NAMES
    )
    assert command("init", "counts") == 0
    assert Path("counts.toml").read_text(encoding="utf-8") == template_text("counts")
    assert command("init", "crossed", "--out", "counts.toml") == 2
    assert Path("counts.toml").read_text(encoding="utf-8") == template_text("counts")
    assert command("init", "stepped_wedge") == 2
    assert "Did you mean 'stepped-wedge'" in capsys.readouterr().err
