"""How far each method's estimates lie from the benchmark's, on the user's own data."""

from dataclasses import dataclass

import numpy as np

from glmmsim.analysis.findings import Tone
from glmmsim.analysis.verdicts import NEGLIGIBLE
from glmmsim.analysis.wording import figure, level, listed
from glmmsim.arrays import Floats
from glmmsim.fitted.causes import cause_of
from glmmsim.fitted.single import SingleFit
from glmmsim.fitting.estimators.auto import AUTO_BENCHMARK, choose
from glmmsim.fitting.fits import Fits
from glmmsim.fitting.methods import Inference, Integration, Method
from glmmsim.fitting.prepare.structures import MOST_DIMENSIONS
from glmmsim.model.parameters import Kind
from glmmsim.workflows.check.answers import CheckPart, Remark, Verdict, not_checked
from glmmsim.workflows.check.refits import Refits, in_ses

_LAPLACE = Method(Integration.LAPLACE)
# The adaptive orders that are tried, by the number of dimensions.
_NODES = {1: (3, 7, 15, 25), 2: (3, 7, 15), 3: (3, 7)}
# A check can afford a benchmark this many times as costly as `auto` would run.
_PATIENCE = 30
# Rows times points of the benchmark's last grid.
_DEAR = 5e6
_RULE = (
    f"A method passes if every estimate is within {NEGLIGIBLE} standard errors of the benchmark's, "
    f"and every coefficient's standard error within {level(NEGLIGIBLE)} of the benchmark's. The "
    "verdict is on the method that this fit used."
)


@dataclass(frozen=True)
class Numerical:
    answer: CheckPart
    methods: Refits | None = None
    """Against the benchmark, where there is one."""


def se_errors(methods: Refits) -> Floats:
    """The relative error of each coefficient's SE, and 0 for other parameters."""
    kinds = methods.model.kinds.values()
    coefficients = np.array([kind in (Kind.FIXED, Kind.THRESHOLD) for kind in kinds])
    return np.nan_to_num(methods.fits.se / methods.reference.se - 1) * coefficients


def _worst(methods: Refits) -> Floats:
    worst = np.maximum(methods.largest, np.abs(se_errors(methods)).max(axis=1))
    return np.where(methods.failed, np.inf, worst)


def check_numerical(fit: SingleFit) -> Numerical:
    likelihood = fit.solved.likelihood
    layout, structure = likelihood.layout, likelihood.structure
    if fit.is_exact:
        detail = "This model's likelihood has a closed form, so no integral is approximated."
        remark = Remark(Tone.GOOD, "There is no integration error.", detail)
        return Numerical(CheckPart(Verdict.FINE, [remark]))
    if structure.dimensions is None:
        return _unchecked(
            "No benchmark exists for this model.",
            f"Quadrature needs one grouping factor with up to {MOST_DIMENSIONS} effects, or two "
            "nested intercepts, so Laplace's error here is unknown. It is largest with few rows a "
            "cluster, binary outcomes and large SDs. Any bias in Recovery includes it.",
        )
    own = fit.solved.method
    is_benchmark = own.integration is Integration.BENCHMARK
    affordable = choose(layout, structure, Inference(), fit.observed.rows / _PATIENCE)
    if not (is_benchmark or affordable == AUTO_BENCHMARK):
        return _unchecked(
            "The benchmark would take too long for these data.",
            "Fit with method 'benchmark' and check that fit, if you can wait for it.",
        )
    benchmark = fit.fitted if is_benchmark else fit.fitter.fit(AUTO_BENCHMARK)
    if not (solved := benchmark.parts[0][1]).reached[0]:
        return _unchecked("The benchmark failed on these data.", cause_of(solved, fit.observed))

    ladder = [_LAPLACE, *(Method(Integration.AGQ, k) for k in _NODES[structure.dimensions])]
    ladder += [own] * (not is_benchmark and own not in ladder)
    tried = sorted(ladder, key=lambda one: (one.nodes, one.integration))
    fits = Fits.concatenate([fit.fits if m == own else fit.fitter.fit(m).fits for m in tried])
    methods = Refits(fit.model, benchmark.fits, list(map(str, tried)), fits)
    return Numerical(_answer(methods, str(own)), methods)


def affordable_fit(fit: SingleFit) -> SingleFit:
    """The fit to repeat hundreds of times: by fewer nodes that do as well, if its own are dear."""
    structure = fit.solved.structure
    if not fit.solved.method.estimator.climbs or not structure.dimensions:
        return fit
    if fit.observed.rows * int(fit.fits.nodes[0]) ** structure.dimensions < _DEAR:
        return fit
    for nodes in (rung for rung in structure.rungs if rung < fit.fits.nodes[0]):
        other = fit.by(Method(Integration.AGQ, nodes))
        if _worst(Refits(fit.model, fit.fits, [other.method], other.fits))[0] < NEGLIGIBLE:
            return other
    return fit


def _unchecked(headline: str, detail: str) -> Numerical:
    return Numerical(not_checked(headline, detail))


def _answer(methods: Refits, own: str) -> CheckPart:
    passed = dict(zip(methods.labels, (_worst(methods) < NEGLIGIBLE).tolist(), strict=True))
    sound, nodes = passed.get(own, True), int(methods.reference.nodes[0])
    if own not in passed:
        change = figure(methods.reference.change[0], 2)
        detail = (
            f"It is the benchmark: adaptive quadrature, which settled at {nodes} nodes with a last "
            f"change of {change}."
        )
    else:
        detail = _error(methods, own)
    if sound:
        remarks = [Remark(Tone.GOOD, "This fit's integration error is negligible.", detail)]
    else:
        headline = f"This fit's method, {own}, is not accurate enough for these data."
        remarks = [Remark(Tone.WARNING, headline, f"{detail} {_advice(passed)}")]
    if own != "laplace" and passed["laplace"]:
        remarks.append(Remark(Tone.NOTE, "Laplace is accurate here.", _error(methods, "laplace")))
    elif own != "laplace":
        headline = "Laplace, the default of lme4 and glmmTMB, is not accurate for these data."
        advice = f" {_advice(passed)}" * sound
        remarks.append(Remark(Tone.WARNING, headline, _error(methods, "laplace") + advice))
    return CheckPart(Verdict.FINE if sound else Verdict.WARNING, remarks, _RULE)


def _error(methods: Refits, name: str) -> str:
    number = methods.labels.index(name)
    if methods.failed[number]:
        return f"It fails ({methods.status(number)}) where the benchmark converges."
    errors = se_errors(methods)[number]
    worst = int(np.abs(errors).argmax())
    if methods.largest[number] < NEGLIGIBLE:
        text = f"Its furthest estimate lies {in_ses(methods.largest[number])} from the benchmark's."
    else:
        text = f"Against the benchmark, it moves {methods.change(number)}."
    if abs(errors[worst]) >= NEGLIGIBLE:
        text += (
            f" Its standard error for {methods.model.parameters[worst]} is {abs(errors[worst]):.0%}"
            f" too {'large' if errors[worst] > 0 else 'small'}."
        )
    return text


def _advice(passed: dict[str, bool]) -> str:
    """An order is advised only if every higher one passes too."""
    adaptive = [name for name in passed if name.startswith("agq")]
    enough = [name for at, name in enumerate(adaptive) if all(map(passed.get, adaptive[at:]))]
    if enough:
        return f"Use the benchmark, or {enough[0]}, which is accurate here."
    return f"Use the benchmark: of {listed(adaptive)}, even the last falls short."
