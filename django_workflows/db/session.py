"""Running statements on one of Django's connections."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from datetime import UTC, datetime
from math import inf
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.db import transaction
from pydantic_core import to_json

from . import clock
from .dialect import DIALECTS, Statement

# psycopg is there only for PostgreSQL.
with suppress(ImportError):
    from . import preparing


class Session:
    turn: AbstractContextManager[object] = nullcontext()
    """Held around each write transaction. Runners on SQLite set it, to take turns."""

    def __init__(self, connection: Any) -> None:
        self.connection = connection
        self.alias: str = connection.alias
        self.is_sqlite: bool = connection.vendor == "sqlite"
        if connection.vendor not in DIALECTS:
            raise ImproperlyConfigured(
                f"Workflows need PostgreSQL or SQLite, but the database {self.alias!r} is "
                f"{connection.display_name}."
            )
        self.dialect = DIALECTS[connection.vendor]

    def read(self, query: str, **parameters: Any) -> list[Any]:
        return self._execute(query, self._bind(parameters))

    def write(self, statement: Statement, **parameters: Any) -> list[Any]:
        if not self.is_sqlite:
            return self._execute(statement[0], self._bind(parameters))
        with self.atomic():
            self._bind(parameters)
            results = [self._execute(query, parameters) for query in statement]
        return results[0]

    def _bind(self, parameters: dict[str, Any]) -> dict[str, Any]:
        for name, value in parameters.items():
            if type(value) in (list, dict):
                parameters[name] = to_json(value).decode()
        parameters["now"] = self._own_time()
        return parameters

    def _own_time(self) -> float | None:
        if clock.simulation is not None:
            return clock.simulation.now()
        return time.time() if self.is_sqlite else None

    def _execute(self, query: str, parameters: dict[str, Any]) -> list[Any]:
        with self._cursor() as cursor:
            cursor.execute(query, parameters)
            return cursor.fetchall() if self.is_sqlite or cursor.rownumber is not None else []

    def _cursor(self) -> Any:
        connection = self.connection
        cursor = connection.cursor()
        # Django would log a prepared statement as None.
        if not (self.is_sqlite or connection.needs_rollback or connection.queries_logged):
            with connection.wrap_database_errors:
                if preparing.is_worth_preparing(connection.connection):
                    cursor.cursor = preparing.PreparingCursor(connection.connection)
        return cursor

    def seconds_now(self) -> float:
        return (
            self._own_time() or self.read(f"SELECT {self.dialect.seconds(self.dialect.now)}")[0][0]
        )

    def now(self) -> datetime:
        """The database's clock."""
        return datetime.fromtimestamp(self.seconds_now(), UTC)

    @contextmanager
    def atomic(self) -> Iterator[None]:
        """A transaction that will write, or a savepoint in the caller's."""
        connection = self.connection
        if not self.is_sqlite or connection.in_atomic_block:
            with transaction.atomic(self.alias):
                yield
            return
        # A deferred transaction that reads first fails at once, rather than waits, when it writes.
        connection.ensure_connection()
        mode, connection.transaction_mode = connection.transaction_mode, "IMMEDIATE"
        try:
            with self.turn, transaction.atomic(self.alias):
                yield
        finally:
            connection.transaction_mode = mode

    def uptime(self) -> float:
        """For how many seconds the server has been up."""
        if self.is_sqlite:
            return inf
        query = "SELECT date_part('epoch', now() - pg_postmaster_start_time())"
        return float(self.read(query)[0][0])

    def try_lock(self, name: str) -> bool:
        """Take a named lock until the transaction ends, unless another has it."""
        query = "SELECT pg_try_advisory_xact_lock(hashtextextended(%(name)s, 0))"
        return self.is_sqlite or bool(self.read(query, name=f"django_workflows {name}")[0][0])

    def interrupt(self) -> None:
        """Cancel the running query, from another thread."""
        if self.is_sqlite:
            self.connection.connection.interrupt()
        else:
            self.connection.connection.cancel_safe()
