"""Name the keys in which a study differs from the stored one."""

import json
import textwrap
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from glmmsim.errors import quoted
from glmmsim.records import ScenarioInfo
from glmmsim.running.pinning import changed_variables
from glmmsim.running.store.manifest import Manifest, StoredScenario, plain
from glmmsim.study.analyses.analysis import Analysis
from glmmsim.study.file.grid import flattened
from glmmsim.study.plan import Plan
from glmmsim.study.scenario import Scenario

_FREE_TO_CHANGE = ("title", "replicates", "vary", "methods", "scenarios", "seed", "fitting")
_LONGEST_VALUE = 100


def differences(stored: Mapping[str, Any], current: Mapping[str, Any]) -> list[str]:
    before, after = (
        {key: value for key, value in flattened(plain(keys)) if value != {}}
        for keys in (stored, current)
    )
    return [
        f"{key} was {_shown(before.get(key))} and is now {_shown(after.get(key))}"
        for key in before | after
        if before.get(key) != after.get(key)
    ]


def study_differences(
    earlier: Manifest, stored: StoredScenario, plan: Plan, scenario: Scenario, methods: list[str]
) -> list[str]:
    """In the study file's own keys if they show it, and otherwise in what they resolve to."""
    before, after = stored.info, scenario.info
    return (
        differences(_written(earlier.study, before, methods), _written(plan.keys, after, methods))
        or differences(_resolved(before, methods), _resolved(after, methods))
        or [_other_code(stored, one) for one in scenario.analyses if one.info.name in methods]
        or [f"the data of scenario {after.number} are not those that were stored"]
    )


def _other_code(stored: StoredScenario, analysis: Analysis) -> str:
    name = analysis.info.name
    changed = changed_variables(stored.method_keys[name], analysis.key)
    cause = f"uses {quoted(changed, 5)}, which changed" if changed else "has other code or settings"
    return f"methods.{name} {cause}; it needs a new name"


def _written(keys: Mapping[str, Any], scenario: ScenarioInfo, methods: list[str]) -> dict[str, Any]:
    written = {key: value for key, value in keys.items() if key not in _FREE_TO_CHANGE}
    written["vary"] = scenario.varied
    for table, names in (("scenarios", [scenario.name]), ("methods", methods)):
        entries = [entry for entry in keys.get(table, []) if isinstance(entry, Mapping)]
        written[table] = {entry["name"]: entry for entry in entries if entry.get("name") in names}
    return written


def _resolved(scenario: ScenarioInfo, methods: list[str]) -> dict[str, Any]:
    digests = dict.fromkeys(["model_key", "unordered_key", "identities"])
    chosen = {m.name: asdict(m) | digests for m in scenario.methods if m.name in methods}
    return {**scenario.content, "methods": chosen}


def _shown(value: Any) -> str:
    if value is None:
        return "not set"
    return textwrap.shorten(json.dumps(value, ensure_ascii=False), _LONGEST_VALUE)
