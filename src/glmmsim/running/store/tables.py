"""Records as the tidy Arrow tables that a store holds, and back."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from glmmsim.arrays import Floats, Ints
from glmmsim.fitting.fits import Fits, Status
from glmmsim.fitting.methods import Integration
from glmmsim.records import PARAMETER_FIELDS, MethodInfo, MethodRecords, ScenarioRecords
from glmmsim.running.collecting import FIT_FIELDS

_CODED: dict[str, type[Status] | type[Integration]] = {"status": Status, "integration": Integration}
FIT_COLUMNS_READ = ["replicate", *FIT_FIELDS, "seconds", "message"]
ESTIMATE_COLUMNS_READ = list(PARAMETER_FIELDS)


def _labelled(codes: Ints, labels: Sequence[str]) -> pa.Array:
    return pa.DictionaryArray.from_arrays(codes.astype(np.int32), pa.array(labels, pa.string()))


def _joined(parts: Sequence[np.ndarray]) -> pa.Array:
    """NaN becomes a missing value, which SQL's and R's summaries know how to leave out."""
    return pa.array(np.concatenate(parts, axis=None), from_pandas=True)


def _by_method(chunks: Sequence[ScenarioRecords]) -> list[MethodRecords]:
    return [chunk.methods[index] for index in range(len(chunks[0].methods)) for chunk in chunks]


def _identity(
    scenario_id: int, parts: Sequence[MethodRecords], repeats: Sequence[int]
) -> dict[str, pa.Array]:
    names = list(dict.fromkeys(part.info.name for part in parts))
    numbers = [np.repeat(part.replicate, n) for part, n in zip(parts, repeats, strict=True)]
    codes = np.repeat([names.index(part.info.name) for part in parts], [len(n) for n in numbers])
    return {
        "scenario_id": pa.array(np.full(len(codes), scenario_id, dtype=np.int32)),
        "replicate": _joined(numbers),
        "method": _labelled(codes, names),
    }


def fits_table(scenario_id: int, chunks: Sequence[ScenarioRecords]) -> pa.Table:
    """One row a fit, method after method."""
    parts = _by_method(chunks)
    columns = _identity(scenario_id, parts, [1] * len(parts))
    for name in FIT_FIELDS:
        values = [getattr(part.fits, name) for part in parts]
        if name in _CODED:
            labels = list(map(str, _CODED[name]))
            columns[name] = _labelled(np.concatenate(values), labels)
        else:
            columns[name] = _joined(values)
        if name == "status":
            columns["converged"] = _joined([part.fits.converged for part in parts])
    columns["seconds"] = _joined([np.full(len(p.fits), p.seconds / len(p.fits)) for p in parts])
    columns["message"] = pa.chunked_array([_messages(part) for part in parts], pa.string())
    return pa.table(columns)


def _messages(part: MethodRecords) -> pa.Array:
    if not part.messages:
        return pa.nulls(len(part.replicate), pa.string())
    return pa.array([part.messages.get(number) for number in part.replicate.tolist()], pa.string())


def estimates_table(scenario_id: int, chunks: Sequence[ScenarioRecords]) -> pa.Table:
    """One row for each parameter of each row of the fits' table, in that order."""
    parts = _by_method(chunks)
    columns = _identity(scenario_id, parts, [len(part.info.parameters) for part in parts])
    names = list(dict.fromkeys(name for part in parts for name in part.info.parameters))
    codes = [np.tile([names.index(name) for name in p.info.parameters], len(p.fits)) for p in parts]
    columns["parameter"] = _labelled(np.concatenate(codes), names)
    columns["truth"] = _joined([np.tile(np.array(p.info.truth, float), len(p.fits)) for p in parts])
    for name in PARAMETER_FIELDS:
        columns[name] = _joined([getattr(part.fits, name) for part in parts])
    return pa.table(columns)


def features_table(scenario_id: int, chunks: Sequence[ScenarioRecords]) -> pa.Table:
    """One row a replicate."""
    replicate = _joined([chunk.replicate for chunk in chunks])
    features = {name: _joined([c.features[name] for c in chunks]) for name in chunks[0].features}
    identity = {"scenario_id": np.full(len(replicate), scenario_id, dtype=np.int32)}
    return pa.table({**identity, "replicate": replicate, **features})


def read_features(table: pa.Table) -> tuple[Ints, Mapping[str, Floats]]:
    features = {name: table[name].to_numpy() for name in table.column_names[2:]}
    return table["replicate"].to_numpy(), features


def read_fits(
    fits: pa.Table, estimates: pa.Table, methods: Sequence[MethodInfo], count: int
) -> Iterator[MethodRecords]:
    """The first `count` fits of each method."""
    if "points" not in fits.column_names:  # Stores from 0.1.0 sampled nothing.
        fits = fits.append_column("points", [np.zeros(len(fits), dtype=np.int64)])
    held = len(fits) // len(methods)
    first_estimate = 0
    for index, info in enumerate(methods):
        own = fits.slice(index * held, count)
        arrays: dict[str, Any] = {
            name: _codes(own[name], _CODED[name]) if name in _CODED else own[name].to_numpy()
            for name in FIT_FIELDS
        }
        own_estimates = estimates.slice(first_estimate, count * len(info.parameters))
        first_estimate += held * len(info.parameters)
        for name in PARAMETER_FIELDS:
            arrays[name] = own_estimates[name].to_numpy().reshape(count, -1)
        replicate = own["replicate"].to_numpy()
        messages = {}
        if own["message"].null_count < count:
            pairs = zip(replicate.tolist(), own["message"].to_pylist(), strict=True)
            messages = {number: message for number, message in pairs if message is not None}
        seconds = float(own["seconds"].to_numpy().sum())
        yield MethodRecords(info, replicate, Fits(**arrays), seconds, messages)


def _codes(column: pa.ChunkedArray, members: type[Status] | type[Integration]) -> Ints:
    labelled = column.combine_chunks()
    values = np.array(
        [members[label.upper().replace(":", "_")] for label in labelled.dictionary.to_pylist()]
    )
    return values[labelled.indices.to_numpy()]
