"""Providers carry a value, such as the tenant, from `start()` to a workflow and its callbacks."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from datetime import datetime, timedelta
from typing import Any, Protocol, runtime_checkable

from django.utils import timezone, translation

__all__ = ["Language", "Provider", "TimeZone"]


@runtime_checkable
class Provider(Protocol):
    def capture(self) -> Any:
        """The current value, which must be storable, or None."""

    def enter(self, value: Any) -> AbstractContextManager[object]:
        """Make `value` current, and afterwards restore what was there."""


class Language:
    """The starter's active language."""

    def capture(self) -> str | None:
        return translation.get_language()

    def enter(self, value: str | None) -> AbstractContextManager[object]:
        return nullcontext() if value is None else translation.override(value)


class TimeZone:
    """The starter's current time zone: its name, or else its offset in minutes."""

    def capture(self) -> str | int:
        zone = timezone.get_current_timezone()
        name: str | None = getattr(zone, "key", None) or getattr(zone, "zone", None)
        return name or (datetime.now(zone).utcoffset() or timedelta()) // timedelta(minutes=1)

    def enter(self, value: str | int | None) -> AbstractContextManager[object]:
        if value is None or value == self.capture():
            return nullcontext()
        is_name = isinstance(value, str)
        return timezone.override(value if is_name else timezone.get_fixed_timezone(value))  # type: ignore[arg-type]
