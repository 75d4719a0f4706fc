"""Is each method close enough to the benchmark, and which such method is the one to use?

No time enters a finding, so that one seed always gives the same findings.
"""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial

from glmmsim.analysis.evidence import Evidence
from glmmsim.analysis.findings.finding import Finding, Tone, Topic
from glmmsim.analysis.measures.discrepancy import Discrepancy
from glmmsim.analysis.measures.uncertainty import FEWEST_JUDGED, critical_z
from glmmsim.analysis.verdicts import NEGLIGIBLE, Grade, MethodVerdict, size, verdicts_of
from glmmsim.analysis.wording import about, figure, listed, percent
from glmmsim.fitting.methods import Integration

_finding = partial(Finding, Topic.NUMERICAL)
_THRESHOLD = f"the threshold of {NEGLIGIBLE}"
_SIMILAR_NODES = 2
_LEAST_MSE_CHANGE = 0.005
_LEAST_RELATIVE_CONVERGENCE = 0.95


def numerical_findings(evidence: Evidence) -> Iterator[Finding]:
    by_reference: dict[str, dict[str, list[MethodVerdict]]] = defaultdict(lambda: defaultdict(list))
    for (_, method), verdict in verdicts_of(evidence).items():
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


def _worst(verdicts: list[MethodVerdict]) -> Discrepancy:
    return max((verdict.worst for verdict in verdicts), key=size)


def _graded(verdicts: list[MethodVerdict], grade: Grade) -> list[MethodVerdict]:
    return [verdict for verdict in verdicts if verdict.grade is grade]


def _answers(
    evidence: Evidence, reference: str, verdicts: dict[str, list[MethodVerdict]]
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
            "Too few estimates to judge numerical error.",
            f"A verdict needs at least {FEWEST_JUDGED} replicates, and half of all, in which a "
            f"method and {reference} both give a finite estimate of each parameter. There were "
            f"at most {most:,}.",
        )
        return
    passing = [
        method
        for method, own in verdicts.items()
        if {verdict.worst.scenario for verdict in _graded(own, Grade.NEGLIGIBLE)} == judged
    ]
    fragile = [method for method in passing if _fails_more(evidence, method, reference)]
    if reliable := {method: verdicts[method] for method in passing if method not in fragile}:
        yield _recommendation(evidence, reliable, judged)
    else:
        yield _none_passes(evidence, reference, verdicts)
    for method, own in verdicts.items():
        unjudged = [v for v in _graded(own, Grade.TOO_FEW) if v.worst.scenario in judged]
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
        elif unjudged:
            yield _not_judged(evidence, method, unjudged)


def _fails_more(evidence: Evidence, method: str, reference: str) -> bool:
    rates = {(one.scenario, one.method): one.rate for one in evidence.convergence}
    return any(
        rates[scenario, method].upper < _LEAST_RELATIVE_CONVERGENCE * rate.value
        for (scenario, name), rate in rates.items()
        if name == reference and (scenario, method) in rates
    )


def _none_passes(
    evidence: Evidence, reference: str, verdicts: dict[str, list[MethodVerdict]]
) -> Finding:
    undecided = any(
        _graded(own, Grade.CLOSE) and not _graded(own, Grade.MATTERS) for own in verdicts.values()
    )
    return _finding(
        Tone.UNSURE if undecided else Tone.WARNING,
        f"No method is shown to be as good as {reference}"
        f"{' throughout the grid' if evidence.is_grid else ''}.",
        f"That takes a discrepancy RMSE under {NEGLIGIBLE} standard errors for every parameter, "
        f"and about as few failures. Use {reference}, or try more "
        f"{'replicates' if undecided else 'nodes'}.",
    )


def _recommendation(
    evidence: Evidence, passing: dict[str, list[MethodVerdict]], judged: set[int]
) -> Finding:
    scope = evidence.how_widely(judged)
    if len(judged) < len(evidence.scenarios):
        scope = " wherever there were enough fits to judge"
    errors = {method: _worst(_graded(own, Grade.NEGLIGIBLE)) for method, own in passing.items()}
    choice = _first_choice(evidence, errors)
    error = f"at most {_distance(evidence, errors[choice])}, under {_THRESHOLD}"
    if errors[choice].below_resolution:
        error = f"below the benchmark's resolution, and so under {_THRESHOLD} standard errors"
    detail = f"Its discrepancy RMSE is {error}."
    others = [_in_brief(one) for method, one in errors.items() if method != choice]
    if not others:
        return _finding(Tone.GOOD, f"{choice} has negligible numerical error{scope}.", detail)
    return _finding(
        Tone.GOOD,
        f"{choice} is the first choice of the methods with negligible numerical error{scope}.",
        f"{detail} {listed(others)} also {'pass' if others[1:] else 'passes'}. The choice is the "
        "most accurate of those with at most twice the fewest nodes.",
    )


def _first_choice(evidence: Evidence, errors: dict[str, Discrepancy]) -> str:
    """Nodes stand for cost, since times are noisy. lme4 is the choice only if none of ours is."""
    efforts = [one for one in evidence.efforts if one.method in errors]
    nodes: dict[str, int] = {}
    for one in [one for one in efforts if not one.is_outside] or efforts:
        nodes[one.method] = max([nodes.get(one.method, 1), *one.nodes])
    cheap = [method for method in nodes if nodes[method] <= _SIMILAR_NODES * min(nodes.values())]
    return min(cheap, key=lambda method: (size(errors[method]), nodes[method]))


def _in_brief(worst: Discrepancy) -> str:
    error = "below resolution" if worst.below_resolution else f"{figure(size(worst), 2)} SEs"
    return f"{worst.method} ({error})"


def _scope(evidence: Evidence, verdicts: list[MethodVerdict]) -> str:
    return evidence.how_widely(verdict.worst.scenario for verdict in verdicts)


def _inaccurate(evidence: Evidence, method: str, verdicts: list[MethodVerdict]) -> Finding:
    poor = _graded(verdicts, Grade.MATTERS)
    worst, largest = _worst(poor), max((verdict.largest for verdict in verdicts), key=size)
    scope = _scope(evidence, poor).replace("every", "any") or " for this design"
    detail = f"Its discrepancy RMSE reaches {_distance(evidence, worst)}, above {_THRESHOLD}."
    if size(largest) > size(worst):
        detail = (
            f"Its discrepancy RMSE reaches {_distance(evidence, largest)}, though that figure is "
            f"uncertain. It is clearly above {_THRESHOLD} at {_distance(evidence, worst)}."
        )
    rest = [
        f"{grade}{_scope(evidence, own)}"
        for grade in (Grade.NEGLIGIBLE, Grade.CLOSE, Grade.TOO_FEW)
        if (own := _graded(verdicts, grade))
    ]
    if rest:
        detail += f" It is {listed(rest)}."
    elif spared := [p for p in verdicts[0].negligible if all(p in v.negligible for v in verdicts)]:
        detail += f" It is negligible for {listed(spared)}."
    if evidence.methods[method].method.startswith("gh"):
        detail += " With large clusters, fixed nodes can also give several maxima."
    return _finding(Tone.WARNING, f"{method} is not accurate enough{scope}.", detail)


def _close_call(evidence: Evidence, method: str, verdicts: list[MethodVerdict]) -> Finding:
    worst = max(verdicts, key=lambda verdict: size(verdict.worst))
    return _finding(
        Tone.UNSURE,
        f"Too few replicates to tell whether {method} is accurate enough"
        f"{_scope(evidence, verdicts)}.",
        f"Its discrepancy RMSE reaches {_distance(evidence, worst.worst)}, within Monte Carlo "
        f"error of {_THRESHOLD}. If that figure holds, {about(worst.replicates_needed)} "
        "replicates would probably settle it.",
    )


def _not_judged(evidence: Evidence, method: str, verdicts: list[MethodVerdict]) -> Finding:
    fewest = min((verdict.worst for verdict in verdicts), key=lambda one: one.rmse.n)
    return _finding(
        Tone.UNSURE,
        f"{method} has too few estimates to judge its numerical error{_scope(evidence, verdicts)}.",
        f"It and {fewest.reference} both give a finite {fewest.parameter} in {fewest.rmse.n:,} of "
        f"{evidence.attempted(fewest):,} replicates{evidence.where(fewest.scenario)}.",
    )


def _lower_mse(evidence: Evidence) -> Iterator[Finding]:
    """The clearest case of an approximation that seems to beat the benchmark, Laplace's first."""
    z = critical_z(len(evidence.attributions))
    lower = [
        one
        for one in evidence.attributions
        if evidence.can_judge(one.discrepancy)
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
    approximations = [
        one.method
        for one in evidence.efforts
        if one.method not in compared
        and one.evaluates_likelihood
        and one.integrations - {Integration.BENCHMARK, Integration.AUTO}
        and evidence.methods[one.method].family != "gaussian"
        and "|" in evidence.methods[one.method].formula
    ]
    if approximations:
        yield _finding(
            Tone.NOTE,
            f"The numerical error of {listed(approximations)} was not measured.",
            'That needs the method "benchmark" for the same model. '
            "Any bias here includes integration error.",
        )
