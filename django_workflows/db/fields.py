"""A datetime column that means the same instant under any settings."""

from __future__ import annotations

from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from django.db import models

from ..values.instants import as_aware
from .backends import backend_of

if TYPE_CHECKING:
    _DateTimeField = models.DateTimeField[Any, Any]
else:
    _DateTimeField = models.DateTimeField


class InstantField(_DateTimeField):
    """Stores UTC. On SQLite, Django may store local time, which repeats an hour each autumn."""

    def get_db_prep_value(self, value: Any, connection: Any, prepared: bool = False) -> Any:
        value = value if prepared else self.get_prep_value(value)
        if not isinstance(value, datetime):
            return value
        return backend_of(connection).store_instant(as_aware(value).astimezone(UTC))

    def from_db_value(self, value: datetime | None, expression: Any, connection: Any) -> Any:
        return None if value is None else backend_of(connection).load_instant(value)
