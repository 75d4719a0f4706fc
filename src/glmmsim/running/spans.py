"""Sets of replicate numbers, held as ranges so that their size does not grow with a study."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise
from typing import TypeVar

Key = TypeVar("Key")


def merged(spans: Iterable[range]) -> list[range]:
    """The same numbers in the fewest ranges, rising."""
    result: list[range] = []
    for span in sorted(spans, key=lambda span: span.start):
        if result and span.start <= result[-1].stop:
            result[-1] = range(result[-1].start, max(result[-1].stop, span.stop))
        else:
            result.append(span)
    return result


def gaps(held: Mapping[Key, Iterable[range]], wanted: range) -> Iterator[tuple[range, list[Key]]]:
    """Each stretch of `wanted` that some keys do not hold, with those keys."""
    spans = {key: merged(of_key) for key, of_key in held.items()}
    ends = {end for of_key in spans.values() for span in of_key for end in (span.start, span.stop)}
    cuts = sorted({wanted.start, wanted.stop, *(end for end in ends if end in wanted)})
    for start, stop in pairwise(cuts):
        lacking = [key for key, of_key in spans.items() if not _holds(of_key, start)]
        if lacking:
            yield range(start, stop), lacking


def _holds(spans: list[range], number: int) -> bool:
    position = bisect_right(spans, number, key=lambda span: span.start)
    return position > 0 and number in spans[position - 1]
