"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from glmmsim.reading.options import MISSING, FileOptions

StudyFile = Annotated[Path, typer.Argument(metavar="STUDY.toml", help="The study file.")]
Replicates = Annotated[
    int | None, typer.Option(metavar="R", help="Replaces the study's number of replicates.")
]
Jobs = Annotated[
    int | None, typer.Option(metavar="N", help="Processes. A long run uses all cores.")
]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask scheduler's workers.")
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
DataFile = Annotated[
    Path, typer.Argument(metavar="DATA", help="A CSV, TSV, Excel, Parquet or Stata file.")
]
FormulaText = Annotated[
    str, typer.Argument(metavar="FORMULA", help="As in lme4: 'y ~ x + (1 | cluster)'.")
]
FamilyName = Annotated[
    str, typer.Option(help="binomial, poisson, negative_binomial, gaussian, gamma or ordinal.")
]
LinkName = Annotated[str | None, typer.Option(help="For binomial: logit, probit or cloglog.")]
MethodName = Annotated[str, typer.Option(help="auto, laplace, gh:K, agq:K, benchmark or reml.")]
InferenceName = Annotated[
    str | None, typer.Option(help="t, wald, lrt or profile. A mixed model's default is t.")
]
Confidence = Annotated[float, typer.Option(help="The level of the intervals.")]
Separator = Annotated[
    str | None, typer.Option(help="The character between cells, or 'tab'. Found if not given.")
]
Decimal = Annotated[
    str | None, typer.Option(help="The decimal mark, '.' or ','. Found if not given.")
]
HeaderRow = Annotated[
    int | None, typer.Option(help="The row of column names, from 1. Found if not given.")
]
Sheet = Annotated[str | None, typer.Option(help="The name of a workbook's sheet.")]
Encoding = Annotated[
    str | None, typer.Option(help="A text file's encoding if not UTF-8, such as cp1252.")
]
Missing = Annotated[
    list[str] | None,
    typer.Option(help="A cell that means missing, in place of NA and the like. Can be repeated."),
]
Order = Annotated[
    str | None, typer.Option(help="An ordinal outcome's values from low to high, with commas.")
]


def file_options(
    separator: str | None,
    decimal: str | None,
    header_row: int | None,
    sheet: str | None,
    encoding: str | None,
    missing: list[str] | None,
) -> FileOptions:
    return FileOptions(
        "\t" if separator in ("tab", "\\t") else separator,
        decimal,
        header_row,
        sheet,
        encoding or FileOptions.encoding,
        tuple(missing or MISSING),
    )
