"""Fit a plan to what a store holds, by content, or refuse it for mixing unlike results."""

import uuid
from collections.abc import Iterable, Iterator
from dataclasses import asdict, replace
from itertools import count
from pathlib import Path
from typing import NoReturn

import numpy as np

from glmmsim.model.columns import values_of
from glmmsim.running.store.chunks import Chunk
from glmmsim.running.store.differences import differences, study_differences
from glmmsim.running.store.files import UnusableStoreError
from glmmsim.running.store.manifest import Manifest, StoredScenario, plain
from glmmsim.running.versions import NUMERICS
from glmmsim.study.file.grid import flattened
from glmmsim.study.file.key_reader import digest
from glmmsim.study.plan import Plan
from glmmsim.study.scenario import Scenario

_MOST_DIFFERENCES_LISTED = 8
# A true value that was converted, as an ICC is, has last digits that depend on the system.
_RELATIVE_ERROR, _ABSOLUTE_ERROR = 1e-9, 1e-12


def extended_manifest(
    earlier: Manifest | None,
    chunks: list[Chunk],
    plan: Plan,
    versions: dict[str, str],
    directory: Path,
) -> Manifest:
    """The plan's scenarios and methods, followed by all others that have results."""
    held = list(_with_results(earlier.scenarios, chunks)) if earlier else []
    matches: dict[int, StoredScenario] = {}
    history = []
    if earlier and held:
        _check_settings(earlier, held, plan, versions, directory)
        matches = _match(held, plan)
        _check_scenarios(earlier, held, matches, plan, directory)
        history = earlier.versions
    new_ids = count(max((stored.id for stored in held), default=0) + 1)
    scenarios = []
    for scenario in plan.scenarios:
        stored = matches.get(scenario.info.number)
        entry = _entry(scenario, stored.id if stored else next(new_ids))
        scenarios.append(_joined(entry, stored, directory) if stored else entry)
    for stored in _unclaimed(held, matches):
        info = replace(stored.info, number=len(scenarios) + 1)
        scenarios.append(replace(stored, info=info, asked=0))
    return Manifest(
        store=earlier.store if earlier and held else uuid.uuid4().hex,
        numerics=NUMERICS,
        title=plan.title,
        seed=plan.seed,
        replicates=plan.replicates,
        fitting=plan.rule,
        study_file=plan.study_file,
        study=plan.keys,
        versions=history if versions in history else [*history, versions],
        scenarios=tuple(scenarios),
    )


def _with_results(
    scenarios: Iterable[StoredScenario], chunks: list[Chunk]
) -> Iterator[StoredScenario]:
    """What was asked for but never computed binds a later study to nothing."""
    computed: dict[int, set[str]] = {}
    for chunk in chunks:
        computed.setdefault(chunk.scenario_id, set()).update(chunk.methods)
    for stored in scenarios:
        if stored.id in computed:
            methods = tuple(m for m in stored.info.methods if m.name in computed[stored.id])
            keys = {method.name: stored.method_keys[method.name] for method in methods}
            yield replace(stored, info=replace(stored.info, methods=methods), method_keys=keys)


def _entry(scenario: Scenario, identity: int) -> StoredScenario:
    keys = {analysis.info.name: analysis.key for analysis in scenario.analyses}
    columns = scenario.generate(1, 1).columns
    names = sorted(columns.keys() - set(scenario.generator.design.carried))
    arrays = (values_of(columns[name]) for name in names)
    # Weighted by position, so that a shuffle shows too.
    sums = [float(np.nansum(np.abs(array * np.arange(1.0, len(array) + 1)))) for array in arrays]
    return StoredScenario(identity, scenario.key, sums, scenario.info, keys, len(keys))


def _joined(entry: StoredScenario, stored: StoredScenario, directory: Path) -> StoredScenario:
    new, old = (np.array(one.fingerprint, dtype=float) for one in (entry, stored))
    if new.shape != old.shape or not np.allclose(new, old, rtol=1e-9, atol=0):
        cause = f"numerics: this installation generates other data for scenario {entry.info.number}"
        _refuse(directory, [cause])
    others = {method.name: method for method in stored.info.methods}
    asked = [replace(m, truth=others.pop(m.name, m).truth) for m in entry.info.methods]
    info = replace(entry.info, methods=(*asked, *others.values()))
    return replace(entry, info=info, method_keys=stored.method_keys | entry.method_keys)


def _check_settings(
    earlier: Manifest,
    held: list[StoredScenario],
    plan: Plan,
    versions: dict[str, str],
    directory: Path,
) -> None:
    before = {
        "seed": earlier.seed,
        "numerics": earlier.numerics,
        "fitting": asdict(earlier.fitting),
    }
    after = {"seed": plan.seed, "numerics": NUMERICS, "fitting": asdict(plan.rule)}
    methods = (method.method for stored in held for method in stored.info.methods)
    if "lme4" in versions and any(method.startswith("lme4:") for method in methods):
        used = [one["lme4"] for one in earlier.versions if "lme4" in one]
        before["lme4's version"], after["lme4's version"] = used[-1], versions["lme4"]
    if found := differences(before, after):
        _refuse(directory, found)


def _match(held: list[StoredScenario], plan: Plan) -> dict[int, StoredScenario]:
    """By scenario number, the stored scenario with the same data and no method redefined."""
    free: dict[str, list[StoredScenario]] = {}
    for stored in held:
        free.setdefault(stored.key, []).append(stored)
    matches: dict[int, StoredScenario] = {}
    # Scenarios can share their data, and then the one that has kept its label has first claim.
    for needs_label in (True, False):
        for scenario in plan.scenarios:
            for stored in free.get(scenario.key, []):
                if (
                    scenario.info.number not in matches
                    and (not needs_label or _same_label(stored, scenario))
                    and not _redefined(stored, scenario)
                ):
                    matches[scenario.info.number] = stored
                    free[scenario.key].remove(stored)
                    break
    return matches


def _same_label(stored: StoredScenario, scenario: Scenario) -> bool:
    info = scenario.info
    return stored.info.name == info.name and _alike(stored.info.varied, info.varied)


def _same_cell(stored: StoredScenario, scenario: Scenario, axes: list[str]) -> bool:
    old, new = stored.info, scenario.info
    return old.name == new.name and all(_alike(old.varied.get(k), new.varied.get(k)) for k in axes)


def _alike(stored: object, current: object) -> bool:
    return stored == plain(current) or digest(stored) == digest(plain(current))


def _redefined(stored: StoredScenario, scenario: Scenario) -> list[str]:
    """The methods that have kept their names, but not their meanings or true values."""
    truths = {method.name: method.truth for method in stored.info.methods}
    return [
        name
        for analysis in scenario.analyses
        if (name := analysis.info.name) in truths
        and not (
            stored.method_keys[name] == analysis.key
            and _same_truth(truths[name], analysis.info.truth)
        )
    ]


def _same_truth(stored: tuple[float, ...], current: tuple[float, ...]) -> bool:
    return np.allclose(stored, current, _RELATIVE_ERROR, _ABSOLUTE_ERROR, equal_nan=True)


def _unclaimed(
    held: list[StoredScenario], matches: dict[int, StoredScenario]
) -> list[StoredScenario]:
    claimed = {stored.id for stored in matches.values()}
    return [stored for stored in held if stored.id not in claimed]


def _check_scenarios(
    earlier: Manifest,
    held: list[StoredScenario],
    matches: dict[int, StoredScenario],
    plan: Plan,
    directory: Path,
) -> None:
    """A scenario is changed, not added, if it takes a stored one's label or none is kept."""
    unclaimed = _unclaimed(held, matches)
    added = [scenario for scenario in plan.scenarios if scenario.info.number not in matches]
    # What an entry of [[scenarios]] sets by dotted keys is its content, though it shows as varied.
    grids = (keys.get("vary", {}) for keys in (earlier.study, plan.keys))
    axes = [key for grid in grids for key, _ in flattened(grid)]
    changed = [
        (old, new)
        for new in added
        for old in unclaimed
        if _same_label(old, new) or (new.info.name and _same_cell(old, new, axes))
    ]
    if not changed and not matches:
        changed = [(held[0], added[0])]
    if changed:
        stored, scenario = changed[0]
        methods = _redefined(stored, scenario) if stored.key == scenario.key else []
        _refuse(directory, study_differences(earlier, stored, plan, scenario, methods))


def _refuse(directory: Path, found: list[str]) -> NoReturn:
    listed = "".join(f"\n  {line}" for line in found[:_MOST_DIFFERENCES_LISTED])
    raise UnusableStoreError(
        f"{directory} holds results that this run must not be mixed with:{listed}\n"
        "Nothing was overwritten. Undo the change, or choose another folder."
    )
