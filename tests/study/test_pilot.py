import json

import numpy as np
import pandas as pd
import pytest
from made_studies import example, faults_of, frame_of, scenario_of

from glmmsim import GlmmsimError, Study
from glmmsim.study.plan import plan_from_file, plan_from_keys


@pytest.fixture
def pilot():
    """Twelve subjects, a third of them active, with from two to five visits."""
    rows = [
        (f"s{subject}", "active" if subject < 4 else "control", time, f"v{subject}.{time}")
        for subject in range(12)
        for time in range(2 + subject % 4)
    ]
    return pd.DataFrame(rows, columns=["subject", "arm", "time", "visit"]).assign(y="yes")


def keys_for(data, formula="y ~ arm + time + (1 | subject)", **tables):
    truth = {"Intercept": 0, "arm[control]": 1, "time": 0, "sd(Intercept|subject)": 1}
    model = {"formula": formula, "family": "binomial"}
    return example(
        **{"model": model, "data": data, "truth": truth, "levels": None, "variables": None} | tables
    )


def test_the_rows_are_the_design_and_the_response_is_new(pilot):
    frame = frame_of(keys_for({"frame": pilot}))
    assert frame.drop(columns="y").astype(object).equals(pilot.drop(columns="y").astype(object))
    assert set(frame.y) == {0, 1}
    assert json.loads(json.dumps(plan_from_keys(keys_for(pilot)).keys))["data"] == {
        "frame": "in memory"
    }


def test_a_file_is_found_beside_the_study_and_only_its_content_counts(pilot, tmp_path):
    pilot.to_csv(tmp_path / "pilot.csv", index=False, sep=";", encoding="utf-8-sig")
    (tmp_path / "study.toml").write_text(
        'data.file = "pilot.csv"\n'
        'model = { formula = "y ~ arm + time + (1 | subject)", family = "binomial" }\n'
        'truth = { Intercept = 0, "arm[control]" = 1, time = 0, "sd(Intercept|subject)" = 1 }\n'
    )
    key = plan_from_file(tmp_path / "study.toml").scenarios[0].key
    assert key == scenario_of(keys_for({"frame": pilot})).key
    assert key != scenario_of(keys_for({"frame": pilot.assign(time=pilot.time + 1)})).key


@pytest.mark.parametrize("count", [3, 6, 9, 24, 30, 61])
def test_resizing_keeps_whole_groups_and_their_balance(pilot, count):
    frame = frame_of(keys_for({"frame": pilot, "resize": {"subject": count}}))
    subjects = frame.groupby("subject")
    assert subjects.ngroups == count
    assert (frame.time == subjects.cumcount()).all()
    assert abs((subjects.arm.first() == "active").sum() - count / 3) < 1
    assert subjects.size().mean() == pytest.approx(3.5, abs=4 / count)


@pytest.mark.parametrize("count", [10, 30])
def test_resizing_balances_an_arm_that_the_generator_leaves_out(count):
    subject = np.repeat(np.arange(20), 3)
    note = np.where(subject < 3, np.nan, subject % 7)
    pilot = pd.DataFrame({"subject": subject, "arm": subject % 2, "year": 2020, "note": note})
    keys = keys_for(
        {"frame": pilot, "resize": {"subject": count}},
        formula="y ~ (1 | subject)",
        truth={"Intercept": 0, "sd(Intercept|subject)": 1},
        methods=[{"formula": "y ~ arm + (1 | subject)"}],
    )
    assert frame_of(keys).arm.mean() == 0.5


@pytest.mark.parametrize("resize", [{}, {"subject": 7}])
def test_an_unused_column_changes_no_draw(pilot, resize):
    def drawn(frame):
        noise = {"noise": {"per": "row", "normal": {}}}
        keys = keys_for({"frame": frame, "resize": resize}, variables=noise)
        return scenario_of(keys).key, frame_of(keys)[["time", "noise", "y"]].to_dict("list")

    unused = {"block": pilot.subject.str.len(), "ward": pilot.subject.str[-1] > "4", "notes": None}
    lists = pd.Series([[1]] * len(pilot))
    assert drawn(pilot.assign(**unused, lists=lists)) == drawn(pilot.drop(columns="visit"))


@pytest.mark.parametrize(("first", "step"), [(0, 1), (2010, 12), (0.5, 0.1)])
@pytest.mark.parametrize("count", [3, 8])
def test_resizing_a_covariate_continues_its_spacing(pilot, first, step, count):
    keys = keys_for(
        {"frame": pilot.assign(time=first + step * pilot.time), "resize": {"time": count}}
    )
    assert np.unique(frame_of(keys).time) == pytest.approx(first + step * np.arange(count))


def test_only_the_columns_in_use_bind_a_store(pilot, tmp_path):
    def run(frame, *formulas):
        methods = [{"name": text, "formula": text, "assess": "time"} for text in formulas]
        methods = [method | {"truth": {"time": 0}} for method in methods]
        keys = keys_for({"frame": frame}, methods=["laplace", *methods], replicates=3)
        return Study(**keys).run(tmp_path, jobs=1, progress=False)

    run(pilot)
    aged = pilot.drop(columns="visit").assign(age=np.arange(len(pilot)) % 7, notes="none")
    assert len(run(aged, "y ~ time + age + (1 | subject)").fits) == 6
    with pytest.raises(GlmmsimError, match="must not be mixed"):
        run(aged.assign(age=aged.age**2), "y ~ time + age + (1 | subject)")


def test_a_covariate_is_not_resized_away_from_one_that_follows_it(pilot):
    data = pilot.assign(square=pilot.time**2, number=pilot.time + 1)
    keys = keys_for(
        {"frame": data, "resize": {"time": 8}}, "y ~ arm + time + square + (1 | subject)"
    )
    keys["truth"]["square"] = 0
    assert "'square' follows from 'time'" in faults_of(keys)
    by_number = keys_for({"frame": data, "resize": {"number": 8}})
    assert "'time' follows from 'number'" in faults_of(by_number)


def test_a_covariate_with_no_spacing_is_not_resized(pilot):
    uneven = {"frame": pilot.assign(time=2**pilot.time), "resize": {"time": 8}}
    assert "not evenly spaced: 1, 2, 4, 8, 16" in faults_of(keys_for(uneven))
    assert "not numbers" in faults_of(keys_for({"frame": pilot, "resize": {"arm": 3}}))


def test_copied_groups_get_effects_and_inner_ids_of_their_own(pilot):
    truth = {"Intercept": 0, "sd(Intercept|subject)": 1, "sd(Intercept|visit)": 0}
    keys = keys_for(
        {"frame": pilot, "resize": {"subject": 36}},
        model={"formula": "y ~ (1 | subject) + (1 | visit)", "family": "gaussian"},
        truth=truth | {"sd(residual)": 1e-12},
    )
    frame = frame_of(keys)
    assert frame.visit.is_unique
    assert frame.y.round(8).nunique() == 36


def test_a_group_that_lag_runs_along_is_no_covariate(pilot):
    variables = {"before": {"expression": "lag(time, subject, 0)"}}
    frame = frame_of(keys_for({"frame": pilot, "resize": {"subject": 20}}, variables=variables))
    assert (frame.subject.nunique(), (frame.before == (frame.time - 1).clip(0)).all()) == (20, True)


def test_variables_can_be_added_to_the_data(pilot):
    variables = {
        "dose": {"per": "subject", "allocate": [0, 1], "strata": "arm"},
        "noise": {"per": "row", "normal": {"mean": "100 * time"}},
    }
    frame = frame_of(keys_for({"frame": pilot}, variables=variables))
    subjects = frame.groupby("subject", observed=True).agg({"arm": "first", "dose": "mean"})
    assert pd.crosstab(subjects.arm, subjects.dose).to_numpy().tolist() == [[2, 2], [4, 4]]
    assert ((frame.noise / 100).round() == frame.time).all()


def test_rows_with_a_missing_covariate_are_left_out_and_counted(pilot):
    pilot = pilot.assign(time=pilot.time.mask(pilot.index == 3), note=np.nan)
    scenario = scenario_of(keys_for({"frame": pilot}))
    assert scenario.rows == len(pilot) - 1
    assert "missing value: 1." in scenario.info.description["Design"]


def test_successes_and_failures_keep_their_total(pilot):
    pilot = pilot.assign(hits=pilot.time, misses=10)
    frame = frame_of(keys_for({"frame": pilot}, "cbind(hits, misses) ~ arm + time + (1 | subject)"))
    assert (frame.hits + frame.misses == pilot.time + 10).all()
    assert frame.misses.nunique() > 3


def test_faults_in_the_data(pilot):
    assert "no such file" in faults_of(keys_for({"file": "absent.csv"}))
    assert "Did you mean 'subject'" in faults_of(
        keys_for({"frame": pilot, "resize": {"subjct": 9}})
    )
    assert "limits" in faults_of(keys_for({"frame": pilot, "resize": {"subject": 4_000_000}}))
    times = np.arange(len(pilot)).astype(str)
    times[5] = "oops"
    assert "'oops'" in faults_of(keys_for({"frame": pilot.assign(time=times)}))


def test_an_analysis_cannot_use_a_column_with_gaps(pilot):
    pilot = pilot.assign(site=pilot.arm.mask(pilot.index == 3))
    method = {"formula": "y ~ time + (1 | site)", "assess": "time"}
    assert "'site' is missing in some rows" in faults_of(keys_for(pilot, methods=[method]))


def test_frames_can_be_varied(pilot):
    plan = plan_from_keys(keys_for(pilot, vary={"data.frame": [pilot, pilot[:-1]]}))
    assert [scenario.rows for scenario in plan.scenarios] == [len(pilot), len(pilot) - 1]
    assert json.dumps([plan.keys, plan.scenarios[0].info.varied])
