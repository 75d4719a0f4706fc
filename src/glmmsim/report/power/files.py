"""A power run's folder: its page and its table."""

from pathlib import Path

import pandas as pd

from glmmsim.errors import GlmmsimError
from glmmsim.report.render.files import PAGE_FILE, check_replaceable, write_folder, writing_to
from glmmsim.running.store.files import WORK_FOLDER
from glmmsim.workflows.power.answer import PowerResult

_TABLE_FILE = "power.csv"
_MARK = ">For a protocol</h2>"


def check_folder(directory: Path) -> None:
    """A power run may replace only the files of an earlier one."""
    with writing_to(directory):
        check_replaceable(directory, [_TABLE_FILE], _MARK, "an earlier power run")
        # A run that was killed between its two files has left its work too.
        page, *others = (directory / name for name in (PAGE_FILE, _TABLE_FILE, WORK_FOLDER))
        if page.exists() and not any(path.exists() for path in others):
            raise GlmmsimError(f"{page} exists, and has no {_TABLE_FILE}. Choose another folder.")


def write_power(answer: PowerResult, table: pd.DataFrame, directory: Path) -> Path:
    from glmmsim.report.power.page import page_html

    check_folder(directory)
    return write_folder(directory, page_html(answer), {_TABLE_FILE: table}, {})
