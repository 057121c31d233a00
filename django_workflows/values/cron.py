"""Cron expressions: the instants, or slots, that one names in a time zone."""

from __future__ import annotations

import reprlib
from collections import deque
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import takewhile
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError

from ..errors import InvalidInput

_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_ANY_MOMENT = datetime(2000, 1, 1, tzinfo=UTC)


class Cron:
    """Times are seconds since the epoch: local times repeat, so they cannot be compared."""

    def __init__(self, expression: object, zone: object) -> None:
        self.expression = clean_expression(expression)
        self.zone = find_zone(zone)

    def slots_after(self, moment: float) -> Iterator[float]:
        fields = _NICKNAMES.get(self.expression, self.expression)
        for local in CronSim(fields, datetime.fromtimestamp(moment, self.zone)):
            # From inside the repeated autumn hour, cronsim may answer with the first of the two.
            if (slot := local.timestamp()) > moment:
                yield (moment := slot)

    def next_after(self, moment: float) -> float:
        return next(self.slots_after(moment))

    def slots_between(self, first: float, end: float) -> Iterator[float]:
        """The slot `first`, and those that follow it up to and including `end`."""
        yield first
        yield from takewhile(end.__ge__, self.slots_after(first))

    def latest_between(self, first: float, end: float) -> float:
        """The last of `slots_between`, found without walking through a long downtime."""
        span = 60.0
        while end - span > first and (near := self.next_after(end - span)) > end:
            span *= 4
        return deque(self.slots_between(near if end - span > first else first, end), 1)[0]


def clean_expression(expression: object) -> str:
    if not isinstance(expression, str):
        raise _refusal(expression, "it is not text")
    text = " ".join(expression.split())
    if text.lower() in _NICKNAMES:
        return text.lower()
    try:
        next(CronSim(text, _ANY_MOMENT))
    except CronSimError as error:
        cause = "there is no such nickname" if text.startswith("@") else str(error).lower()
        raise _refusal(text, cause) from None
    except StopIteration:
        raise _refusal(text, "no date ever matches it") from None
    return text


def _refusal(expression: object, cause: str) -> InvalidInput:
    return InvalidInput(
        f"The cron expression {reprlib.repr(expression)} cannot be used: {cause}. Give the minute, "
        f"hour, day, month and weekday, as in '0 9 * * 1-5', or one of {', '.join(_NICKNAMES)}."
    )


def find_zone(zone: object) -> ZoneInfo:
    name = str(zone).strip().replace(" ", "_")
    try:
        return ZoneInfo(name)
    except (LookupError, ValueError, OSError):
        spellings = {known.lower(): known for known in available_timezones()}
    if name.lower() in spellings:
        return ZoneInfo(spellings[name.lower()])
    raise InvalidInput(
        f"There is no time zone {reprlib.repr(str(zone))}. Give an IANA name, such as "
        "'Europe/Paris' or 'UTC'."
    )
