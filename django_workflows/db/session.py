"""Running statements on one of Django's connections."""

from __future__ import annotations

from contextlib import AbstractContextManager
from datetime import UTC, datetime
from typing import Any

from pydantic_core import to_json

from . import clock
from .backends import backend_of
from .dialect import Statement


class Session:
    def __init__(self, connection: Any) -> None:
        self.connection = connection
        self.alias: str = connection.alias
        self.backend = backend_of(connection)
        self.dialect = self.backend.dialect

    def read(self, query: str, **parameters: Any) -> list[Any]:
        return self._execute(query, self._bind(parameters))

    def write(self, statement: Statement, **parameters: Any) -> list[Any]:
        if not self.backend.has_one_writer:
            return self._execute(statement[0], self._bind(parameters))
        with self.atomic():
            # Under the write lock, so that the statement's time is not from before a long wait.
            self._bind(parameters)
            results = [self._execute(query, parameters) for query in statement]
        return results[0]

    def atomic(self) -> AbstractContextManager[object]:
        """A transaction that will write, or a savepoint in the caller's."""
        return self.backend.atomic(self.connection)

    def seconds_now(self) -> float:
        return (
            self._own_time() or self.read(f"SELECT {self.dialect.seconds(self.dialect.now)}")[0][0]
        )

    def now(self) -> datetime:
        """The database's clock."""
        return datetime.fromtimestamp(self.seconds_now(), UTC)

    def _bind(self, parameters: dict[str, Any]) -> dict[str, Any]:
        for name, value in parameters.items():
            if type(value) in (list, dict):
                parameters[name] = to_json(value).decode()
        parameters["now"] = self._own_time()
        return parameters

    def _own_time(self) -> float | None:
        if clock.simulation is not None:
            return clock.simulation.now()
        return self.backend.local_time()

    def _execute(self, query: str, parameters: dict[str, Any]) -> list[Any]:
        return self.backend.execute(self.connection, query, parameters)
