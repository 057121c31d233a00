"""Points in time: seconds since the epoch for the engine, datetimes for users."""

from __future__ import annotations

from datetime import UTC, datetime

from django.conf import settings
from django.utils import timezone

from ..errors import InvalidDuration

LAST_INSTANT = datetime(9999, 1, 1, tzinfo=UTC).timestamp()


def to_datetime(seconds: float) -> datetime:
    return as_django_gives(datetime.fromtimestamp(seconds, UTC))


def as_django_gives(moment: datetime) -> datetime:
    """Aware, or in naive local time under `USE_TZ=False`, to compare with `timezone.now()`."""
    if settings.USE_TZ:
        return moment
    return timezone.make_naive(moment, timezone.get_default_timezone())


def as_aware(moment: datetime) -> datetime:
    if timezone.is_aware(moment):
        return moment
    return timezone.make_aware(moment, timezone.get_default_timezone())


def to_seconds(when: object) -> float:
    if not isinstance(when, datetime):
        raise InvalidDuration(f"A point in time must be a datetime, not {when!r}.")
    if settings.USE_TZ and timezone.is_naive(when):
        raise InvalidDuration(
            f"{when} has no time zone, so it could mean several instants. Give an aware datetime, "
            "for example from django.utils.timezone.make_aware()."
        )
    return min(max(as_aware(when).timestamp(), 0.0), LAST_INSTANT)
