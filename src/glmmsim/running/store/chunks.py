"""The Parquet files of a store: how they are named, written, checked and found.

A chunk is one file of `features`, or two of the same name in `fits` and `estimates`. The name ends
with each file's CRC-32, and each footer says which methods and replicates the chunk holds.
"""

import json
import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from glmmsim.errors import GlmmsimError
from glmmsim.records import ScenarioRecords
from glmmsim.running.spans import merged
from glmmsim.running.store.files import UnusableStoreError, write_whole
from glmmsim.running.store.tables import estimates_table, features_table, fits_table

# `fits` is renamed last, so `estimates` without it is an interrupted write, and no damage.
FIT_TABLES = ("estimates", "fits")
FEATURE_TABLES = ("features",)
_BUILDERS = {"estimates": estimates_table, "fits": fits_table, "features": features_table}
_NAME = re.compile(r"s[0-9]+-r[0-9]+((?:-[0-9a-f]{8})+)\.parquet")
_FOOTER_KEY = b"glmmsim"
_REPETITIVE = (
    *("scenario_id", "method", "parameter", "status", "integration"),
    *("nodes", "iterations", "seconds", "message", "truth", "df"),
)


@dataclass(frozen=True)
class Chunk:
    name: str
    scenario_id: int
    methods: tuple[str, ...]
    """Empty for a chunk of features."""
    replicates: list[range]


@dataclass(frozen=True)
class Contents:
    chunks: list[Chunk]
    damaged: list[Path]
    useless: list[Path]
    """Every file of a chunk that is not whole, damaged or not."""


def write_chunk(
    directory: Path,
    store: str,
    scenario_id: int,
    records: Sequence[ScenarioRecords],
    tables: tuple[str, ...],
) -> Chunk:
    """`records` have the same methods, and each a run of replicates."""
    records = sorted(records, key=lambda part: part.replicate[0])
    spans = merged(range(part.replicate[0], part.replicate[-1] + 1) for part in records)
    methods = tuple(one.info.name for one in records[0].methods) if tables == FIT_TABLES else ()
    footer = {
        "store": store,
        "scenario_id": scenario_id,
        "methods": methods,
        "replicates": [(span[0], span[-1]) for span in spans],
    }
    files = [
        _encode(_BUILDERS[table](scenario_id, records), json.dumps(footer)) for table in tables
    ]
    name = f"s{scenario_id:04}-r{spans[0].start:09}-{'-'.join(map(_checksum, files))}.parquet"
    paths = (f"{table}/{name}" for table in tables)
    write_whole(directory, dict(zip(paths, files, strict=True)))
    return Chunk(name, scenario_id, methods, spans)


def _encode(table: pa.Table, footer: str) -> bytes:
    sink = pa.BufferOutputStream()
    pq.write_table(
        table.replace_schema_metadata({_FOOTER_KEY: footer}),
        sink,
        # Estimates do not compress, and trying would double the time to write and read them.
        compression={"replicate": "snappy"},
        use_dictionary=[name for name in _REPETITIVE if name in table.column_names],
        write_statistics=["scenario_id", "replicate"],
    )
    return sink.getvalue()


def _checksum(content: bytes) -> str:
    return f"{zlib.crc32(content):08x}"


def read_table(directory: Path, table: str, chunk: Chunk, columns: list[str] | None) -> pa.Table:
    path = directory / table / chunk.name
    try:
        with pq.ParquetFile(path) as file:
            return file.read(columns, use_threads=False)
    except (OSError, pa.ArrowException) as error:
        raise GlmmsimError(f"{path} has been changed or removed since it was opened.") from error


def list_files(directory: Path) -> dict[str, set[str]]:
    """The chunk files' names by table, `fits` first so that a writer cannot make them look lost."""
    return {
        table: {p.name for p in (directory / table).glob("*.parquet") if _NAME.fullmatch(p.name)}
        for table in ("fits", "estimates", "features")
    }


def check_files(directory: Path, store: str, names: dict[str, set[str]]) -> Contents:
    """Read every byte of the listed files, and sort the whole chunks from the rest."""
    contents = Contents([], [], [])
    for tables in (FIT_TABLES, FEATURE_TABLES):
        for name in sorted(set().union(*(names[table] for table in tables))):
            paths = [directory / table / name for table in tables]
            checksums = name.removesuffix(".parquet").split("-")[2:]
            found = [_checked(path, checksums, store) for path in paths]
            if None not in found and found[0]:
                contents.chunks.append(found[0])
                continue
            contents.useless.extend(paths)
            if name in names[tables[-1]]:
                contents.damaged.extend(p for p, ok in zip(paths, found, strict=True) if not ok)
    return contents


def _checked(path: Path, checksums: list[str], store: str) -> Chunk | None:
    try:
        content = path.read_bytes()
    except FileNotFoundError:
        return None
    except OSError as error:  # It may be sound, so it must not be treated as damaged.
        raise GlmmsimError(f"Cannot read {path}: {error.strerror}.") from error
    if _checksum(content) not in checksums:
        return None
    footer = json.loads(pq.read_metadata(pa.BufferReader(content)).metadata[_FOOTER_KEY])
    if footer["store"] != store:
        raise UnusableStoreError(f"{path} belongs to another store. Move it out of this one.")
    spans = [range(first, last + 1) for first, last in footer["replicates"]]
    return Chunk(path.name, footer["scenario_id"], tuple(footer["methods"]), spans)
