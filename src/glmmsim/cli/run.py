"""`glmmsim run`: run a study, or resume it."""

from pathlib import Path
from typing import Annotated

import typer


def run(
    study_file: Annotated[Path, typer.Argument(metavar="STUDY.toml", help="The study file.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the results.")],
) -> None:
    """Run a study, or resume it, and print its summary."""
    from glmmsim.api.study import Study

    Study.from_file(study_file).run(out=out).print()
