"""Grids, and the faults of a study file."""

import contextlib
import copy
import json
import tomllib

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from made_studies import SD, clusters, example, faults_of, scenario_of

from glmmsim.errors import GlmmsimError
from glmmsim.study.plan import plan_from_file, plan_from_keys
from glmmsim.templates import NAMES, template_text

QUICK = settings(
    max_examples=250, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)


def test_scenarios_are_crossed_with_the_grid():
    scenarios = [{"name": "base"}, {"name": "pairs", "levels": clusters(9, 2), "truth.x": 0}]
    vary = {"levels": {"cluster": {"count": [10, 20]}}, f"truth.{SD}": [0.5, 2]}
    plan = plan_from_keys(example(scenarios=scenarios, vary=vary))
    found = [(s.info.name, s.rows, *s.info.methods[0].truth[1:]) for s in plan.scenarios]
    assert found == [
        (name, count * size, x, sd)
        for name, size, x in (("base", 4, 0.8), ("pairs", 2, 0))
        for count in (10, 20)
        for sd in (0.5, 2)
    ]
    assert plan.scenarios[1].info.varied == {"levels.cluster.count": 10, f"truth.{SD}": 2}


def test_a_scenarios_table_replaces_the_studys():
    message = faults_of(example(scenarios=[{"name": "a"}, {"name": "b", "truth": {"x": 0}}]))
    assert "There is no value for 'Intercept'" in message
    assert "In scenario 2: 'b'" in message
    assert 'quote its dotted key: "truth.x"' in message


def test_a_varied_truth_displaces_the_same_parameter_in_other_units():
    plan = plan_from_keys(
        example(vary={"truth.icc_latent(cluster)": [0], "truth.odds_ratio(x)": [1]})
    )
    assert plan.scenarios[0].info.methods[0].truth == (-1, 0, 0)


def test_changed_sets_a_key_in_every_scenario_or_in_one():
    own = {"Intercept": 0, "odds_ratio(x)": 3, SD: 1}
    scenarios = [{"name": "a", "truth.x": 5}, {"name": "b", "truth": own}]
    plan = plan_from_keys(example(scenarios=scenarios, vary={"levels.cluster.count": [10, 20]}))
    null = plan.changed({"truth.x": 0, "replicates": 9})
    assert [s.info.methods[0].truth[1] for s in null.scenarios] == [0] * 4
    assert null.replicates == 9
    assert [s.rows for s in plan.changed({"levels.cluster.count": 7}).scenarios] == [28, 28]
    assert [s.key for s in plan.changed({}, scenario=3).scenarios] == [plan.scenarios[2].key]


def test_all_faults_come_at_once_with_their_keys_and_nearest_names():
    message = faults_of(
        example(
            replicats=5,
            seed=-1,
            methods=["laplce", "reml", {"method": "agq:3", "inference": "profil"}],
            assess=["xx"],
            fitting={"tolerence": 1e-6},
            model={"formula": "y ~ x + (1 | cluster)", "family": "binomal"},
            levels={"cluster": {"cuont": 10}, "visit": {"count": 0, "within": "clustr"}},
            truth={"Intercep": 0, "x": "big", SD: 1},
            dropout={"probability": 0.1, "monotone": "clusters"},
            vary={"levels.vist.count": [1, 2]},
        )
    )
    lines = message.splitlines()[1:]
    expected = {
        "replicats": "'replicates'",
        "seed": "not -1",
        "methods[1]": "'laplace'",
        "methods[2]": "REML is for Gaussian",
        "methods[3].inference": "'profile'",
        "assess": "'x'",
        "fitting.tolerence": "'tolerance'",
        "model.family": "'binomial'",
        "levels.cluster.cuont": "'count'",
        "levels.visit.count": "not 0",
        "levels.visit.within": "'cluster'",
        "truth.Intercep": f"'Intercept', 'x', '{SD}'",
        "truth.x": "not 'big'",
        "dropout.monotone": "'cluster'",
        'vary."levels.vist.count"': "'visit'",
    }
    assert len(lines) == len(expected)
    for key, words in expected.items():
        assert any(line.startswith(f"- {key}: ") and words in line for line in lines), key


def test_a_fault_in_a_variable_does_not_hide_one_in_the_truth_or_cause_others():
    variables = {"x": {"per": "vist", "cycle": [0, 1]}}
    message = faults_of(example(variables=variables, truth={"Intercept": 0, "x": 1}))
    assert "has 2 faults" in message
    assert f"There is no value for '{SD}'" in message


@pytest.mark.parametrize(
    "tables",
    [
        {"levels": clusters(100_000, 100_000)},
        {"levels": {f"level{k}": {"count": 1} for k in range(11)}},
        {"vary": {key: list(range(1, 101)) for key in ("truth.x", "truth.Intercept", "df")}},
        {"variables": {f"v{k}": {"expression": "1"} for k in range(201)}},
    ],
)
def test_limits(tables):
    assert "limit" in faults_of(example(**tables))


def test_nothing_is_evaluated(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = "open('marker', 'w')"
    for tables in (
        {"variables": {"x": {"expression": code}}},
        {"estimands": {"e": code}},
        {"dropout": {"probability": code}},
        {"methods": [code]},
    ):
        assert "Unknown" in faults_of(example(**tables))
    assert not list(tmp_path.iterdir())


def test_a_file_from_windows(tmp_path):
    text = template_text("integration").replace("Laplace against", "Größe of")
    path = tmp_path / "study.toml"
    path.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    plan = plan_from_file(path)
    assert plan.title.startswith("Größe")
    assert plan.scenarios[0].key == scenario_of(example()).key
    assert json.loads(json.dumps(plan.keys)) == tomllib.loads(text)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("title = 'é'".encode("utf-16"), "not UTF-8"),
        (b"[truth]\nsd(Intercept|g) = 1", "goes in quotes"),
        (b"a = " + b"[" * 5000, "deep"),
        (b"a" + b".a" * 400_000 + b" = 1", "deep"),
        (b"seed = 0x" + b"f" * 9000, "seed"),
        (b"#" * 3_000_000, "limit"),
        (b"", "model.formula"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unreadable_files(tmp_path, content, cause):
    (tmp_path / "study.toml").write_bytes(content)
    with pytest.raises(GlmmsimError, match=cause):
        plan_from_file(tmp_path / "study.toml")


def plans_or_refuses(plan):
    with contextlib.suppress(GlmmsimError):
        for scenario in plan().scenarios:
            replicates = scenario.generate(1, 2)
            assert len(replicates.frame(1)) == replicates.starts[2] - replicates.starts[1]
            assert all(len(values) == 2 for values in replicates.features.values())


@QUICK
@given(st.sampled_from(NAMES), st.floats(0, 1), st.integers(0, 40), st.binary(max_size=3))
def test_damaged_bytes_give_a_plan_or_a_clear_error(tmp_path, name, place, lost, added):
    content = template_text(name).encode()
    start = int(place * len(content))
    (tmp_path / "study.toml").write_bytes(content[:start] + added + content[start + lost :])
    plans_or_refuses(lambda: plan_from_file(tmp_path / "study.toml"))


def places(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


STUDIES = [tomllib.loads(template_text(name)) for name in NAMES]
ODD = [0, 1, -1, 0.5, 1e-300, 1e99, float("nan"), float("inf"), True, "", "row", [], {}, [[]], [{}]]
PIECES = [(key, table[key]) for study in STUDIES for table, key in places(study)]


@QUICK
@given(st.sampled_from(STUDIES), st.randoms(use_true_random=False))
def test_damaged_keys_give_a_plan_or_a_clear_error(study, random):
    keys = copy.deepcopy(study)
    for _ in range(random.randint(1, 3)):
        table, key = random.choice(list(places(keys)))
        other_key, other = copy.deepcopy(random.choice(PIECES))
        match random.randrange(4):
            case 0:
                del table[key]
            case 1:
                table[key] = copy.deepcopy(random.choice(ODD))
            case 2 if isinstance(table, dict):
                table[str(other_key)] = other
            case _:
                table[key] = other
    plans_or_refuses(lambda: plan_from_keys(keys))


def test_a_flood_of_unknown_names_is_counted_and_ends_the_reading():
    truth = example()["truth"] | {f"v{number}": 1 for number in range(5000)}
    faults = faults_of(example(truth=truth, vary={"levels.cluster.count": [10, 20, 30]}))
    assert "truth: There are 5,000 unknown keys." in faults
    assert faults.startswith("The study has 41 faults")


@pytest.mark.parametrize(
    "first", [{"per": "vist", "cycle": [0, 1]}, {"per": "visit", "cycle": [0, 1]}]
)
def test_a_fault_in_the_design_hides_none_in_the_analyses(first):
    keys = example(
        variables={"x": first},
        methods=["laplace", {"name": "adjusted", "formula": "y ~ x + age + (1 | cluster)"}],
        assess=["xx", "x", "sd(Intercept|cluster)", "ratio", "age"],
        estimands={"ratio": "exp(x)", "wrong": "2 * slope"},
        dropout={"probability": 2},
    )
    lines = faults_of(keys).splitlines()[1:]
    places = ["assess", "dropout.probability", "estimands.wrong", "methods[2].formula"]
    places += ["variables.x.per"] * (first["per"] == "vist")
    assert sorted(line[2:].partition(":")[0] for line in lines) == places
