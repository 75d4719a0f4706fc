"""Files whose columns have types: Parquet, Feather, Stata, SPSS, SAS and R."""

import json
import warnings
from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from glmmsim.errors import GlmmsimError, suggestion
from glmmsim.reading.options import FileOptions
from glmmsim.reading.typed_columns import Stored
from glmmsim.reading.wanted import Wanted

Columns: TypeAlias = dict[str, Stored]

READSTAT = {
    ".dta": "read_dta",
    ".sav": "read_sav",
    ".zsav": "read_sav",
    ".por": "read_por",
    ".sas7bdat": "read_sas7bdat",
    ".xpt": "read_xport",
}


def read_parquet(path: Path, options: FileOptions, wanted: Wanted, notes: list[str]) -> Columns:
    from pyarrow.parquet import ParquetFile

    with ParquetFile(path) as file:
        header = file.schema_arrow.names
        names = {name: header[at] for name, at in wanted.positions(header).items()}
        table = file.read(list(names.values()))
    return _arrow_columns(table, names, wanted)


def read_feather(path: Path, options: FileOptions, wanted: Wanted, notes: list[str]) -> Columns:
    from pyarrow.feather import read_table

    table = read_table(path, memory_map=False)
    header = table.column_names
    names = {name: header[at] for name, at in wanted.positions(header).items()}
    return _arrow_columns(table, names, wanted)


def _arrow_columns(table: pa.Table, names: dict[str, str], wanted: Wanted) -> Columns:
    # Parquet gives categories of numbers back as plain numbers, but pandas notes what they were.
    written = json.loads((table.schema.metadata or {}).get(b"pandas", "{}")).get("columns", ())
    categorical = {one["name"] for one in written if one.get("pandas_type") == "categorical"}
    columns = {}
    for name, own_name in names.items():
        at = table.column_names.index(own_name)
        cells, metadata = table[at], table.field(at).metadata or {}
        # Nullable integers, so that a gap does not turn long ids into floats.
        values = cells.to_pandas(integer_object_nulls=True)
        if any(key.startswith(b"_PL_CATEGORICAL") for key in metadata):
            # Unlike its Enum, a polars Categorical declares no order.
            values = values.cat.reorder_categories(sorted(values.cat.categories))
        is_single = cells.type == pa.float32() and name in wanted.labels
        columns[name] = Stored(values, is_single=is_single, is_categorical=own_name in categorical)
    return columns


def read_statistical(path: Path, options: FileOptions, wanted: Wanted, notes: list[str]) -> Columns:
    """Stata, SPSS or SAS. The values that the file itself declares missing are missing."""
    import pyreadstat

    read = getattr(pyreadstat, READSTAT[path.suffix.lower()])
    given = {"encoding": options.encoding} if options.encoding else {}
    header = read(str(path), metadataonly=True, **given)[1].column_names
    names = {name: header[at] for name, at in wanted.positions(header).items()}
    table, about = read(str(path), usecols=list(names.values()), **given)
    columns = {}
    for name, own_name in names.items():
        values, kind = table[own_name], about.readstat_variable_types[own_name]
        if kind.startswith("int") and values.dtype == object and _are_numbers(values):
            values = values.astype(float)
        labels = about.variable_value_labels.get(own_name, {})
        columns[name] = Stored(values, labels, is_single=kind == "float")
    return columns


def _are_numbers(values: pd.Series) -> bool:
    return pd.api.types.infer_dtype(values) in ("integer", "empty", "integer-na")


def read_r(path: Path, options: FileOptions, wanted: Wanted, notes: list[str]) -> Columns:
    """The named data frame, or else the first with the most wanted columns. No R code is run."""
    with warnings.catch_warnings(action="ignore"):
        frames = _r_frames(path, options.encoding)
        if not frames:
            raise GlmmsimError("It holds no data frame.")
        if options.sheet is not None and options.sheet not in frames:
            hint = suggestion(options.sheet, frames)
            raise GlmmsimError(f"It has no data frame {options.sheet!r}. {hint}")
        chosen = options.sheet or max(frames, key=lambda name: wanted.count_in(frames[name].header))
        if len(frames) > 1 and options.sheet is None:
            option = options.interface.spell("sheet")
            notes.append(f"Read the data frame {chosen!r}. Choose another with {option}.")
        header, vectors = frames[chosen]
        columns = {}
        for name, at in wanted.positions(header).items():
            with nullcontext() if name in wanted.names else suppress(Exception):
                if (column := _r_column(vectors[at]())) is None:
                    raise GlmmsimError(f"Column {name!r} must hold one value for each row.")
                columns[name] = column
    return columns


class _RFrame(NamedTuple):
    header: list[str]
    vectors: list[Callable[[], Any]]
    """Converted only when asked for: rdata fails on some functions, fits and classes."""


def _r_frames(path: Path, encoding: str | None) -> dict[str, _RFrame]:
    from rdata import conversion, parser

    classes: dict[str | bytes, Callable[[Any, Mapping[str, Any]], Any]] = {
        **conversion.DEFAULT_CLASS_MAP,
        "factor": _r_factor,
        "ordered": partial(_r_factor, ordered=True),
        "Date": lambda days, _: _r_times(days, "D"),
        "POSIXct": lambda seconds, _: _r_times(seconds, "s"),
        "integer64": _r_long_integers,
        "haven_labelled": _r_labelled,
    }
    try:
        parsed = parser.parse_file(path)
    except (ValueError, NotImplementedError) as error:
        raise GlmmsimError(
            "It is damaged, or holds an object that only R can read, such as a fitted model. "
            "Save the data frame alone, with saveRDS()."
        ) from error

    def converted(part: Any) -> Any:
        return conversion.convert(replace(parsed, object=part), classes, default_encoding=encoding)

    def entries(link: Any) -> dict[str, Any]:
        """Of a linked list, as a workspace and an object's attributes are."""
        found = {}
        while link is not None and link.info.type is parser.RObjectType.LIST:
            name = str(converted(link.tag))
            found[name], link = link.value
        return found

    frames = {}
    for name, value in (entries(parsed.object) or {path.stem: parsed.object}).items():
        about = entries(value.attributes)
        if {"class", "names"} <= about.keys() and "data.frame" in converted(about["class"]):
            header = [str(cell or "") for cell in converted(about["names"])]
            frames[name] = _RFrame(header, [partial(converted, part) for part in value.value])
    return frames


def _r_factor(codes: Any, attributes: Mapping[str, Any], ordered: bool = False) -> Stored:
    """addNA() makes NA a level of its own, which R prints as <NA>."""
    levels = ["<NA>" if level is None else level for level in attributes["levels"].tolist()]
    return Stored(pd.Series(pd.Categorical.from_codes(np.ma.filled(codes, 0) - 1, levels, ordered)))


def _r_column(vector: Any) -> Stored | None:
    """None for a list, or a matrix of several columns. scale() makes one of a single column."""
    if isinstance(vector, Stored):
        return vector
    if not hasattr(vector, "shape") or vector.size != len(vector):
        return None
    return Stored(pd.Series(np.asanyarray(vector).ravel()))


def _r_times(counts: Any, unit: str) -> Stored:
    return Stored(pd.to_datetime(pd.Series(np.asanyarray(counts), dtype=float), unit=unit))


def _r_long_integers(doubles: Any, _: Mapping[str, Any]) -> Stored:
    """bit64 keeps them in the bits of doubles, with the least for NA."""
    whole = np.ascontiguousarray(doubles).view(np.int64)
    return Stored(pd.Series(pd.arrays.IntegerArray(whole, whole == np.iinfo(np.int64).min)))


def _r_labelled(vector: Any, attributes: Mapping[str, Any]) -> Stored:
    values = pd.Series(np.asanyarray(vector))
    values = values.mask(values.isin(np.asarray(attributes.get("na_values", []))))
    if "na_range" in attributes:
        values = values.mask(values.between(*attributes["na_range"]))
    labels = attributes.get("labels")
    if labels is None or not hasattr(labels, "coords"):
        return Stored(values)
    names = labels.coords[labels.dims[0]].values.tolist()
    return Stored(values, dict(zip(labels.values.tolist(), names, strict=True)))
