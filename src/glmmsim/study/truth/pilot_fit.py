"""`[data] fit`: true values that the study leaves out come from a fit to its pilot data."""

import math
from typing import Any

from glmmsim.errors import GlmmsimError
from glmmsim.fitting.methods import FittingRule, Inference, Integration, Method
from glmmsim.model.families import Family
from glmmsim.model.parameters import Kind
from glmmsim.study.design.pilot import PilotReader
from glmmsim.study.design.pilot_usage import usage_of
from glmmsim.study.file.key_reader import Faults, KeyReader
from glmmsim.study.file.model_keys import ModelChoice, read_model
from glmmsim.study.truth.conversions import parameter_of

PILOT = "Pilot"
"""The heading of the scenario's description that says what came from the fit."""


def add_pilot_truth(study: KeyReader, model: ModelChoice, pilots: PilotReader) -> dict[str, str]:
    """Fill in `study`'s truth. Describe what was filled in, and how the file was read."""
    if "data" not in study:
        return {}
    from glmmsim.reading.frames import notes_of

    # These tables are read again, and their other faults are reported then.
    quiet = KeyReader(study.entries, "", Faults())
    data, stated = quiet.table("data"), quiet.table("truth")
    formula, family, _ = read_model(quiet.table("generator"), model)
    wanted, frame = data.entries.get("fit", False), None
    if data.text("file") or "frame" in data:
        with quiet.faults.at("data"):
            frame = pilots.frame(data, formula, usage_of(study.entries, formula))
    description = {"File": " ".join(notes)} if (notes := notes_of(frame)) else {}
    if not isinstance(wanted, bool | str):
        study.faults.add("data.fit", "Expected true, or the pilot's own formula in quotes.")
    elif wanted and formula and family and stated.is_table and frame is not None:
        text = formula.text if wanted is True else str(wanted)
        with study.faults.at("data.fit"):
            if (key := (id(frame), text, family)) not in pilots.fits:
                pilots.fits[key] = _fit(text, family, frame, advise=wanted is True)
            estimates, kinds, source = pilots.fits[key]
            given = set(map(parameter_of, stated))
            taken = {name: value for name, value in estimates.items() if name not in given}
            study.entries["truth"] = _usable(taken) | stated.entries
            if taken:
                description[PILOT] = _account(taken, kinds, source)
    return description


def _fit(
    formula: str, family: Family, frame: Any, advise: bool
) -> tuple[dict[str, float], dict[str, Kind], str]:
    from glmmsim.fitted.single import SingleFit
    from glmmsim.reading.observed import prepare_data

    try:
        observed = prepare_data(formula, frame, family)
    except GlmmsimError as error:
        advice = ' If the pilot lacks a term, give its own model, as in fit = "y ~ 1 + (1 | g)".'
        raise GlmmsimError(f"The pilot cannot be fitted. {error}{advice * advise}") from None
    fit = SingleFit(observed, Method(Integration.AUTO), Inference(), FittingRule())
    if not fit.has_estimates:
        raise GlmmsimError(f"The pilot's fit failed, so it gives no truth. {fit.cause}")
    model = fit.model
    found = zip(fit.estimates.items(), fit.solved.missing[0], strict=True)
    estimates = {name: math.inf if missing else value for (name, value), missing in found}
    source = f"a fit of {model.formula} to the pilot's {observed.rows:,} rows (by {fit.method})"
    if observed.dropped:
        source += f", after leaving out {observed.dropped:,} for a missing value"
    return estimates, model.kinds, source


def _usable(estimates: dict[str, float]) -> dict[str, float]:
    """Rounded, since random streams depend on the truth and the last digits on the machine."""
    for name, value in estimates.items():
        if math.isinf(value):
            raise GlmmsimError(
                f"The pilot has no finite estimate of {name!r}. State it in [truth]."
            )
    return {
        name: 0.0 if math.isnan(value) else float(f"{value:.4g}")
        for name, value in estimates.items()
    }


def _account(taken: dict[str, float], kinds: dict[str, Kind], source: str) -> str:
    text = (
        f"The values of {', '.join(taken)} are estimates from {source}, and are treated as known. "
        "Every group, copied or not, gets new random effects in each replicate."
    )
    if zero := [name for name, value in taken.items() if kinds[name] is Kind.SD and value == 0]:
        text += (
            f" The pilot puts {' and '.join(zero)} at 0, which small pilots often do by chance and "
            "which flatters power: state a plausible value in [truth]."
        )
    return text
