"""The bar chart of how instances ended, as shapes for an SVG that stretches to any width."""

from __future__ import annotations

from datetime import datetime, timedelta
from math import ceil, log10
from typing import NamedTuple

from django.utils import timezone
from django.utils.formats import date_format

from ..monitoring.statistics import Outcomes, Period
from ..status import Status
from ..values.durations import format_duration
from ..values.instants import as_aware

_STACK: tuple[str, ...] = (Status.ERRORED, Status.TERMINATED, Status.COMPLETE)
_LABELS = 6


class Column(NamedTuple):
    period: Period
    time: str
    x: str
    blocks: list[tuple[str, str, str]]
    """A status, and the top and the height of its block."""


class Chart:
    def __init__(self, outcomes: Outcomes) -> None:
        periods = outcomes.periods
        self.shortened = outcomes.shortened
        self.totals = {status: sum(getattr(each, status) for each in periods) for status in _STACK}
        self.is_empty = not any(self.totals.values())
        self.top = _round_up(max(sum(getattr(each, key) for key in _STACK) for each in periods))
        self.middle = self.top // 2
        self.period = format_duration(outcomes.width)
        self.width = f"{0.78 / len(periods):.3%}"
        self._format = _time_format(outcomes.width)
        self.columns = [
            Column(each, self._time(each.start), f"{index / len(periods):.3%}", self._blocks(each))
            for index, each in enumerate(periods)
        ]
        self.labels = self.columns[:: ceil(len(periods) / _LABELS)]

    def _time(self, moment: datetime) -> str:
        return date_format(timezone.localtime(as_aware(moment)), self._format)

    def _blocks(self, period: Period) -> list[tuple[str, str, str]]:
        blocks, top = [], 1.0
        for status in _STACK:
            if count := getattr(period, status):
                # One failure among thousands must still show.
                height = max(count / self.top, 0.012)
                top -= height
                blocks.append((status, f"{top:.2%}", f"{height:.2%}"))
        return blocks


def _time_format(width: timedelta) -> str:
    if width < timedelta(minutes=1):
        return "H:i:s"
    return "H:i" if width < timedelta(hours=1) else "D H:i" if width < timedelta(hours=6) else "j M"


def _round_up(count: int) -> int:
    """To a round number whose half is whole."""
    unit = 10 ** int(log10(max(count, 1)))
    rounds = (unit * factor for factor in (1, 2, 4, 6, 8, 10))
    return int(next(each for each in rounds if each >= max(count, 2)))
