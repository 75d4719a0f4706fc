"""What an answer about power says, the most urgent first."""

from collections import Counter
from collections.abc import Iterator

from glmmsim.analysis.findings import Finding, Tone, Topic
from glmmsim.analysis.uncertainty import critical_z, wilson_limits
from glmmsim.analysis.wording import counted, figure, level, listed, percent, with_range
from glmmsim.fitting.fits import STATUS_MEANINGS
from glmmsim.report.layout import grouped
from glmmsim.report.power import wording
from glmmsim.report.power.wording import amount, test_name, where
from glmmsim.workflows.power.answer import Answer
from glmmsim.workflows.power.axes import Effect, Size
from glmmsim.workflows.power.estimates import Estimate
from glmmsim.workflows.power.search import Ending
from glmmsim.workflows.power.solving import Solution
from glmmsim.workflows.power.tallies import NO_TEST

_MEANINGS = {str(status): meaning for status, meaning in STATUS_MEANINGS.items()} | {
    NO_TEST: "the fit converged, but its test could not be computed"
}
_MOST_SOLUTIONS_WORDED = 6
_POWER, _LEVEL = "Power", "Type I error"


def findings(answer: Answer) -> list[Finding]:
    by_method = grouped(answer.estimates, lambda one: one.trial.test.info.name)
    several = len(by_method) > 1
    prefixes = {name: f"Method {name!r}: " * several for name in by_method}
    found = []
    for name, own in by_method.items():
        found += _failures(own, prefixes[name])
    solutions = answer.solutions
    if solutions[_MOST_SOLUTIONS_WORDED:] and answer.hardest:
        solutions = [answer.hardest]
    found += [_solution(one, answer) for one in solutions if not one.estimate.power.mostly_failed]
    for name, own in by_method.items():
        if not solutions and (sound := [one for one in own if not one.power.mostly_failed]):
            found.append(_power(sound, wording.tested(answer), prefixes[name]))
    for name, own in by_method.items():
        found += _level(own, answer, prefixes[name])
    return found


def _finding(topic: str, tone: Tone, prefix: str, headline: str, *details: str) -> Finding:
    headline = prefix + headline if prefix else headline[0].upper() + headline[1:]
    return Finding(topic, tone, headline, " ".join(filter(None, details)))


def _scenarios(some: list[Estimate], among: list[Estimate]) -> str:
    if len(some) == 1:
        return where(some[0])
    return (
        " in every scenario"
        if len(some) == len(among)
        else f" in {len(some):,} of {len(among):,} scenarios"
    )


def _failures(own: list[Estimate], prefix: str) -> Iterator[Finding]:
    if failing := [one for one in own if one.power.mostly_failed]:
        worst = max(failing, key=lambda one: one.power.failed / one.power.attempts)
        tally = worst.power
        causes = [
            f"{cause} in {count:,} ({_MEANINGS[cause]})" for cause, count in tally.failures.items()
        ]
        rest = len(tally.p_values)
        yield _finding(
            Topic.FIRST, Tone.WARNING, prefix,
            f"most fits fail{_scenarios(failing, own)}, so this analysis cannot be relied on for such data.",
            f"{tally.failed:,} of {tally.attempts:,} failed{where(worst) if failing[1:] else ''}:",
            f"{listed(causes, 3)}.",
            f"Of the other {rest:,}, {tally.rejections:,} rejected." if rest else "",
            "Change the design or the model before asking about power.",
        )  # fmt: skip


def _failed_note(one: Estimate) -> str:
    tally = one.power
    if not tally.failed:
        return ""
    return (
        f"{counted(tally.failed, 'fit')} failed (mostly {next(iter(tally.failures))}), which counts "
        f"as no rejection; among the rest, power is {percent(tally.rate_converged.value)}."
    )


def _test_sentence(one: Estimate, lead: str = "The test is") -> str:
    test = one.trial.test
    sides = "joint" if test.coefficients[1:] else "two-sided"
    return f"{lead} a {sides} {test_name(one)}, at the {level(test.alpha)} level."


def _power(own: list[Estimate], tested: str, prefix: str) -> Finding:
    real = [one for one in own if one.trial.has_effect]
    if not real:
        return _finding(
            _POWER, Tone.NOTE, prefix,
            f"the true effect of {tested} is 0, so its power is its type I error.",
            _test_sentence(own[0]),
        )  # fmt: skip
    least, most = (pick(real, key=lambda one: one.power.rate.value) for pick in (min, max))
    inflated = any(one.inflated for one in real)
    tone, flaw = (
        (Tone.WARNING, ", from a test that rejects too often") if inflated else (Tone.NOTE, "")
    )
    if len(real) == 1:
        headline = f"power for {tested} is {with_range(most.power.rate)}{where(most)}{flaw}."
        return _finding(_POWER, tone, prefix, headline, _test_sentence(most), _failed_note(most))
    failed = sum(one.power.failed for one in real)
    return _finding(
        _POWER, tone, prefix,
        f"power for {tested} runs from {percent(least.power.rate.value)} to {percent(most.power.rate.value)}{flaw}.",
        f"It is lowest{where(least)}, and highest{where(most)}.",
        _test_sentence(most, "There the test is"),
        f"In all, {counted(failed, 'fit')} failed, which counts as no rejection." if failed else "",
    )  # fmt: skip


def _solution(solution: Solution, answer: Answer) -> Finding:
    one, axis, target = solution.estimate, solution.axis, level(solution.target)
    at, power = amount(solution, solution.x), with_range(one.power.rate)
    methods = [info.name for info in one.trial.scenario.info.methods]
    chosen = ""
    if methods[1:] and answer.question.method is None:
        chosen = f"This is for the study's first method, {methods[0]!r}."
    rest = (_test_sentence(one), _failed_note(one), chosen)
    if not solution.crossing:
        return _finding(_POWER, Tone.WARNING, "", *_shortfall(solution), *rest)
    lower, upper = solution.limits
    certainty = f"Monte Carlo error allows {wording.limits(solution)} (95% limits)."
    if lower == upper:
        certainty = "Monte Carlo error allows no other value."
    if isinstance(axis, Size) and axis.step > 1:
        certainty += f" Only multiples of {axis.step} were tried, to keep the allocation balanced."
    if solution.x <= axis.up(axis.least):
        certainty = "That is the smallest value that the search tries."
    fresh = f"On {one.power.attempts:,} fresh replicates, power there is {power}"
    flaw = ", by a test that rejects too often" if one.inflated else ""
    sound = solution.is_confirmed and upper is not None
    return _finding(
        _POWER, Tone.WARNING if flaw else Tone.GOOD if sound else Tone.UNSURE, "",
        f"{target} power for {wording.tested(answer)} needs {at}{where(one)}{flaw}.",
        certainty,
        f"{fresh}." if solution.is_confirmed else f"{fresh}, which does not confirm it.",
        "Power is nearly level here, so the answer is fragile." if upper is None else "",
        *rest,
    )  # fmt: skip


def _shortfall(solution: Solution) -> tuple[str, str]:
    one, key, target = solution.estimate, solution.axis.key, level(solution.target)
    at, rate = amount(solution, solution.x), one.power.rate
    unsure = " More replicates could still put it above the target." * (
        rate.upper >= solution.target
    )
    if solution.ending is Ending.MAXIMUM:
        return (
            f"no value of {key} that was tried reaches {target} power{where(one)}.",
            f"The search stops at {at}, where power is {with_range(rate)}.{unsure} To go further, "
            "raise its maximum (--maximum).",
        )
    cause = "The standard error has stopped falling there: what remains comes from the other levels, so add to those."
    if isinstance(solution.axis, Effect):
        cause = "Larger effects make the fits fail."
    return (
        f"no value of {key} reaches {target} power{where(one)}: the ceiling is {with_range(rate)}.",
        f"That is the power with {at}.{unsure} {cause}",
    )


def _level(own: list[Estimate], answer: Answer, prefix: str) -> Iterator[Finding]:
    if inflated := [one for one in own if one.inflated]:
        yield _inflation(inflated, own, answer, prefix)
    unknown = [one for one in own if not one.level_is_known and not one.inflated]
    if unknown and not all(one.power.mostly_failed for one in unknown):
        null = unknown[0].null
        yield _finding(
            _LEVEL, Tone.UNSURE, prefix,
            f"the type I error cannot be judged{_scenarios(unknown, own)}.",
            f"With no effect, only {len(null.p_values):,} of {null.attempts:,} fits gave a test.",
        )  # fmt: skip
    if not inflated and (known := [one for one in own if one.level_is_known]):
        worst = max(known, key=lambda one: one.null.rate_converged.value)
        rate, alpha = worst.null.rate_converged, worst.trial.test.alpha
        lead = "At its highest" + where(worst) + "," if known[1:] else "With no effect,"
        yield _finding(
            _LEVEL, Tone.UNSURE if rate.upper > 2 * alpha else Tone.GOOD, prefix,
            f"the type I error is not above {level(alpha)} by more than Monte Carlo error.",
            f"{lead} {_false_rejections(worst)}",
            "So the test is conservative, which costs power." if rate.upper < alpha else "",
            "More replicates are needed to rule out twice the level." if rate.upper > 2 * alpha else "",
        )  # fmt: skip


def _false_rejections(one: Estimate) -> str:
    null = one.null
    whole = "the fits that converged" if null.failed else f"{null.attempts:,} replicates"
    return f"it rejects in {with_range(null.rate_converged)} of {whole}."


def _inflation(
    inflated: list[Estimate], own: list[Estimate], answer: Answer, prefix: str
) -> Finding:
    worst = max(inflated, key=lambda one: one.null.rate_converged.lower - one.trial.test.alpha)
    alpha, null, rows = worst.trial.test.alpha, worst.null, len(answer.estimates)
    sure = wilson_limits(null.rejections, len(null.p_values), critical_z(rows))[0] > alpha
    return _finding(
        _LEVEL, Tone.WARNING if sure else Tone.UNSURE, prefix,
        f"the type I error is inflated{_scenarios(inflated, own)}: it is above {level(alpha)} by "
        "more than Monte Carlo error.",
        f"With no effect{where(worst) if inflated[1:] else ''}, {_false_rejections(worst)}",
        "That flatters its power." if sure else f"Among {rows:,} checks, one such can arise by chance.",
        _remedy(worst, inflated, answer),
    )  # fmt: skip


def _remedy(worst: Estimate, inflated: list[Estimate], answer: Answer) -> str:
    if remedy := worst.remedy:
        test = remedy.trial.test
        choice = f"inference {test.info.inference.kind!r}"
        if test.method != worst.trial.test.method:
            choice = f"method {test.info.method!r} with {choice}"
        if worst.trial.test.info.inference.df:
            choice += " and no stated df"
        kinds = Counter(
            one.remedy and one.remedy.trial.test.info.inference.kind for one in inflated
        )
        others = len(inflated) - kinds[test.info.inference.kind]
        return (
            f"Use {choice}, a {test_name(remedy)}, which holds the level: {_figures(remedy)}"
            + f" It does not in {others:,} of the other scenarios." * bool(others)
            + " Solve again with that test." * bool(answer.solutions)
        )
    if not worst.level_is_known:
        return ""
    text = "No other test of this model holds the level."
    info = worst.trial.scenario.info
    for other in answer.estimates:
        if other.trial.scenario.info is info and other.level_is_known and not other.inflated:
            return f"{text} Method {other.trial.test.info.name!r} does: {_figures(other)}"
    if calibrated := worst.calibrated():
        text += f" Rejecting only at p < {figure(calibrated[0], 2)} would"
        text += (
            f", with a power of {percent(calibrated[1].value)}." if worst.trial.has_effect else "."
        )
    model, generating = worst.trial.test.coding.model, worst.trial.scenario.generator.outcome.model
    if lacking := [name for name in generating.parameters if name not in model.kinds]:
        text += f" The model leaves out the generator's {listed(lacking)}."
    return text


def _figures(one: Estimate) -> str:
    power = f", and its power {with_range(one.power.rate)}" if one.trial.has_effect else ""
    return f"its type I error is {with_range(one.null.rate_converged)}{power}."
