import runpy
import shutil
from pathlib import Path

import pytest

import glmmsim

ROOT = Path(__file__).parents[2]


def test_the_gee_example_estimates_the_mixed_models_effect():
    pytest.importorskip("statsmodels")
    study = runpy.run_path(str(ROOT / "examples/gee.py"))["study"]
    results = study.changed({"replicates": 20}).run(jobs=1)
    estimates = results.estimates.pivot(index="replicate", columns="method", values="estimate")
    assert estimates.corr().loc["GEE", "mixed"] > 0.98


@pytest.mark.skipif(not shutil.which("Rscript"), reason="needs R")
def test_the_lme4_example_shows_quadrature_nearer_the_benchmark():
    study = glmmsim.Study.from_file(ROOT / "examples/lme4.toml").changed({"replicates": 3})
    table = study.run(jobs=1).discrepancy()
    rmse = table.query("measure == 'rmse' and parameter == 'x'").set_index("method").value
    assert rmse["glmer, 9 nodes"] < 1e-4 < 1e-3 < rmse["glmer"]
