"""`glmmsim dataset`: the data that one replicate fitted."""

import sys
from typing import Annotated

import typer

from glmmsim.cli import options as given


def dataset(
    study_file: given.StudyFile,
    replicate: Annotated[int, typer.Option(help="The replicate, from 1.")] = 1,
    scenario: Annotated[int, typer.Option(help="The scenario, from 1.")] = 1,
) -> None:
    """Write the data that one replicate fitted, as CSV on standard output."""
    from glmmsim.api.study import Study
    from glmmsim.report.files import write_csv

    write_csv(Study.from_file(study_file).dataset(replicate, scenario), sys.stdout)
