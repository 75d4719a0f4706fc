"""`glmmsim dataset`: the data that one replicate fitted."""

import io
import sys
from typing import Annotated

import typer

from glmmsim.cli import options as given


def dataset(
    study_file: given.StudyFile,
    replicate: Annotated[int, typer.Option(help="The replicate, from 1.")] = 1,
    scenario: Annotated[int, typer.Option(help="The scenario, from 1.")] = 1,
) -> None:
    """Write the data that one replicate fitted, as UTF-8 CSV on standard output."""
    from glmmsim.api.study import Study
    from glmmsim.report.render.files import write_csv

    frame = Study.from_file(study_file).dataset(replicate, scenario)
    if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
        # Windows gives a redirected stream its own code page and line ends.
        sys.stdout.reconfigure(encoding="utf-8", newline="\n")
    write_csv(frame, sys.stdout)
