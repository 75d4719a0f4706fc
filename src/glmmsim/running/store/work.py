"""The saved work of a command that runs many plans, as `power` and `check` do.

Each plan has an ordinary store, named by a digest of all that decides its fits. A command that is
run again makes the same plans in turn, and so finds them. Another question never does.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from glmmsim.errors import GlmmsimError
from glmmsim.running.store.files import (
    WORK_FOLDER,
    UnusableStoreError,
    cannot_write,
    claimed,
    remove_store,
    resumable,
)
from glmmsim.running.versions import NUMERICS
from glmmsim.study.file.key_reader import digest
from glmmsim.study.plan import Plan

if TYPE_CHECKING:
    from glmmsim.running.store.writing import StoreKeeper

_DIGITS = 16
_STORE_NAME = re.compile(f"[0-9a-f]{{{_DIGITS}}}")


class WorkFolder:
    def __init__(self, out: Path) -> None:
        self._out, self.directory = out, out / WORK_FOLDER
        self._used: set[str] = set()
        self._has_resumed = False

    @contextmanager
    def store(
        self, plan: Plan, versions: dict[str, str], note: Callable[[str], None]
    ) -> Iterator["StoreKeeper"]:
        from glmmsim.running.store.writing import open_store

        directory = self.directory / _name_of(plan)
        with ExitStack() as stack:
            try:
                keeper = stack.enter_context(open_store(directory, plan, versions, note))
            except UnusableStoreError:
                # Its manifest is damaged, or a library has changed.
                note(f"The fits in {directory} cannot be used, and will be computed again.")
                self._remove(directory)
                keeper = stack.enter_context(open_store(directory, plan, versions, note))
            if not self._has_resumed and directory.name not in self._used and keeper.resuming():
                self._has_resumed = True
                note(f"Resuming: the fits that {self._out} already holds are not computed again.")
            self._used.add(directory.name)
            yield keeper

    def remove_unused(self) -> None:
        for path in self.directory.iterdir():
            is_store = _STORE_NAME.fullmatch(path.name) and path.is_dir() and not path.is_symlink()
            if is_store and path.name not in self._used:
                # One that stays does no harm, and must not cost the user an answer.
                with suppress(GlmmsimError):
                    self._remove(path)

    def _remove(self, directory: Path) -> None:
        from glmmsim.running.store.chunks import list_files

        try:
            remove_store(directory, list_files(directory))
        except OSError as error:
            raise cannot_write(directory, error) from error


@contextmanager
def saving_in(out: Path | None) -> Iterator[WorkFolder | None]:
    """Earlier questions' work goes only once this block has finished, lest a slip cost hours."""
    with resumable(out):
        if out is None:
            yield None
            return
        work = WorkFolder(out)
        with claimed(work.directory, as_store=False):
            yield work
            work.remove_unused()


def _name_of(plan: Plan) -> str:
    """The number of replicates is left out, so that more of them extend the same store."""
    fits = sorted(
        (scenario.key, analysis.info.name, analysis.key)
        for scenario in plan.scenarios
        for analysis in scenario.analyses
    )
    return digest([NUMERICS, plan.seed, asdict(plan.rule), fits])[:_DIGITS]
