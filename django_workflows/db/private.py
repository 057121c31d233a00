"""The runner's own connections, which users' code can neither starve nor reconfigure."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from copy import deepcopy
from time import monotonic
from typing import Any

from django.db import Error, connections
from django.db.utils import load_backend

from ..conf import settings
from .notify import CHANNEL
from .session import Session

# A prepared plan outlives the table sizes that it was made for, so it must use indexes regardless.
_TUNING = (
    "SET enable_seqscan = off; SET enable_bitmapscan = off; SET jit = off; "
    "SET plan_cache_mode = force_generic_plan; SET statement_timeout = 0; SET lock_timeout = 0; "
    "SET default_transaction_isolation = 'read committed'; "
    # The default compression would take longer than all else in a commit of large results.
    "SELECT set_config(name, 'lz4', false) FROM pg_settings "
    "WHERE name = 'default_toast_compression' AND 'lz4' = ANY(enumvals); "
    # Were this process to freeze, other runners' heartbeats might be waiting for its locks.
    "SET idle_in_transaction_session_timeout = {milliseconds:.0f}"
)
_REPLAN_SECONDS = 1.0
"""Plans are made anew after this much time in queries, which bounds what a stale one can cost."""
NETWORK = {
    "connect_timeout": 10,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "keepalives_count": 3,
    "tcp_user_timeout": 15_000,
}


class PrivateSession(Session):
    """One thread at a time may use it. It connects on first use, and again after `reset()`."""

    def __init__(self, alias: str, on_notify: Callable[[], object] | None = None) -> None:
        configuration: dict[str, Any] = deepcopy(connections.settings[alias])
        configuration.update(AUTOCOMMIT=True, CONN_MAX_AGE=None, CONN_HEALTH_CHECKS=False)
        wrapper = load_backend(configuration["ENGINE"]).DatabaseWrapper
        if wrapper.vendor == "postgresql":
            from psycopg import IsolationLevel

            options = NETWORK | configuration["OPTIONS"] | {"pool": None}
            configuration["OPTIONS"] = options | {"isolation_level": IsolationLevel.READ_COMMITTED}
        super().__init__(wrapper(configuration, alias))
        self.connection.inc_thread_sharing()
        self._on_notify = on_notify
        self._raw_cursor: Any = None
        self._is_direct = False
        self._seconds_spent = 0.0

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
        if not (self._is_direct and self._on_notify and self.connection.connection):
            return None
        socket: int = self.connection.connection.fileno()
        return socket

    def reset(self) -> None:
        self._raw_cursor, self._is_direct = None, False
        with suppress(Error):
            self.connection.close()

    def _execute(self, query: str, parameters: dict[str, Any]) -> list[Any]:
        if self.is_sqlite:
            return super()._execute(query, parameters)
        with self.connection.wrap_database_errors:
            cursor = self._raw_cursor
            if cursor is None or cursor.connection is not self.connection.connection:
                cursor = self._raw_cursor = self._open_cursor()
            if self._seconds_spent > _REPLAN_SECONDS and self._is_direct:
                self._seconds_spent = 0.0
                cursor.connection.execute("DISCARD PLANS")
            started = monotonic()
            cursor.execute(query, parameters)
            self._seconds_spent += monotonic() - started
            return cursor.fetchall() if cursor.rownumber is not None else []

    def _open_cursor(self) -> Any:
        from .preparing import PreparingCursor, allow_preparing

        self.connection.ensure_connection()
        raw = self.connection.connection
        cursor = PreparingCursor(raw)
        # Behind a pooler, sessions are shared: nothing may be set, prepared or listened to.
        cursor.prepare = self._is_direct = allow_preparing(raw)
        if self._is_direct:
            milliseconds = min(settings().RUNNER_TIMEOUT.total_seconds(), 3600) * 1000
            raw.execute(_TUNING.format(milliseconds=milliseconds), prepare=False)
            if on_notify := self._on_notify:
                raw.add_notify_handler(lambda notification: on_notify())
                raw.execute(f"LISTEN {CHANNEL}", prepare=False)
        return cursor
