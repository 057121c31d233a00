"""Reading and showing durations."""

from __future__ import annotations

from datetime import timedelta
from threading import TIMEOUT_MAX
from typing import TypeAlias

from .. import duration_parser
from ..errors import InvalidDuration

Duration: TypeAlias = timedelta | str

_ZERO = timedelta(0)


def parse_duration(value: object) -> timedelta:
    return duration_parser.parse(value, InvalidDuration)


def waitable(seconds: float) -> float:
    """Cut to the longest wait that a lock, a queue or a future takes."""
    return min(seconds, TIMEOUT_MAX)


def format_duration(duration: timedelta) -> str:
    """Show a duration to people, cut to its two largest units: "40 s", "2 h 5 min"."""
    if duration < _ZERO:
        return f"-{format_duration(-duration)}"
    if _ZERO < duration < timedelta(milliseconds=1):
        return f"{duration.microseconds} us"
    if _ZERO < duration < timedelta(seconds=1):
        return f"{duration.microseconds // 1000} ms"
    if duration < timedelta(minutes=1):
        return f"{duration // timedelta(milliseconds=100) / 10:g} s"
    minutes, seconds = divmod(duration.seconds, 60)
    hours, minutes = divmod(minutes, 60)
    days = (duration.days, "day" if duration.days == 1 else "days")
    parts = [days, (hours, "h"), (minutes, "min"), (seconds, "s")]
    while not parts[0][0]:
        del parts[0]
    return " ".join(f"{count} {unit}" for count, unit in parts[:2] if count)
