"""Numbers and lists as a reader wants them, in plain ASCII so that any terminal shows them."""

import math
from collections.abc import Iterable

from glmmsim.analysis.measures.uncertainty import Measure

MISSING = "-"
_MOST_DECIMALS = 6
_LARGEST_PLAIN = 1e6


def figure(value: float, digits: int = 3) -> str:
    """A number to so many significant digits, with an exponent only where it is needed."""
    if math.isnan(value):
        return MISSING
    if value == 0 or math.isinf(value):
        return f"{value + 0.0:g}"
    if not 1e-4 <= abs(value) < _LARGEST_PLAIN:
        return f"{value:.{digits - 1}e}".replace("e-0", "e-").replace("e+0", "e").replace("+", "")
    rounded = float(f"{value:.{digits}g}")
    return f"{value:,.{max(digits - 1 - math.floor(math.log10(abs(rounded))), 0)}f}"


def stated(value: float) -> str:
    """A number that someone chose, such as a true value, without padding zeros."""
    return MISSING if math.isnan(value) else f"{value:.6g}".replace("e-0", "e-")


def decimals_for(mcse: float) -> int | None:
    """The decimals that show a Monte Carlo SE to one or two digits, if plain decimals can."""
    if not 0 < mcse < _LARGEST_PLAIN:
        return None
    decimals = max(-math.floor(math.log10(mcse / 3)), 0)
    return decimals if decimals <= _MOST_DECIMALS else None


def rounded(value: float, decimals: int | None) -> str:
    if decimals is None or not abs(value) < _LARGEST_PLAIN:
        return figure(value)
    return f"{round(value, decimals) + 0.0:,.{decimals}f}"


def with_error(measure: Measure, decimals: int | None = None, label: str = "") -> str:
    """`-0.094 (0.010)`: a figure and its Monte Carlo SE, to the digits that the SE supports."""
    if math.isnan(measure.value) or math.isnan(measure.mcse):
        return figure(measure.value)
    decimals = decimals_for(measure.mcse) if decimals is None else decimals
    error = figure(measure.mcse, 1) if decimals is None else rounded(measure.mcse, decimals)
    if decimals is not None and measure.mcse > 0 and round(measure.mcse, decimals) == 0:
        error = f"<{rounded(10.0**-decimals, decimals)}"
    return f"{rounded(measure.value, decimals)} ({label}{error})"


def percent(rate: float, sign: str = "%") -> str:
    """To one decimal, or to more where that would round a rate to 0% or 100%."""
    if not abs(rate) < _LARGEST_PLAIN:
        return MISSING if math.isnan(rate) else figure(100 * rate) + sign
    margin = min(rate, 1 - rate)
    decimals = -math.floor(math.log10(100 * margin)) if 1e-9 < margin < 0.0005 else 1
    return f"{round(100 * rate, decimals) + 0.0:,.{decimals}f}{sign}"


def level(fraction: float) -> str:
    """A nominal level, such as `95%`."""
    return f"{100 * fraction:.6g}%"


def with_range(rate: Measure, sign: str = "%") -> str:
    """`94.2% (91.8 to 95.9)`: a rate and its Wilson limits."""
    if math.isnan(rate.value):
        return MISSING
    return f"{percent(rate.value, sign)} ({percent(rate.lower, '')} to {percent(rate.upper, '')})"


def duration(seconds: float) -> str:
    if math.isnan(seconds):
        return MISSING
    return f"{figure(seconds, 2)} s" if seconds >= 1 else f"{figure(1000 * seconds, 2)} ms"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def tallied(counts: Iterable[tuple[object, int]]) -> str:
    """`separation 12, unverified 1`."""
    return ", ".join(f"{name} {count:,}" for name, count in counts)


def about(count: float) -> str:
    """A number of replicates, rounded up to two digits."""
    if not count <= 1e7:
        return "more than ten million"
    step = 10 ** max(math.floor(math.log10(max(count, 1))) - 1, 0)
    return f"about {math.ceil(count / step) * step:,}"


def listed(items: Iterable[str], most: int = 6, last: str = "and") -> str:
    """`a, b and c`, each once."""
    names = list(dict.fromkeys(items))
    if len(names) > most:
        names[most - 1 :] = [f"{len(names) - most + 1:,} others"]
    return f" {last} ".join(filter(None, (", ".join(names[:-1]), *names[-1:])))
