"""Durations as people write them: "5 s", "1h 30m", "PT5M".

`errors.RetryAfter` takes a duration, so this module cannot import `errors`. Use it through
`values.durations.parse_duration`, which raises `InvalidDuration`.
"""

from __future__ import annotations

import re
import reprlib
from datetime import timedelta
from fractions import Fraction
from functools import lru_cache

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


def parse(value: object, error: type[ValueError]) -> timedelta:
    """Read a `timedelta` or text as a span of zero to 1,000 years, or raise `error`."""
    try:
        return _parse(value)
    except ValueError as refusal:
        raise error(str(refusal)) from None


def _parse(value: object) -> timedelta:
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
        raise ValueError(f"{shown} is not a duration: {_NO_UNIT}")
    raise ValueError(f"A value of type {type(value).__name__} is not a duration. {_HOW}")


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


def _refuse(text: str, reason: str) -> ValueError:
    return ValueError(f"{reprlib.repr(text)} is not a duration: {reason}")
