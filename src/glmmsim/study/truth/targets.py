"""Which of an analysis's parameters have a true value under the generator.

A parameter keeps the generator's value where it names the same quantity: the same term, on the
same scale, with a meaning that nothing left out of the analysis has changed. No other is guessed.
"""

import math
from dataclasses import dataclass, field, replace
from itertools import permutations

import numpy as np

from glmmsim.model.coding import Coding
from glmmsim.model.covariances import UNSTRUCTURED
from glmmsim.model.families import Support
from glmmsim.model.parameters import INTERCEPT, Model
from glmmsim.study.generate.replicates import Replicates
from glmmsim.study.generate.response import GeneratingModel
from glmmsim.study.truth.identities import identities_of

_MOST_ROWS = 20_000


@dataclass
class Targets:
    values: dict[str, float]
    reasons: dict[str, str] = field(default_factory=dict)
    """Why each other parameter has no true value."""
    left_out: list[str] = field(default_factory=list)
    """The generator's parameters that are not 0 and that the analysis lacks."""

    def refuse(self, names: list[str], reason: str) -> None:
        for name in names:
            self.values.pop(name, None)
            self.reasons.setdefault(name, reason)


def targets_of(coding: Coding, outcome: GeneratingModel, sample: Replicates) -> Targets:
    if coding == outcome.coding:
        return Targets(dict(outcome.truth))
    model = coding.model
    our_names = {identity: name for name, identity in identities_of(coding).items()}
    truth = {
        our_names.get(identity, name): outcome.truth[name]
        for name, identity in identities_of(outcome.coding).items()
    }
    implied = _implied(outcome.model, outcome.truth)
    same = {our_names[one] for one in identities_of(outcome.coding).values() if one in our_names}
    available = _same_for_all(model, outcome) | implied | truth
    available |= _independent(model, available)
    for term in (term for term in model.terms if term.covariance.mapped):
        # Its shared parameters are true only if the generator has them, or has no correlation.
        shared = term.correlation_names + term.sd_names * term.covariance.shares_sd
        correlated = any(own.pairs for own in outcome.model.terms if own.group == term.group)
        if term.covariance.shares_sd or correlated:
            available = {k: v for k, v in available.items() if k in same or k not in shared}
    targets = Targets({name: available[name] for name in model.parameters if name in available})
    if reason := _other_scale(coding, outcome.coding):
        targets.refuse(list(model.parameters), reason)
        return targets
    targets.refuse(
        [name for name in model.parameters if name not in available],
        "the generator has no such parameter",
    )
    targets.left_out = [name for name, value in truth.items() if value and name not in model.kinds]
    _follow_omissions(targets, coding, outcome, sample)
    for part, names in model.predictors.items():
        if set(outcome.model.predictors.get(part, ())) & set(targets.left_out) and getattr(
            outcome.model, part
        ):
            targets.refuse(list(names), f"its `{part}` lacks a term of the generator's")
    if _offsets(coding) != _offsets(outcome.coding):
        levels = list(model.thresholds)
        offset_variables = {
            name for part in _offsets(coding) ^ _offsets(outcome.coding) for name in part[1]
        }
        levels += [r.name for r in coding.fixed if not r.pieces or r.variables & offset_variables]
        targets.refuse([n for n in levels if n in model.kinds], "its offset is not the generator's")
    for term in model.terms:
        ours, theirs = (f"sd({INTERCEPT}|{term.group})" in names for names in (model.kinds, truth))
        if (ours != theirs and any("[" in effect for effect in term.effects)) or _recoded(
            term.group, coding, outcome.coding
        ):
            reason = f"the effects of {term.group!r} are coded differently in the generator"
            targets.refuse(term.sd_names + term.correlation_names, reason)
    return targets


def _recoded(group: str, coding: Coding, generating: Coding) -> bool:
    """Whether each model has a random effect of some variable that the other lacks.

    In (scale(x) | g) and (x | g), even the intercepts are those of different points.
    """
    ours, theirs = (
        {r.name: r.variables for r in c.effects if f"sd({r.name}|{group})" in c.model.kinds}
        for c in (coding, generating)
    )
    return any(
        ours[own] & theirs[other]
        for own in ours.keys() - theirs.keys()
        for other in theirs.keys() - ours.keys()
    )


def _other_scale(coding: Coding, generating: Coding) -> str | None:
    ours, theirs = coding.model.family, generating.model.family
    if coding.formula.response.text != generating.formula.response.text:
        return f"the generator's response is {generating.formula.response.label!r}"
    if ours.link != theirs.link:
        return f"the generator's parameters are on the {theirs.link} scale, not the {ours.link}"
    trials = [c.formula.trials and c.formula.trials.text for c in (coding, generating)]
    ordinal = [family.support is Support.CATEGORIES for family in (ours, theirs)]
    if trials[0] != trials[1] or ordinal[0] != ordinal[1]:
        return "the generator's response is of another kind"
    return None


def _same_for_all(model: Model, outcome: GeneratingModel) -> dict[str, float]:
    """The coefficients of a `zero` or `dispersion` formula, where the generator has one value."""
    theirs, levels = outcome.model, {}
    if outcome.extra_zeros and not theirs.zero and theirs.family == model.family:
        levels["zero"] = math.log(outcome.extra_zeros / (1 - outcome.extra_zeros))
    if theirs.one_dispersion and theirs.family == model.family:
        levels["dispersion"] = math.log(theirs.dispersion_in(outcome.truth))
    return {
        f"{part}({name})": level * (name == INTERCEPT)
        for part, level in levels.items()
        if INTERCEPT in getattr(model, part)
        for name in getattr(model, part)
    }


def _implied(model: Model, truth: dict[str, float]) -> dict[str, float]:
    """The SDs and correlations that structured terms give to their effects, one by one."""
    implied: dict[str, float] = {}
    for term in (term for term in model.terms if term.covariance.mapped and not term.is_series):
        free = replace(term, covariance=UNSTRUCTURED)
        matrix = term.covariance.correlations(term.periods, [truth[term.correlation_names[0]]])
        implied |= {name: truth[term.sd_of(k)] for k, name in enumerate(free.sd_names)}
        for a, b in permutations(range(len(term.effects)), 2):
            implied[f"cor({term.effects[a]},{term.effects[b]}|{term.group})"] = float(matrix[a, b])
    return implied


def _independent(model: Model, truth: dict[str, float]) -> dict[str, float]:
    """The correlations that the generator lacks between two effects that it has."""
    return {
        name: 0.0
        for term in model.terms
        for name, pair in zip(term.correlation_names, term.pairs, strict=True)
        if name not in truth and all(term.sd_of(effect) in truth for effect in pair)
    }


def _offsets(coding: Coding) -> set[tuple[str, tuple[str, ...]]]:
    return {(offset.text, offset.names) for offset in coding.formula.offsets}


def _follow_omissions(
    targets: Targets, coding: Coding, outcome: GeneratingModel, sample: Replicates
) -> None:
    """Refuse the coefficients whose meaning changes with a fixed effect that is left out.

    If the analysis's columns can reproduce the omitted one, those that it takes absorb it.
    If not, it changes those that share a variable with it, as x:time changes x.
    """
    omitted = [(k, r) for k, r in enumerate(outcome.coding.fixed) if r.name in targets.left_out]
    if not omitted or not coding.fixed:
        return
    ours, theirs = (sample.pooled(c).fixed for c in (coding, outcome.coding))
    every = slice(None, None, 1 + ours.shape[1] // _MOST_ROWS)
    ours, theirs = (
        m[:, every].T / (np.linalg.norm(m[:, every], axis=1) + 1e-300) for m in (ours, theirs)
    )
    wanted = theirs[:, [k for k, _ in omitted]]
    weights = np.linalg.lstsq(ours, wanted)[0]
    reproduced = np.linalg.norm(wanted - ours @ weights, axis=0) < 1e-8
    for (_, lost), loads, exact in zip(omitted, weights.T, reproduced, strict=True):
        changed = [
            kept.name
            for kept, load in zip(coding.fixed, loads, strict=True)
            if (abs(load) > 1e-8 if exact else not lost.pieces or kept.variables & lost.variables)
        ]
        targets.refuse(changed, f"it takes up part of {lost.name!r}, which this model leaves out")
