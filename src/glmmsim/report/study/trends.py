"""How the figures change over a grid of scenarios."""

import math
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import cycle
from statistics import fmean, geometric_mean
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from glmmsim.analysis.evidence import setting, short_key
from glmmsim.analysis.measures.performance import Performance
from glmmsim.analysis.measures.uncertainty import Measure, can_judge
from glmmsim.analysis.rules import NEGLIGIBLE
from glmmsim.analysis.summary import Summary
from glmmsim.analysis.verdicts import Grade, size
from glmmsim.analysis.wording import stated
from glmmsim.arrays import Floats
from glmmsim.model.parameters import INTERCEPT
from glmmsim.report.render.figures import INK, Chart, Panel, Pen, label_axis, shortened
from glmmsim.report.render.table import grouped
from glmmsim.report.study.rejections import MOST_TESTED, tested_parameters
from glmmsim.report.study.scenario_plots import (
    BIAS_IN_SE,
    mark_target,
    measure_of,
    measure_scale,
    measure_title,
    pens_of,
    segments,
    target_of,
)

_MOST_KEYS = 4
_MOST_TICKS = 6
_LABEL_ROOM = 30
_DASHES = ("-", (0, (4, 1.5)), (0, (1, 1.2)), (0, (5, 1.2, 1, 1.2)), (0, (8, 2)))


@dataclass(frozen=True)
class _Series:
    """One figure, by scenario and method."""

    title: str
    label: str
    scale: str
    targets: Sequence[float]
    points: dict[tuple[int, str], Measure]
    truths: dict[tuple[int, str], float] = field(default_factory=dict)
    """The parameter's true value at each point. No mean is taken over different ones."""


@dataclass(frozen=True)
class _Key:
    name: str
    levels: list[str]
    position: dict[int, int]
    """Of each scenario, among the levels."""
    numeric: bool


def trends(summary: Summary, parameter: str | None = None, measure: str | None = None) -> Chart:
    keys, pens = _keys(summary), pens_of(summary)
    series = [one for one in _series(summary, parameter, measure) if one.points]
    panels = [Panel(s.title, partial(_draw, s, key, pens), 2.1) for s in series for key in keys]
    if len(keys) == 1 and len(keys[0].levels) == len(summary.scenarios):
        caption = "With 95% Monte Carlo limits."
    else:
        caption = "Each small point is a scenario, and each large one a mean over the other keys."
        if any(_splits(one, key) for one in series for key in keys):
            caption += " Each true value of a parameter has its own line."
    if not all(can_judge(one.converged, one.attempted) for one in summary.convergence):
        caption += " Scenarios with too few converged fits appear only under convergence."
    return Chart("Trends over the grid", caption, panels, pens, columns=3 if len(keys) % 2 else 2)


def _keys(summary: Summary) -> list[_Key]:
    scenarios = summary.study.scenarios

    def key(name: str, values: list[Any]) -> _Key:
        numeric = all(isinstance(value, int | float) for value in values)
        levels = list(dict.fromkeys(map(setting, sorted(values) if numeric else values)))
        places = {level: at for at, level in enumerate(levels)}
        position = {s.number: places[setting(v)] for s, v in zip(scenarios, values, strict=True)}
        return _Key(name, levels, position, numeric)

    keys = [key("", [info.name for info in scenarios])]
    for name in summary.crossed_keys:
        keys.append(key(short_key(name), [info.varied.get(name, "") for info in scenarios]))
    keys = [one for one in keys if len(one.levels) > 1]
    if summary.is_grid and not keys:
        return [key("Scenario", [info.number for info in scenarios])]
    return keys[:_MOST_KEYS]


def _series(summary: Summary, parameter: str | None, measure: str | None) -> list[_Series]:
    cells = [one for one in summary.judged if parameter in (None, one.parameter)]
    by_parameter = grouped(cells, lambda one: one.parameter)
    if measure == "rejection_rate":
        return [one for own in by_parameter.values() for one in _rejections(own, measure)]
    if measure is not None:
        return [_performance(measure, own) for own in by_parameter.values()]
    series = [_numerical_error(summary), _estimator_differences(summary)]
    for name in list(by_parameter) if parameter else tested_parameters(cells)[:MOST_TESTED]:
        series += _rejections(by_parameter[name], "power")
    for name in (BIAS_IN_SE, "coverage"):
        series += [_performance(name, by_parameter[shown]) for shown in _telling(cells, name)]
    if any(one.failed for one in summary.convergence):
        rates = {
            (one.scenario, one.method): one.rate for one in summary.convergence if one.attempted
        }
        series.append(_Series("Convergence", "Converged", "percent", (), rates))
    return series


def _telling(cells: list[Performance], name: str) -> list[str]:
    """The first effect, and the parameter that is furthest from its target."""
    known = [one for one in cells if _shows(one, name)]
    if not known:
        return []
    first = next((one for one in known if one.parameter != INTERCEPT), known[0])
    worst = max(known, key=lambda one: abs(measure_of(one, name).value - target_of(one, name)))
    return list(dict.fromkeys((first.parameter, worst.parameter)))


def _shows(one: Performance, name: str) -> bool:
    enough = one.can_judge("bias" if name == BIAS_IN_SE else "coverage")
    by_default = name in (BIAS_IN_SE, "coverage")
    return math.isfinite(measure_of(one, name).value) and (enough or not by_default)


def _performance(name: str, cells: list[Performance]) -> _Series:
    shown = {(one.scenario, one.method): one for one in cells if _shows(one, name)}
    return _Series(
        title=f"{measure_title(name).partition(',')[0]}: {cells[0].parameter}",
        label=measure_title(name),
        scale=measure_scale(name),
        targets=[target_of(one, name) for one in cells],
        points={key: measure_of(one, name) for key, one in shown.items()},
        truths={key: one.truth for key, one in shown.items()},
    )


def _rejections(cells: list[Performance], otherwise: str) -> list[_Series]:
    """The type I error where the truth is 0, and apart from it the measure `otherwise`."""
    series = []
    if nulls := [one for one in cells if one.truth == 0]:
        title, rate = f"Type I error: {nulls[0].parameter}", _performance("rejection_rate", nulls)
        series.append(replace(rate, title=title, label="Type I error"))
    if others := [one for one in cells if one.truth != 0]:
        series.append(_performance(otherwise, others))
    return series


def _numerical_error(summary: Summary) -> _Series:
    points = {
        key: verdict.largest.in_se
        for key, verdict in summary.verdicts.items()
        if verdict.grade is not Grade.TOO_FEW and 0 < size(verdict.largest) < math.inf
    }
    title = "Numerical error, worst parameter"
    return _Series(title, "Discrepancy, in SEs", "log", [NEGLIGIBLE], points)


def _estimator_differences(summary: Summary) -> _Series:
    shown = [c for c in summary.differences if summary.can_judge(c) and 0 < size(c) < math.inf]
    groups = grouped(shown, lambda one: (one.scenario, one.method))
    points = {key: max(own, key=size).in_se for key, own in groups.items()}
    return _Series("Between estimators, at most", "Difference, in SEs", "log", (), points)


def _splits(series: _Series, key: _Key) -> bool:
    """Whether a method has several true values at one level of the key."""
    places = grouped(series.truths, lambda cell: (key.position[cell[0]], cell[1]))
    return any(len({series.truths[cell] for cell in cells}) > 1 for cells in places.values())


def _draw_line(
    series: _Series, x: Floats, cells: list[tuple[int, str]], pen: Pen, dashes: Any, axes: Axes
) -> None:
    value, _, _, lower, upper = np.array([series.points[cell] for cell in cells]).T
    places = np.unique(x)
    if len(places) < len(x):
        axes.plot(x, value, **pen.points(markersize=2.5, alpha=0.4))
    else:
        lower = np.maximum(lower, value / 10) if series.scale == "log" else lower
        axes.plot(segments(x, x), segments(lower, upper), color=pen.colour, linewidth=0.9)
    mean = geometric_mean if series.scale == "log" else fmean
    axes.plot(places, [mean(value[x == place]) for place in places], **pen.points(linestyle=dashes))


def _name_truths(dashes: dict[float, Any], axes: Axes) -> None:
    """In a row above the lines. Too many to tell apart go unnamed."""
    if len(dashes) > len(_DASHES):
        return
    low, high = axes.get_ylim()
    axes.set_yticks([tick for tick in axes.get_yticks() if low <= tick <= high])
    axes.set_ylim(low, high + 0.2 * (high - low) * math.ceil(len(dashes) / 3))
    axes.legend(
        [Line2D([], [], color=INK, linewidth=1, linestyle=own) for own in dashes.values()],
        [f"truth {stated(float(f'{truth:.3g}'))}" for truth in dashes],
        loc="upper center",
        ncols=3,
        fontsize=7,
        frameon=False,
        borderaxespad=0,
        columnspacing=0.8,
        handletextpad=0.4,
    )


def _draw(series: _Series, key: _Key, pens: dict[str, Pen], axes: Axes) -> None:
    truths = series.truths if _splits(series, key) else {}
    dashes = dict(zip(sorted(set(truths.values())), cycle(_DASHES)))
    by_method = grouped(series.points, lambda cell: cell[1])
    for rank, (method, own) in enumerate(by_method.items()):
        shift = 0.4 * ((rank + 0.5) / len(by_method) - 0.5)
        for truth, cells in grouped(own, truths.get).items():
            x = np.array([key.position[scenario] + shift for scenario, _ in cells])
            line = dashes.get(truth, "-" if key.numeric else "")
            _draw_line(series, x, cells, pens[method], line, axes)
    label_axis(axes.yaxis, series.label, series.scale)
    mark_target(axes.axhline, series.targets)
    if series.scale == "log":
        values = [*(point.value for point in series.points.values()), *series.targets]
        axes.set_ylim(min(values) / 4, 4 * max(values))
    if dashes:
        _name_truths(dashes, axes)
    label_axis(axes.xaxis, key.name)
    ticks = range(0, len(key.levels), math.ceil(len(key.levels) / _MOST_TICKS))
    # The names of scenarios have no axis label, and so have room for a second line.
    labels = [_tick_label(key.levels[at], _LABEL_ROOM // len(ticks), not key.name) for at in ticks]
    axes.set_xticks(ticks, labels, parse_math=False)
    axes.set_xlim(-0.5, len(key.levels) - 0.5)


def _tick_label(text: str, room: int, two_lines: bool) -> str:
    if not two_lines or len(text) <= room:
        return shortened(text, room)
    first, *rest = textwrap.wrap(text, room) or [""]
    return f"{shortened(first, room)}\n{shortened(' '.join(rest), room)}"
