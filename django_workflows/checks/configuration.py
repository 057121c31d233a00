"""Checks of the settings and the database."""

from __future__ import annotations

import re
import sqlite3
from collections.abc import Iterator
from datetime import timedelta
from difflib import get_close_matches
from typing import Any

from django.core.checks import CheckMessage, Error, Warning, register
from django.core.exceptions import ImproperlyConfigured
from django.db import connections
from pydantic import ValidationError

from ..conf import Settings, read_settings
from ..context.providers import providers
from ..db.backends import BACKENDS
from ..models.tables import database_alias
from ..values.durations import format_duration

TAG = "workflows"
_OLDEST_SQLITE = (3, 35)


@register(TAG)
def check_settings(**kwargs: Any) -> list[CheckMessage]:
    try:
        read_settings()
        providers()
    except ValidationError as error:
        return [_explain(issue) for issue in error.errors()]
    except ImproperlyConfigured as error:
        hint = "WORKFLOWS['CONTEXT'] lists the dotted paths of classes that take no arguments."
        return [Error(str(error), hint, id="django_workflows.E002")]
    return []


def _explain(issue: Any) -> Error:
    name = str(issue["loc"][0]) if issue["loc"] else None
    if name is None:
        hint = 'Write it as WORKFLOWS = {"RUNNER_TIMEOUT": "10 s"}.'
        return Error("WORKFLOWS must be a dict.", hint, id="django_workflows.E002")
    if name not in Settings.model_fields:
        close = get_close_matches(name.strip().upper(), Settings.model_fields, 1)
        known = f"The settings are: {', '.join(Settings.model_fields)}."
        hint = f"Did you mean {close[0]!r}?" if close else known
        return Error(f"WORKFLOWS has no setting {name!r}.", hint, id="django_workflows.E001")
    default = Settings.model_fields[name].default
    default = format_duration(default) if isinstance(default, timedelta) else default
    return Error(
        f"WORKFLOWS[{name!r}] is invalid: {issue['msg'].removeprefix('Value error, ')}",
        hint=f"Correct it, or remove it to get the default, {default!r}.",
        id="django_workflows.E002",
    )


@register(TAG)
def check_database(**kwargs: Any) -> list[CheckMessage]:
    connection: Any = connections[database_alias()]
    if connection.vendor not in BACKENDS:
        return [
            Error(
                f"Workflows cannot be stored in {connection.display_name}.",
                hint="Use PostgreSQL or SQLite, or route django_workflows to a database that is.",
                id="django_workflows.E003",
            )
        ]
    if connection.vendor == "sqlite":
        return list(_check_sqlite(connection))
    if connection.Database.__name__ == "psycopg":
        return []
    return [
        Error(
            f"Workflows need psycopg 3, but Django is using {connection.Database.__name__}.",
            hint="Install django-durable-workflows[postgres].",
            id="django_workflows.E004",
        )
    ]


def _check_sqlite(connection: Any) -> Iterator[CheckMessage]:
    if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
        yield Error(
            f"Workflows need SQLite 3.35 or later, but Python has {sqlite3.sqlite_version}.",
            hint="Upgrade SQLite, or use PostgreSQL.",
            id="django_workflows.E005",
        )
    if connection.is_in_memory_db():
        return
    options = connection.settings_dict["OPTIONS"]
    if not re.search(r"journal_mode\W+wal", options.get("init_command", ""), re.IGNORECASE):
        yield Warning(
            "Without SQLite's WAL mode, a runner's writes block the site's reads.",
            hint='Add "init_command": "PRAGMA journal_mode=WAL" to the database\'s OPTIONS.',
            id="django_workflows.W001",
        )
    if (options.get("transaction_mode") or "").upper() not in ("IMMEDIATE", "EXCLUSIVE"):
        yield Warning(
            "Beside a runner, the site's transactions may fail with 'database is locked'.",
            hint='Add "transaction_mode": "IMMEDIATE" to the database\'s OPTIONS.',
            id="django_workflows.W002",
        )
