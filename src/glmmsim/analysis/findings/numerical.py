"""Is each method close enough to the benchmark, and which such method is cheapest?"""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial

from glmmsim.analysis.discrepancy import Discrepancy
from glmmsim.analysis.evidence import Evidence
from glmmsim.analysis.findings.finding import Finding, Tone, Topic
from glmmsim.analysis.uncertainty import FEWEST_JUDGED, can_judge, critical_z
from glmmsim.analysis.verdicts import NEGLIGIBLE, Grade, Verdict, size, verdicts_of
from glmmsim.analysis.wording import about, duration, figure, listed, percent, with_error
from glmmsim.fitting.methods import Integration

_finding = partial(Finding, Topic.NUMERICAL)
_THRESHOLD = f"the threshold of {NEGLIGIBLE}"
_SAME_TIME = 1.25
_LEAST_MSE_CHANGE = 0.005
_LEAST_RELATIVE_CONVERGENCE = 0.95


def numerical_findings(evidence: Evidence) -> Iterator[Finding]:
    if evidence.is_outside:
        yield from _agreement(evidence)
        return
    by_reference: dict[str, dict[str, list[Verdict]]] = defaultdict(lambda: defaultdict(list))
    for (_, method), verdict in verdicts_of(evidence).items():
        # A user's own function may be another estimator, not another way to integrate.
        if evidence.methods[method].method != "python":
            by_reference[verdict.worst.reference][method].append(verdict)
    for reference, verdicts in by_reference.items():
        yield from _answers(evidence, reference, verdicts)
    yield from _lower_mse(evidence)
    yield from _not_measured(evidence)


def _distance(evidence: Evidence, one: Discrepancy) -> str:
    return (
        f"{figure(one.in_se.value, 2)} standard errors (MC SE {figure(one.in_se.mcse, 1)}) for "
        f"{one.parameter}{evidence.where(one.scenario)}"
    )


def _worst(verdicts: list[Verdict]) -> Discrepancy:
    return max((verdict.worst for verdict in verdicts), key=size)


def _graded(verdicts: list[Verdict], grade: Grade) -> list[Verdict]:
    return [verdict for verdict in verdicts if verdict.grade is grade]


def _answers(
    evidence: Evidence, reference: str, verdicts: dict[str, list[Verdict]]
) -> Iterator[Finding]:
    judged = {
        verdict.worst.scenario
        for own in verdicts.values()
        for verdict in own
        if verdict.grade is not Grade.TOO_FEW
    }
    if not judged:
        most = max(verdict.worst.rmse.n for own in verdicts.values() for verdict in own)
        yield _finding(
            Tone.UNSURE,
            "Too few converged replicates to judge numerical error.",
            f"A verdict needs at least {FEWEST_JUDGED} replicates, and half of all, in which a "
            f"method and {reference} both converge. There were at most {most:,}.",
        )
        return
    passing = [
        method
        for method, own in verdicts.items()
        if {verdict.worst.scenario for verdict in _graded(own, Grade.NEGLIGIBLE)} == judged
    ]
    fragile = [method for method in passing if _fails_more(evidence, method, reference)]
    passing = [method for method in passing if method not in fragile]
    yield _recommendation(evidence, reference, {m: verdicts[m] for m in passing}, judged)
    for method, own in verdicts.items():
        if method in fragile:
            yield _finding(
                Tone.WARNING,
                f"{method} fails more often than {reference}.",
                "Its numerical error is negligible where it converges, but it loses more than "
                f"{1 - _LEAST_RELATIVE_CONVERGENCE:.0%} of the fits that {reference} completes.",
            )
        elif _graded(own, Grade.MATTERS):
            yield _inaccurate(evidence, method, own)
        elif _graded(own, Grade.CLOSE):
            yield _close_call(evidence, method, _graded(own, Grade.CLOSE))


def _fails_more(evidence: Evidence, method: str, reference: str) -> bool:
    rates = {(one.scenario, one.method): one.rate for one in evidence.convergence}
    return any(
        rates[scenario, method].upper < _LEAST_RELATIVE_CONVERGENCE * rate.value
        for (scenario, name), rate in rates.items()
        if name == reference and (scenario, method) in rates
    )


def _recommendation(
    evidence: Evidence, reference: str, passing: dict[str, list[Verdict]], judged: set[int]
) -> Finding:
    seconds = evidence.seconds_per_fit
    scope = evidence.how_widely(judged)
    if len(judged) < len(evidence.scenarios):
        scope = " wherever there were enough fits to judge"
    if not passing:
        return _finding(
            Tone.WARNING,
            "No method is shown to have negligible numerical error"
            f"{' throughout the grid' if evidence.is_grid else ''}.",
            f"Negligible means a discrepancy RMSE under {NEGLIGIBLE} standard errors for every "
            f"parameter. Use {reference} ({duration(seconds[reference])} a fit), or more nodes.",
        )
    by_time = sorted(passing, key=seconds.__getitem__)
    as_fast = [method for method in by_time if seconds[method] <= _SAME_TIME * seconds[by_time[0]]]
    cheapest = min(as_fast or by_time, key=partial(_most_nodes, evidence))
    others = [method for method in by_time if method != cheapest]
    worst = _worst(_graded(passing[cheapest], Grade.NEGLIGIBLE))
    error = f"at most {_distance(evidence, worst)}, under {_THRESHOLD}"
    if worst.below_resolution:
        error = f"below the benchmark's resolution, and so under {_THRESHOLD} standard errors"
    detail = (
        f"Its discrepancy RMSE is {error}. It takes {duration(seconds[cheapest])} a fit, against "
        f"{duration(seconds[reference])} for {reference}."
    )
    if others:
        figures = listed(_in_brief(method, passing[method], seconds[method]) for method in others)
        detail += f" {figures} also {'passes' if len(others) == 1 else 'pass'}."
    if cheapest != by_time[0]:
        detail += " Between times this close, the method with fewer nodes counts as cheaper."
    if _SAME_TIME * seconds[reference] < seconds[cheapest]:
        return _finding(Tone.GOOD, f"{cheapest} has negligible numerical error{scope}.", detail)
    headline = f"{cheapest} is the cheapest method with negligible numerical error{scope}."
    return _finding(Tone.GOOD, headline, detail)


def _most_nodes(evidence: Evidence, method: str) -> int:
    return max(
        (n for one in evidence.efforts if one.method == method for n in one.nodes), default=0
    )


def _in_brief(method: str, verdicts: list[Verdict], seconds: float) -> str:
    worst = _worst(_graded(verdicts, Grade.NEGLIGIBLE))
    error = "below resolution" if worst.below_resolution else f"{figure(size(worst), 2)} SEs"
    return f"{method} ({error}, {duration(seconds)})"


def _inaccurate(evidence: Evidence, method: str, verdicts: list[Verdict]) -> Finding:
    poor = _graded(verdicts, Grade.MATTERS)
    worst = _worst(poor)
    scope = evidence.how_widely(verdict.worst.scenario for verdict in poor) or " for this design"
    scope = scope.replace("every", "any")
    detail = f"Its discrepancy RMSE reaches {_distance(evidence, worst)}, above {_THRESHOLD}."
    if fine := _graded(verdicts, Grade.NEGLIGIBLE):
        detail += f" It is negligible{evidence.how_widely(v.worst.scenario for v in fine)}."
    elif spared := [p for p in verdicts[0].negligible if all(p in v.negligible for v in verdicts)]:
        detail += f" It is negligible for {listed(spared)}."
    if evidence.methods[method].method.startswith("gh"):
        detail += " With large clusters, fixed nodes can also give several maxima."
    return _finding(Tone.WARNING, f"{method} is not accurate enough{scope}.", detail)


def _close_call(evidence: Evidence, method: str, verdicts: list[Verdict]) -> Finding:
    worst = max(verdicts, key=lambda verdict: size(verdict.worst))
    scope = evidence.how_widely(verdict.worst.scenario for verdict in verdicts)
    return _finding(
        Tone.UNSURE,
        f"Too few replicates to tell whether {method} is accurate enough{scope}.",
        f"Its discrepancy RMSE is {_distance(evidence, worst.worst)}, within Monte Carlo error of "
        f"{_THRESHOLD}. If that figure holds, {about(worst.replicates_needed)} replicates would "
        "settle it.",
    )


def _lower_mse(evidence: Evidence) -> Iterator[Finding]:
    """The clearest case of an approximation that seems to beat the benchmark, Laplace's first."""
    z = critical_z(len(evidence.attributions))
    lower = [
        one
        for one in evidence.attributions
        if can_judge(one.bias.n, evidence.attempted(one.discrepancy))
        and evidence.methods[one.discrepancy.method].method != "python"
        and -one.mse_change.value > z * one.mse_change.mcse
        and -one.mse_change.value > _LEAST_MSE_CHANGE * one.reference_mse.value
    ]
    if not lower:
        return
    laplace = [one for one in lower if evidence.methods[one.discrepancy.method].method == "laplace"]
    best = min(laplace or lower, key=lambda one: one.mse_change.value / one.reference_mse.value)
    one = best.discrepancy
    cause = "shrink the estimate" if best.less_variable else "offset the benchmark's own bias"
    names = listed(a.discrepancy.parameter for a in lower if a.discrepancy.method == one.method)
    yield _finding(
        Tone.NOTE,
        f"{one.method} has a lower MSE than {one.reference} for {names}, but that is not better "
        "integration.",
        f"Its MSE for {one.parameter}{evidence.where(one.scenario)} is "
        f"{percent(-best.mse_change.value / best.reference_mse.value)} lower because its "
        f"integration error happens to {cause}. Methods are ranked by discrepancy alone.",
    )


def _not_measured(evidence: Evidence) -> Iterator[Finding]:
    compared = {name for one in evidence.discrepancies for name in (one.method, one.reference)}
    by_laplace = {e.method for e in evidence.efforts if Integration.LAPLACE in e.integrations}
    approximations = [
        name
        for name, info in evidence.methods.items()
        if name not in compared
        and (info.method.startswith(("laplace", "gh", "agq", "lme4")) or name in by_laplace)
        and info.family != "gaussian"
        and "|" in info.formula
    ]
    if approximations:
        yield _finding(
            Tone.NOTE,
            f"The numerical error of {listed(approximations)} was not measured.",
            'That needs the method "benchmark" for the same model, if it can serve that model. '
            "Any bias here mixes integration error with sampling.",
        )


def _agreement(evidence: Evidence) -> Iterator[Finding]:
    """Other software's reference need not be a benchmark, so nothing here is called an error."""
    paired = [one for one in evidence.discrepancies if one.rmse.n]
    if not paired:
        return
    furthest = max(paired, key=size)
    yield Finding(
        Topic.AGREEMENT,
        Tone.NOTE,
        f"Estimates differ from those of {furthest.reference} by up to "
        f"{figure(size(furthest), 2)} standard errors, as a root mean square.",
        f"That is {with_error(furthest.rmse, label='MC SE ')}, for {furthest.parameter} with "
        f"{furthest.method}{evidence.where(furthest.scenario)}, on the same {furthest.rmse.n:,} "
        f"replicates. The mean difference there is {with_error(furthest.mean)}.",
    )
