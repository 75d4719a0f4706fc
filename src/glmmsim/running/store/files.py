"""Claim a folder, and put files into it whole or not at all."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from time import monotonic, sleep
from typing import TypeVar

from glmmsim.errors import GlmmsimError

MANIFEST, SCENARIOS = "glmmsim.json", "scenarios.json"
WORK_FOLDER = "glmmsim-work"
_LOCK = ".glmmsim-lock"
_PARTIAL = ".glmmsim-partial-"
_LEFT_BY_BROWSERS = (".DS_Store", "Thumbs.db", "desktop.ini")
_SECONDS_TO_WAIT_FOR_A_FILE = 10 if os.name == "nt" else 0

Result = TypeVar("Result")


class UnusableStoreError(GlmmsimError):
    """What a store holds cannot serve this run."""


@contextmanager
def claimed(directory: Path, as_store: bool = True) -> Iterator[None]:
    """Be the only writer of a folder. The system frees a dead process's claim."""
    from filelock import FileLock, Timeout

    lock = FileLock(directory / _LOCK)
    try:
        if as_store:
            _refuse_foreign_files(directory)
        directory.mkdir(parents=True, exist_ok=True)
        lock.acquire(blocking=False)
    except Timeout as error:
        raise GlmmsimError(
            f"Another run is writing to {directory}. Wait for it, or choose another folder."
        ) from error
    except OSError as error:
        raise GlmmsimError(f"Cannot use {directory} for results: {error.strerror}.") from error
    try:
        yield
    finally:
        lock.release()


@contextmanager
def resumable(directory: Path | None) -> Iterator[None]:
    """An interruption of this block says how to go on."""
    try:
        yield
    except KeyboardInterrupt as stop:
        if not hasattr(stop, "__notes__"):
            stop.add_note(
                f"What was simulated is saved in {directory}. Run the same command again to resume."
                if directory
                else "Nothing was saved. --out DIR (out= in Python) would have kept the work."
            )
        raise


def _contents(directory: Path) -> list[str]:
    """The names in a folder, but for those that say nothing of whose it is."""
    names = sorted(path.name for path in directory.iterdir()) if directory.exists() else []
    return [name for name in names if not name.startswith((_LOCK, _PARTIAL, *_LEFT_BY_BROWSERS))]


def _refuse_foreign_files(directory: Path) -> None:
    if (names := _contents(directory)) and MANIFEST not in names:
        raise GlmmsimError(
            f"{directory} holds other files, such as {names[0]!r}, and no {MANIFEST}. "
            "Choose a new or empty folder."
        )


def remove_store(directory: Path, chunks: Mapping[str, set[str]]) -> None:
    """Only its own files go. Beside any others the manifest stays, so that it is still a store."""
    for table, names in chunks.items():
        for name in names:
            (directory / table / name).unlink()
        with suppress(OSError):
            (directory / table).rmdir()
    (directory / SCENARIOS).unlink(missing_ok=True)
    if set(_contents(directory)) <= {MANIFEST}:
        for path in (directory / MANIFEST, directory / _LOCK, *directory.glob(f"{_PARTIAL}*")):
            path.unlink(missing_ok=True)
        with suppress(OSError):
            directory.rmdir()


def write_whole(directory: Path, contents: Mapping[str, bytes], durable: bool = False) -> None:
    """A `durable` file survives a power cut. Chunks need not: their checksums would show it."""
    try:
        replace_files(directory, contents, durable)
    except OSError as error:
        raise cannot_write(directory, error) from error


def replace_files(directory: Path, contents: Mapping[str, bytes], durable: bool = False) -> None:
    """Write every file under a hidden name, and then rename each in turn."""
    hidden = {name: directory / f"{_PARTIAL}{index}" for index, name in enumerate(contents)}
    try:
        for name, content in contents.items():
            with hidden[name].open("wb") as file:
                file.write(content)
                if durable:
                    file.flush()
                    os.fsync(file.fileno())
        for name, path in hidden.items():
            (directory / name).parent.mkdir(exist_ok=True)
            when_free(partial(path.replace, directory / name))
    except BaseException:
        for path in hidden.values():
            with suppress(OSError):
                path.unlink()
        raise


def when_free(use: Callable[[], Result]) -> Result:
    """Windows lets no one replace a file that is being read, or read one that is being replaced."""
    deadline = monotonic() + _SECONDS_TO_WAIT_FOR_A_FILE
    while monotonic() < deadline:
        with suppress(PermissionError):
            return use()
        sleep(0.05)
    return use()


def cannot_write(directory: Path, error: OSError) -> GlmmsimError:
    cause = error.strerror
    if isinstance(error, PermissionError) and error.filename2:
        cause = f"{Path(error.filename2).name} is open in another program, or is read-only"
    return GlmmsimError(
        f"Cannot write to {directory}: {cause}. The replicates stored so far are safe. "
        "Put that right, and the same command will go on from them."
    )
