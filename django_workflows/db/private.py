"""The runner's own connections, which users' code can neither starve nor reconfigure."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from copy import deepcopy
from typing import Any

from django.db import Error, connections

from ..internals.django import unshared_connection
from .backends import backend_of
from .session import Session


class PrivateSession(Session):
    """One thread at a time may use it. It connects on first use, and again after `reset()`."""

    def __init__(self, alias: str, on_notify: Callable[[str], object] | None = None) -> None:
        configuration: dict[str, Any] = deepcopy(connections.settings[alias])
        configuration.update(AUTOCOMMIT=True, CONN_MAX_AGE=None, CONN_HEALTH_CHECKS=False)
        backend = backend_of(connections[alias])
        configuration["OPTIONS"] = backend.private_options(configuration["OPTIONS"])
        super().__init__(unshared_connection(alias, configuration))
        self._on_notify = on_notify
        self._executor = backend.executor(self.connection, on_notify)

    def adopt_thread(self) -> None:
        """Have the ORM use this connection on the calling thread."""
        connections[self.alias] = self.connection

    @contextmanager
    def atomic(self) -> Iterator[None]:
        # Django finds a transaction's connection by its alias.
        threads_own = connections[self.alias]
        self.adopt_thread()
        try:
            with super().atomic():
                yield
        finally:
            connections[self.alias] = threads_own

    @property
    def notifications(self) -> int | None:
        """A socket that turns readable on a notification, which the next query takes in."""
        return self._executor.notifications()

    def reset(self) -> None:
        self._executor = self.backend.executor(self.connection, self._on_notify)
        with suppress(Error):
            self.connection.close()

    def _execute(self, query: str, parameters: dict[str, Any]) -> list[Any]:
        return self._executor.execute(query, parameters)
