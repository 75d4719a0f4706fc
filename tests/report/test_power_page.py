"""What is shown of an answer about power."""

import pickle

import pandas as pd
import pytest
from made_trials import binary_trial, gaussian_trial

from glmmsim import GlmmsimError, power

SCRIPT = "<script>alert(1)</script> 5% of $x_1$"
CLUSTERS = "levels.cluster.count"


def test_the_protocol_states_design_assumptions_test_replicates_and_result():
    truth = {"baseline_risk": 0.3, "odds_ratio(arm)": 0.4, "icc_latent(cluster)": 0.05}
    table = power(binary_trial(size=20, truth=truth, replicates=200), "arm", solve=CLUSTERS)
    row, text = table.iloc[0], table.protocol()
    for phrase in (
        f"{table.needed} clusters and 20 people in each cluster",
        "a baseline risk of 0.3, an odds ratio of 0.4 for arm and an ICC of 0.05 for cluster",
        "0.05 for cluster on the latent scale",
        f"likelihood-ratio test referred to F with 1 and {table.needed - 2} degrees of freedom",
        f"In 200 further simulated data sets (seed 1), power was {row['power']:.1%}",
        f"the type I error was {row['type_1_error']:.1%}",
    ):
        assert phrase in text
    assert " ".join(text.split()) in " ".join(table.summary().split())
    with pytest.raises(GlmmsimError, match="no row for scenario 2"):
        table.protocol(2)


def test_the_curve_passes_through_the_table():
    table = power(gaussian_trial(replicates=100, vary={CLUSTERS: [40, 10, 20]}), "arm")
    rising = table.sort_values(CLUSTERS)
    for axes, column in zip(table.curve().axes, ["power", "type_1_error"], strict=True):
        assert axes.lines[1].get_xydata().tolist() == rising[[CLUSTERS, column]].to_numpy().tolist()
    assert type(rising) is pd.DataFrame
    assert pickle.loads(pickle.dumps(table)).findings() == table.findings()


def test_names_stay_text(tmp_path):
    study = gaussian_trial(
        title=SCRIPT,
        replicates=40,
        methods=[{"name": "=1+1"}, {"name": SCRIPT + "\x1b[2J", "method": "laplace"}],
        scenarios=[{"name": SCRIPT}, {"name": "larger", CLUSTERS: 30}],
    )
    table = power(study, "arm", out=tmp_path)
    for html in ((tmp_path / "report.html").read_text(encoding="utf-8"), table._repr_html_()):
        assert "<script" not in html
        assert "&lt;script&gt;alert(1)&lt;/script&gt; 5% of $x_1$" in html
    assert "\x1b" not in table.summary() + repr(table)
    assert pd.read_csv(tmp_path / "power.csv")["method"][0] == "'=1+1"
