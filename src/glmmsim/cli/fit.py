"""`glmmsim fit`: one model on a user's own file."""

import json
import math
import sys
from typing import TYPE_CHECKING, Annotated, Any

import typer

from glmmsim.cli import data_options as given

if TYPE_CHECKING:
    from glmmsim.api.fit import Fit

NO_CONVERGED_FIT = 1


def fit(
    data: given.DataFile,
    formula: given.FormulaText,
    family: given.FamilyName,
    link: given.LinkName = None,
    method: given.MethodName = "auto",
    inference: given.InferenceName = "wald",
    confidence: given.Confidence = 0.95,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    separator: given.Separator = None,
    decimal: given.Decimal = None,
    header_row: given.HeaderRow = None,
    sheet: given.Sheet = None,
    encoding: given.Encoding = None,
    missing: given.Missing = None,
    order: given.Order = None,
) -> None:
    """Fit a model to a data file. The exit status is 1 if the fit fails."""
    table = given.read_data(
        data, formula, separator=separator, decimal=decimal, header_row=header_row, sheet=sheet,
        encoding=encoding, missing=missing, order=order,
    )  # fmt: skip

    from glmmsim.api.fit import fit as fit_model

    result = fit_model(
        formula, table, family, link, method, inference=inference, confidence=confidence
    )
    text = json.dumps(_as_data(result), indent=2, allow_nan=False) if as_json else result.summary()
    # A label that the terminal's encoding lacks must not cost the user their fit.
    charset = sys.stdout.encoding or "utf-8"
    print(text.encode(charset, "backslashreplace").decode(charset))
    if not result.converged:
        raise typer.Exit(NO_CONVERGED_FIT)


def _as_data(result: "Fit") -> dict[str, Any]:
    observed, fits = result.observed, result.fits
    model = observed.coding.model
    columns = {
        "params": fits.estimate,
        "bse": fits.se,
        "lower": fits.lower,
        "upper": fits.upper,
        "df": fits.df,
        "pvalues": fits.p_value,
    }
    groups = (term.group for term in model.terms)
    return {
        "status": str(result.status),
        "converged": bool(result.converged),
        "boundary": bool(result.boundary),
        "cause": result.cause or None,
        "formula": model.formula,
        "family": model.family.name,
        "link": model.family.link,
        "method": str(result.method),
        "inference": result.inference.kind,
        "confidence": result.inference.confidence,
        "event": observed.event,
        "rows": observed.rows,
        "rows_dropped": observed.dropped,
        "clusters": dict(zip(groups, observed.cluster_counts, strict=True)),
        "notes": list(observed.notes),
        "llf": _finite(result.llf),
    } | {
        key: dict(zip(model.parameters, map(_finite, values[0]), strict=True))
        for key, values in columns.items()
    }


def _finite(value: float) -> float | None:
    """JSON has neither NaN nor infinity."""
    return float(value) if math.isfinite(value) else None
