"""Claim a folder, and put files into it whole or not at all."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from time import monotonic, sleep
from typing import TypeVar

from glmmsim.errors import GlmmsimError

MANIFEST = "glmmsim.json"
_LOCK = ".glmmsim-lock"
_PARTIAL = ".glmmsim-partial-"
_LEFT_BY_FILE_BROWSERS = (".DS_Store", "Thumbs.db", "desktop.ini")
_SECONDS_TO_WAIT_FOR_A_FILE = 10 if os.name == "nt" else 0

Result = TypeVar("Result")


@contextmanager
def claimed(directory: Path) -> Iterator[None]:
    """Be the only writer of a store or an empty folder. The system frees a dead process's claim."""
    from filelock import FileLock, Timeout

    lock = FileLock(directory / _LOCK)
    try:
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
def resumable(directory: Path) -> Iterator[None]:
    """An interruption of this block says how to go on."""
    try:
        yield
    except KeyboardInterrupt as stop:
        if not hasattr(stop, "__notes__"):
            stop.add_note(
                f"What was done is saved in {directory}. Run the same command again to resume."
            )
        raise


def _refuse_foreign_files(directory: Path) -> None:
    names = sorted(path.name for path in directory.iterdir()) if directory.exists() else []
    foreign = [name for name in names if not name.startswith((_LOCK, _PARTIAL))]
    foreign = [name for name in foreign if name not in _LEFT_BY_FILE_BROWSERS]
    if foreign and MANIFEST not in names:
        raise GlmmsimError(
            f"{directory} holds other files, such as {foreign[0]!r}, and no {MANIFEST}. "
            "Choose a new or empty folder."
        )


def write_whole(directory: Path, contents: Mapping[str, bytes], durable: bool = False) -> None:
    """Write every file under a hidden name, and then rename each in turn.

    A `durable` file survives a power cut. Chunks need not: their checksums would show the harm.
    """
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
    except OSError as error:
        for path in hidden.values():
            with suppress(OSError):
                path.unlink()
        raise cannot_write(directory, error) from error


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
