"""The manifest: what a store's chunks are results of."""

import json
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from glmmsim.errors import GlmmsimError
from glmmsim.fitting.methods import FittingRule, Inference
from glmmsim.model.parameters import Kind
from glmmsim.records import MethodInfo, ScenarioInfo, StudyInfo
from glmmsim.running.store.files import (
    MANIFEST,
    SCENARIOS,
    UnusableStoreError,
    when_free,
    write_whole,
)

FORMAT = 1


@dataclass(frozen=True)
class StoredScenario:
    id: int
    """What the chunks call it. Unlike its number, this stays when a study is reordered."""
    key: str
    fingerprint: list[float]
    """Sums over replicate 1's data, to notice if new libraries draw other random numbers."""
    info: ScenarioInfo
    """With every method that was ever asked for, those of the latest study first."""
    method_keys: dict[str, str]
    asked: int
    """How many of those methods the latest study has. 0 if it has dropped this scenario."""


@dataclass(frozen=True)
class Manifest:
    store: str
    """A random name that each of its chunks repeats."""
    numerics: int
    title: str
    seed: int
    replicates: int
    fitting: FittingRule
    study_file: str | None
    study: dict[str, Any]
    versions: list[dict[str, str]]
    """Each set of library versions that has written to the store."""
    scenarios: tuple[StoredScenario, ...]
    """Those of the latest study first, in its order."""

    def study_info(self, scenarios: tuple[ScenarioInfo, ...], replicates: int) -> StudyInfo:
        used: dict[str, dict[str, None]] = {}
        for versions in self.versions:
            for library, version in versions.items():
                used.setdefault(library, {})[version] = None
        joined = {library: " and ".join(versions) for library, versions in used.items()}
        return StudyInfo(
            self.title, self.seed, replicates, self.fitting, scenarios, joined, self.study_file
        )


def plain(value: Any) -> Any:
    """As strict JSON holds it: lists for tuples, and text for numbers that are not finite."""
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def write_manifest(directory: Path, manifest: Manifest) -> None:
    listing = [
        {"scenario_id": one.id, "scenario": one.info.number, "name": one.info.name}
        | one.info.varied
        for one in manifest.scenarios
    ]
    documents = {MANIFEST: {"format": FORMAT, **asdict(manifest)}, SCENARIOS: listing}
    encoded = {name: json.dumps(plain(data), indent=1).encode() for name, data in documents.items()}
    # On Windows, a program that has a file open would hold up a run that only resumes.
    changed = {name: data for name, data in encoded.items() if not _holds(directory / name, data)}
    write_whole(directory, changed, durable=True)


def _holds(path: Path, content: bytes) -> bool:
    try:
        return path.read_bytes() == content
    except OSError:
        return False


def read_manifest(directory: Path) -> Manifest:
    path = directory / MANIFEST
    try:
        document = json.loads(when_free(path.read_bytes))
        number = int(document.pop("format"))
        if number == FORMAT:
            return _manifest(document)
    except (FileNotFoundError, NotADirectoryError) as error:
        cause = f"it has no {MANIFEST}" if directory.is_dir() else "there is no such folder"
        raise GlmmsimError(f"{directory} holds no stored run: {cause}.") from error
    except OSError as error:
        raise GlmmsimError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UnusableStoreError(
            f"{path} is damaged ({error}). Restore it from a copy, or choose another folder."
        ) from error
    raise GlmmsimError(
        f"{directory} is in store format {number}, and this glmmsim reads format {FORMAT}. "
        "Upgrade glmmsim to open a newer store."
    )


def _manifest(document: dict[str, Any]) -> Manifest:
    document["fitting"] = FittingRule(**document["fitting"])
    document["scenarios"] = tuple(map(_scenario, document["scenarios"]))
    return Manifest(**document)


def _scenario(entry: dict[str, Any]) -> StoredScenario:
    entry["info"]["methods"] = tuple(map(_method, entry["info"]["methods"]))
    entry["info"] = ScenarioInfo(**entry["info"])
    return StoredScenario(**entry)


def _method(entry: dict[str, Any]) -> MethodInfo:
    df = entry["inference"].pop("df")
    entry["inference"] = Inference(**entry["inference"], df=df and float(df))
    entry["parameters"] = tuple(entry["parameters"])
    entry["identities"] = tuple(entry.get("identities", ()))
    entry["kinds"] = tuple(map(Kind, entry["kinds"]))
    entry["truth"] = tuple(map(float, entry["truth"]))
    return MethodInfo(**entry)
