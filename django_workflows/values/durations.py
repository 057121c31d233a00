"""Durations as people write them: "5 s", "1h 30m", "PT5M"."""

from __future__ import annotations

import re
import reprlib
from datetime import timedelta
from fractions import Fraction
from functools import lru_cache
from threading import TIMEOUT_MAX
from typing import TypeAlias

from ..errors import InvalidDuration

Duration: TypeAlias = timedelta | str

# Far enough to mean "never", near enough that now + duration is still a datetime.
MAX_DURATION = timedelta(days=365_250)
_MAX_TEXT_LENGTH = 100
_MICROSECOND = timedelta(microseconds=1)
_ZERO = timedelta(0)

_UNITS = {
    name: size // _MICROSECOND
    for size, names in {
        # Case folding turns the micro sign into the Greek letter.
        _MICROSECOND: "us \N{GREEK SMALL LETTER MU}s microsecond microseconds",
        timedelta(milliseconds=1): "ms msec msecs milli millis millisecond milliseconds",
        timedelta(seconds=1): "s sec secs second seconds",
        timedelta(minutes=1): "m min mins minute minutes",
        timedelta(hours=1): "h hr hrs hour hours",
        timedelta(days=1): "d day days",
        timedelta(weeks=1): "w wk wks week weeks",
    }.items()
    for name in names.split()
}
_CALENDAR_UNITS = {"mo", "mos", "mon", "mons", "month", "months", "y", "yr", "yrs", "year", "years"}

_NUMBER = r"(?:[0-9]++(?:\.[0-9]++)?|\.[0-9]++)"
_BARE_NUMBER = re.compile(rf"[+-]?{_NUMBER}")
_PART = re.compile(rf"({_NUMBER}) ?([^\W\d_]++)")
_PARTS = re.compile(rf"{_PART.pattern}(?:,? ?(?:and )?{_PART.pattern})*")
_ISO_UNITS = ("years", "months", "w", "d", "h", "min", "s")
_ISO = re.compile(
    r"p(?=.)(?:(N)y)?(?:(N)m)?(?:(N)w)?(?:(N)d)?(?:t(?=.)(?:(N)h)?(?:(N)m)?(?:(N)s)?)?".replace(
        "N", _NUMBER
    )
)

_HOW = 'Give a timedelta, or text such as "30 s", "15 min", "1h 30m", "2 days" or "PT5M".'
_NEGATIVE = "it is negative. Give zero or more."
_TOO_LONG = "it is longer than 1,000 years. Give a shorter one."
_NO_UNIT = (
    "a bare number could mean seconds or milliseconds. "
    'Add a unit, as in "30 s" or "250 ms", or give a timedelta.'
)


def parse_duration(value: object) -> timedelta:
    """Read a `timedelta` or text as a span of zero to 1,000 years."""
    if isinstance(value, str):
        if len(value) > _MAX_TEXT_LENGTH:
            raise _refuse(value, f"it has more than {_MAX_TEXT_LENGTH} characters. {_HOW}")
        return _parse_text(value)
    if isinstance(value, timedelta):
        if _ZERO <= value <= MAX_DURATION:
            return value
        raise _refuse(str(value), _NEGATIVE if value < _ZERO else _TOO_LONG)
    if isinstance(value, int | float) and not isinstance(value, bool):
        shown = value if abs(value) < 1e20 else "The number"
        raise InvalidDuration(f"{shown} is not a duration: {_NO_UNIT}")
    raise InvalidDuration(f"A value of type {type(value).__name__} is not a duration. {_HOW}")


@lru_cache(maxsize=1024)
def _parse_text(text: str) -> timedelta:
    clean = " ".join(text.casefold().split())
    if _BARE_NUMBER.fullmatch(clean):
        raise _refuse(text, _NO_UNIT)
    if clean.startswith("-"):
        raise _refuse(text, _NEGATIVE)
    if iso := _ISO.fullmatch(clean):
        parts = [part for part in zip(iso.groups(), _ISO_UNITS, strict=True) if part[0]]
    elif _PARTS.fullmatch(clean):
        parts = _PART.findall(clean)
    else:
        raise _refuse(text, f"it is not a series of numbers with units. {_HOW}")

    amounts: dict[int, Fraction] = {}
    for number, unit in parts:
        if unit in _CALENDAR_UNITS:
            if Fraction(number) == 0:
                continue
            raise _refuse(text, 'months and years vary in length. Give days, as in "30 days".')
        if unit not in _UNITS:
            raise _refuse(text, f"the unit {unit!r} is unknown. Use ms, s, min, h, days or weeks.")
        if _UNITS[unit] in amounts:
            raise _refuse(text, f"the unit {unit!r} comes twice. Give each unit once.")
        amounts[_UNITS[unit]] = Fraction(number)
    microseconds = round(sum(size * amount for size, amount in amounts.items()))
    if microseconds > MAX_DURATION // _MICROSECOND:
        raise _refuse(text, _TOO_LONG)
    return timedelta(microseconds=microseconds)


def _refuse(text: str, reason: str) -> InvalidDuration:
    return InvalidDuration(f"{reprlib.repr(text)} is not a duration: {reason}")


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
