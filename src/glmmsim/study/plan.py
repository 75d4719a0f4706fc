"""A study, validated and resolved into scenarios that are ready to run."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from glmmsim.fitting.methods import FittingRule
from glmmsim.study.scenario import Scenario


@dataclass(frozen=True)
class Plan:
    title: str
    seed: int
    replicates: int
    rule: FittingRule
    scenarios: tuple[Scenario, ...]
    keys: dict[str, Any]
    """The study as plain data, which JSON can hold."""
    study_file: str | None = None


def plan_from_file(path: str | Path) -> Plan:
    raise NotImplementedError


def plan_from_keys(keys: Mapping[str, Any], base: Path | None = None) -> Plan:
    raise NotImplementedError
