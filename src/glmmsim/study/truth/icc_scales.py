"""Outside Gaussian models an ICC has two scales. What a stated one would mean on each."""

from collections.abc import Callable

from glmmsim.errors import GlmmsimError
from glmmsim.model.families import Support
from glmmsim.model.parameters import Model
from glmmsim.study.truth.conversions import Converter
from glmmsim.study.truth.population import Population, Unavailable

_SCALES = {
    "icc_observed": "the correlation of two outcomes, as in design effects and most trial reports",
    "icc_latent": "a share of the variance on the scale of the link",
}


def choice_of_scale(
    keys: list[str], model: Model, stated: dict[str, float] | None, effects: str, zeros: float
) -> str:
    """The refusal of these `icc(g)` keys. Without all the `stated` values it has no figures."""
    groups = {key: key.removeprefix("icc(")[:-1] for key in keys}
    family = model.family.name.replace("_", " ")
    lines = [f"Say which scale this ICC is on: in the {family} family the two can differ greatly."]
    for unit, meaning in _SCALES.items():
        renamed = {key: f"{unit}({group})" for key, group in groups.items()}
        written = " and ".join(
            f'"{new}"' + (f" = {stated[old]:g}" if stated else "") for old, new in renamed.items()
        )
        lines.append(f"{written}: {meaning}.")
        if stated:
            reading = {renamed.get(key, key): value for key, value in stated.items()}
            converter = Converter(model, reading, effects, zeros)
            lines[-1] += f" {_implied(converter, list(groups.values()), unit)}"
    return "\n".join(lines)


def _implied(converter: Converter, groups: list[str], unit: str) -> str:
    try:
        converter.convert()
    except GlmmsimError as error:
        return str(error)
    population, parts = converter.population, []
    for group in groups:
        parts.append(f"sd(Intercept|{group}) = {population.intercept_sds[group]:.3g}")
        if unit == "icc_latent":
            parts += _figure("an observed ICC of {:.3g}", population.icc_observed, group)
        else:
            parts += _figure("a latent ICC of {:.3g}", population.icc, group)
    if (family := population.model.family).support is not Support.CATEGORIES:
        parts += _figure(f"a marginal baseline {family.noun} of {{:.3g}}", _mean, population)
    return f"Here that gives {', '.join(parts)}."


def _mean(population: Population) -> float:
    return population.mean(population.baseline, list(population.intercept_sds.values()))


def _figure(text: str, compute: Callable[..., float], argument: object) -> list[str]:
    try:
        return [text.format(round(compute(argument), 12))]
    except Unavailable:
        return []
