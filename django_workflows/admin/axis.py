"""A time axis on which seconds of work stay visible beside days of waiting."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable
from datetime import timedelta
from itertools import accumulate, pairwise
from typing import NamedTuple

from ..values.durations import format_duration

_MOST_FOLDS = 3
_FOLD_WIDTH = 0.2
_FOLD_RATIO = 10
"""A quiet stretch is folded when it is this many times as long as all the shorter ones together."""
_MOST_TICKS = 6
_TICK_SECONDS = sorted(
    [digit * 10.0**power for power in range(-3, 1) for digit in (1, 2, 5)]
    + [unit * count for unit in (1, 60) for count in (10, 15, 30, 60, 120, 300)]
    + [3600 * count for count in (12, 24, 48, 168, 720, 2160, 8760)]
)


class Span(NamedTuple):
    """Percentages of the axis, as SVG takes them under any locale."""

    x: str
    width: str = "0"
    label: str = ""


def elapsed(seconds: float) -> str:
    return format_duration(timedelta(seconds=round(max(seconds, 0), 3)))


class Axis:
    def __init__(self, moments: Iterable[float]) -> None:
        """`moments` are all the times at which something happened."""
        times = sorted(set(moments))
        if len(times) == 1:
            times.append(times[0] + 0.001)
        gaps = [end - start for start, end in pairwise(times)]
        folded = _longest_apart(gaps)
        unfolded = sum(gap for index, gap in enumerate(gaps) if index not in folded)
        scale = (1 - _FOLD_WIDTH * len(folded)) / unfolded
        widths = [_FOLD_WIDTH if index in folded else gap * scale for index, gap in enumerate(gaps)]
        self.times = times
        self._places = [0, *accumulate(widths)]
        self.folds = [
            self.span(times[index], times[index + 1])._replace(label=elapsed(gaps[index]))
            for index in sorted(folded)
        ]
        self.ticks = [] if folded else self._ticks()

    def place(self, moment: float) -> float:
        index = min(max(bisect_right(self.times, moment), 1), len(self.times) - 1)
        start, end = self.times[index - 1 : index + 1]
        left, right = self._places[index - 1 : index + 1]
        return left + (right - left) * min(max((moment - start) / (end - start), 0), 1)

    def span(self, start: float, end: float) -> Span:
        left = self.place(start)
        # SVG draws nothing, not even the outline, of a rectangle with no width.
        return Span(f"{left:.2%}", f"{max(self.place(end) - left, 0.001):.2%}")

    def _ticks(self) -> list[Span]:
        start, length = self.times[0], self.times[-1] - self.times[0]
        step = next((each for each in _TICK_SECONDS if each * _MOST_TICKS >= length), length / 4)
        offsets = [step * count for count in range(_MOST_TICKS) if step * count < 0.93 * length]
        return [Span(f"{self.place(start + each):.2%}", label=elapsed(each)) for each in offsets]


def _longest_apart(gaps: list[float]) -> set[int]:
    """The few gaps that dwarf all the others."""
    longest = sorted(range(len(gaps)), key=gaps.__getitem__, reverse=True)
    for count in range(min(_MOST_FOLDS, len(gaps) - 1), 0, -1):
        rest = sum(gaps[index] for index in longest[count:])
        # With under a second left, folding would only magnify noise.
        if rest >= 1 and gaps[longest[count - 1]] > _FOLD_RATIO * rest:
            return set(longest[:count])
    return set()
