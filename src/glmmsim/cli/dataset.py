"""`glmmsim dataset`: the data that one replicate fitted."""

import sys
from pathlib import Path
from typing import Annotated

import typer


def dataset(
    study_file: Annotated[Path, typer.Argument(metavar="STUDY.toml", help="The study file.")],
    replicate: Annotated[int, typer.Option(help="The replicate, from 1.")] = 1,
    scenario: Annotated[int, typer.Option(help="The scenario, from 1.")] = 1,
) -> None:
    """Write the data that one replicate fitted, as CSV on standard output."""
    from glmmsim.api.study import Study
    from glmmsim.report.files import write_csv

    write_csv(Study.from_file(study_file).dataset(replicate, scenario), sys.stdout)
