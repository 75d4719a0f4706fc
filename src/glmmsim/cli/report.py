"""`glmmsim report`: the summary, tables and page of a stored run."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from glmmsim.notices import tell


class Format(StrEnum):
    SUMMARY = "summary"
    MARKDOWN = "markdown"
    LATEX = "latex"


def report(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="The folder of a run.")],
    shown: Annotated[
        Format, typer.Option("--format", help="Print the summary, or the tables for a document.")
    ] = Format.SUMMARY,
) -> None:
    """Summarise a stored run again, finished or not."""
    from glmmsim.api.results import Results
    from glmmsim.running.store.reading import load_store

    results = Results(load_store(directory, tell))
    if not results.complete:
        tell("This run is not finished. Run its command again to resume.")
    if shown is Format.SUMMARY:
        results.print()
    else:
        print(results.to_markdown() if shown is Format.MARKDOWN else results.to_latex())
    tell(f"The report is {results.write(directory)}")
