"""`glmmsim report`: the summary, tables and page of a stored run."""

from pathlib import Path
from typing import Annotated

import typer


def report(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="The folder of a run.")],
) -> None:
    """Summarise a stored run again, finished or not, and rewrite its tables and page."""
    from glmmsim.api.results import load

    results = load(directory)
    results.print()
    results.write(directory)
