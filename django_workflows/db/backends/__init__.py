"""All that differs between PostgreSQL and SQLite."""

from __future__ import annotations

from typing import Any

from django.core.exceptions import ImproperlyConfigured

from .base import Backend
from .postgresql import PostgreSQL
from .sqlite import SQLite

BACKENDS: dict[str, Backend] = {"postgresql": PostgreSQL(), "sqlite": SQLite()}
"""By Django's name for the vendor."""


def backend_of(connection: Any) -> Backend:
    try:
        return BACKENDS[connection.vendor]
    except KeyError:
        raise ImproperlyConfigured(
            f"Workflows need PostgreSQL or SQLite, but the database {connection.alias!r} is "
            f"{connection.display_name}."
        ) from None
