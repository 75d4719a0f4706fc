"""Whether a method's test holds its level, and which test would."""

from collections.abc import Iterator

from glmmsim.analysis.findings import Finding, Tone
from glmmsim.analysis.uncertainty import critical_z, wilson_limits
from glmmsim.analysis.wording import figure, level, listed, percent, with_range
from glmmsim.report.power.wording import among, sentences, test_name, where
from glmmsim.workflows.power.answer import Answer
from glmmsim.workflows.power.estimates import Estimate

_TOPIC = "Type I error"


def type_1_findings(own: list[Estimate], answer: Answer) -> Iterator[Finding]:
    """`own` holds one method's estimates."""
    known = [one for one in own if one.level_is_known]
    if inflated := [one for one in known if one.inflated]:
        yield _inflation(inflated, own, answer)
    elif known:
        yield _no_inflation(known)
    if unknown := [one for one in own if not one.level_is_known and not one.power.mostly_failed]:
        null = unknown[0].null
        yield Finding(
            _TOPIC,
            Tone.UNSURE,
            f"the type I error cannot be judged{among(unknown, own)}.",
            f"With no effect, {len(null.p_values):,} of {null.attempts:,} replicates gave a test.",
        )


def _false_rejections(one: Estimate) -> str:
    null = one.null
    whole = "the fits that converged" if null.failed else f"{null.attempts:,} replicates"
    return f"it rejects in {with_range(null.rate_converged)} of {whole}."


def _no_inflation(known: list[Estimate]) -> Finding:
    worst = max(known, key=lambda one: one.null.rate_converged.value)
    upper, alpha = worst.null.rate_converged.upper, worst.trial.test.alpha
    headline = f"the type I error is not above {level(alpha)} by more than Monte Carlo error."
    detail = sentences(
        f"At its highest,{where(worst)}," if known[1:] else "With no effect,",
        _false_rejections(worst),
        upper < alpha and "So the test is conservative, which costs power.",
        upper > 2 * alpha and "It takes more replicates to rule out twice the level.",
    )
    return Finding(_TOPIC, Tone.UNSURE if upper > 2 * alpha else Tone.GOOD, headline, detail)


def _inflation(inflated: list[Estimate], own: list[Estimate], answer: Answer) -> Finding:
    worst = max(inflated, key=lambda one: one.null.rate_converged.lower - one.trial.test.alpha)
    alpha, null, checks = worst.trial.test.alpha, worst.null, len(answer.estimates)
    sure = wilson_limits(null.rejections, len(null.p_values), critical_z(checks))[0] > alpha
    headline = (
        f"the type I error is inflated{among(inflated, own)}: it is above {level(alpha)} by more "
        "than Monte Carlo error."
    )
    detail = sentences(
        f"At its worst,{where(worst)}," if inflated[1:] else "With no effect,",
        _false_rejections(worst),
        not sure and f"Among {checks:,} such checks, that much can arise by chance.",
        _remedy(worst, worst.remedy, inflated) if worst.remedy else _no_remedy(worst, answer),
        worst.remedy and answer.solutions and "Solve again with that test.",
    )
    return Finding(_TOPIC, Tone.WARNING if sure else Tone.UNSURE, headline, detail)


def _remedy(worst: Estimate, remedy: Estimate, inflated: list[Estimate]) -> str:
    test, kind = remedy.trial.test, remedy.trial.test.info.inference.kind
    choice = f"inference {kind!r}"
    if test.method != worst.trial.test.method:
        choice = f"method {test.info.method!r} with {choice}"
    if worst.trial.test.info.inference.df:
        choice += " and no stated df"
    left = [o for o in inflated if not o.remedy or o.remedy.trial.test.info.inference.kind != kind]
    return sentences(
        f"Use {choice}, {test_name(remedy)}. That holds the level: {_figures(remedy)}",
        left and f"It is not the remedy{among(left, inflated)}.",
    )


def _no_remedy(worst: Estimate, answer: Answer) -> str:
    text, scenario = "No other test of this model holds the level.", worst.trial.scenario
    for other in answer.estimates:
        if other.trial.scenario is scenario and other.level_is_known and not other.inflated:
            return f"{text} Method {other.trial.test.info.name!r} does: {_figures(other)}"
    if calibrated := worst.calibrated():
        threshold, rate = calibrated
        power = f", with a power of {percent(rate.value)}" * worst.trial.has_effect
        text += f" In these replicates, rejecting only at p < {figure(threshold, 2)} would{power}."
    kinds = worst.trial.test.coding.model.kinds
    truth = worst.trial.under_null().scenario.generator.outcome.truth
    lacking = listed(name for name, value in truth.items() if value and name not in kinds)
    return sentences(text, lacking and f"The model leaves out the generator's {lacking}.")


def _figures(one: Estimate) -> str:
    power = f", and its power {with_range(one.power.rate)}" * one.trial.has_effect
    return f"its type I error is {with_range(one.null.rate_converged)}{power}."
