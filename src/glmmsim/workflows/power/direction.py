"""The direction of the true effect, and the estimates that point against it."""

import numpy as np

from glmmsim.errors import GlmmsimError
from glmmsim.model.columns import repeated
from glmmsim.study.analyses.analysis import Analysis
from glmmsim.study.file.generator_keys import sample_of
from glmmsim.study.scenario import Scenario

# Relative to the whole effect, a smaller average is rounding error.
_CANCELLED = 1e-9


def true_effect(
    scenario: Scenario, analysis: Analysis, tested: tuple[str, ...], effect: dict[str, float]
) -> tuple[float, ...]:
    """The generator's `effect` as values of the tested coefficients. Zeros have no direction.

    The method's own true values decide where the generator cannot: for another response, or for an
    effect whose parts differ in sign.
    """
    coding, generating = analysis.coding, scenario.generator.outcome.coding
    if not any(effect.values()):
        return (0.0,) * len(tested)
    same_response = coding.formula.response.text == generating.formula.response.text
    if same_response and coding.fixed == generating.fixed and effect.keys() == set(tested):
        return tuple(effect[name] for name in tested)
    known = dict(zip(analysis.info.parameters, analysis.info.truth, strict=True))
    stated = np.array([known.get(name, np.nan) for name in tested])
    mixed = min(effect.values()) < 0 < max(effect.values())
    if not same_response and np.isnan(stated).any():
        raise GlmmsimError(
            f"Method {analysis.info.name!r} has another response than the generator, so the true "
            f'direction of its effect is not known. State it, as in truth = {{ "{tested[0]}" = '
            "... }, in [model] or the method's table, and do not leave it out of `assess`."
        )
    if not same_response or (mixed and np.isfinite(stated).all() and stated.any()):
        return tuple(stated.tolist())
    return _average(scenario, analysis, tested, effect)


def _average(
    scenario: Scenario, analysis: Analysis, tested: tuple[str, ...], effect: dict[str, float]
) -> tuple[float, ...]:
    """Regress each row's true effect on the tested columns and their margins.

    The model's other terms stay out: adjusting for them is what can reverse an estimate's sign.
    """
    coding, generating = analysis.coding, scenario.generator.outcome.coding
    sample = sample_of(scenario.generator)
    rows = sample.complete_rows
    added = sum(
        effect[regressor.name] * repeated(column, rows)
        for regressor, column in zip(generating.fixed, sample.complete_design.fixed, strict=True)
        if regressor.name in effect
    )
    within = [regressor.variables for regressor in coding.fixed if regressor.name in tested]
    columns = {
        regressor.name: repeated(column, rows)
        for regressor, column in zip(
            coding.fixed, coding.design(sample.complete).fixed, strict=True
        )
        if any(regressor.variables <= variables for variables in within)
    }
    constant = [np.ones(rows)] * bool(coding.model.thresholds)
    matrix = np.column_stack([*columns.values(), *constant])
    norms = np.linalg.norm(matrix, axis=0) + 1e-300
    scaled = np.linalg.lstsq(matrix / norms, added)[0]
    scaled[abs(scaled) < _CANCELLED * np.linalg.norm(added)] = 0
    averages = dict(zip(columns, (scaled / norms).tolist(), strict=False))
    return tuple(averages[name] for name in tested)
