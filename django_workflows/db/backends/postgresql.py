"""PostgreSQL, through psycopg 3."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from secrets import token_hex
from time import monotonic
from typing import Any

from django.db import Error, InterfaceError, OperationalError

from ...conf import settings
from ...internals.django import close_pool, cursor_with, django_errors
from ..dialect import Columns, Dialect, Statement
from .base import Backend, Executor, Reader, Watchdog
from .postgresql_watchdog import NetworkWatchdog, terminate_backends

# A project on SQLite need not have psycopg.
with suppress(ImportError):
    from psycopg import IsolationLevel

    from .postgresql_prepared import PreparingCursor, allow_preparing, cursor_if_busy

_CHANNEL = "django_workflows"
# Lost or refused connections, a server that is going down or coming up, a failover's old primary.
_OUTAGES = ("08", "53300", "57P", "25P03", "25006")
# A serialization failure, a deadlock, a full disk.
_CONFLICTS = ("40001", "40P01", "53100")
_FULL = ("too many clients", "too many connections", "connection slots", "no more connections")
# DISCARD ALL would also drop the statements that psycopg has prepared, without its knowing.
_RESET = (
    "CLOSE ALL; SET SESSION AUTHORIZATION DEFAULT; RESET ALL; UNLISTEN *; "
    "DISCARD TEMP; DISCARD SEQUENCES; SELECT pg_advisory_unlock_all()"
)
_RESET_OBSTACLES = (
    "SELECT pg_backend_pid(), EXISTS (SELECT FROM pg_prepared_statements WHERE from_sql)"
)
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
_NETWORK = {
    "connect_timeout": 10,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "keepalives_count": 3,
    "tcp_user_timeout": 15_000,
}


class PostgreSQL(Backend):
    has_notifications = True

    def __init__(self) -> None:
        self.dialect = PostgreSQLDialect()

    def execute(self, connection: Any, query: str, parameters: dict[str, Any]) -> list[Any]:
        with cursor_with(connection, cursor_if_busy) as cursor:
            cursor.execute(query, parameters)
            return _rows(cursor)

    def interrupt(self, raw: Any) -> None:
        raw.cancel_safe()

    def reset_session(self, raw: Any) -> bool:
        pid, has_prepared = raw.execute(_RESET_OBSTACLES, prepare=False).fetchone()
        # Behind a pooler the session is shared, and a reset would also lose the connection's name.
        if has_prepared or pid != raw.info.backend_pid:
            return False
        raw.execute(_RESET, prepare=False)
        return True

    def try_lock(self, session: Reader, name: str) -> bool:
        query = "SELECT pg_try_advisory_xact_lock(hashtextextended(%(name)s, 0))"
        return bool(session.read(query, name=f"django_workflows {name}")[0][0])

    def notify(self, connection: Any, payload: str = "") -> None:
        with connection.cursor() as cursor:
            cursor.execute(f"NOTIFY {_CHANNEL}, '{payload}'")

    def is_outage(self, error: Error) -> bool:
        state: str | None = getattr(error.__cause__, "sqlstate", "")
        if state is None:
            # psycopg itself raised it, with no word from the server.
            return isinstance(error, OperationalError | InterfaceError)
        return state.startswith(_OUTAGES)

    def is_full(self, error: Error) -> bool:
        # libpq gives no code for an error while connecting.
        return self.is_outage(error) and any(words in str(error) for words in _FULL)

    def is_conflict(self, error: Error) -> bool:
        return getattr(error.__cause__, "sqlstate", None) in _CONFLICTS

    def uptime(self, session: Reader) -> float:
        query = "SELECT date_part('epoch', now() - pg_postmaster_start_time())"
        return float(session.read(query)[0][0])

    @contextmanager
    def configure_runner(self, connection: Any) -> Iterator[Watchdog]:
        """Name the connections that open from now on, and have them notice a dead network."""
        name, options = f"workflows-{token_hex(6)}", connection.settings_dict["OPTIONS"]
        label = f"{name} {options.get('application_name', '')}".strip()
        close_pool(connection)
        connection.settings_dict["OPTIONS"] = _NETWORK | options | {"application_name": label}
        try:
            with closing(NetworkWatchdog(connection.alias, name)) as watchdog:
                yield watchdog
        finally:
            # A pool that was made meanwhile would go on giving its connections the runner's name.
            close_pool(connection)
            connection.settings_dict["OPTIONS"] = options

    def private_options(self, options: dict[str, Any]) -> dict[str, Any]:
        return _NETWORK | options | {"pool": None, "isolation_level": IsolationLevel.READ_COMMITTED}

    def executor(self, connection: Any, on_notify: Callable[[str], object] | None) -> Executor:
        return _PreparingExecutor(self, connection, on_notify)

    def end_transactions(self, session: Reader, name: str) -> None:
        if name:
            terminate_backends(session, "xact_start IS NOT NULL", name=name)


class _PreparingExecutor(Executor):
    """Prepares every query, and bypasses Django's cursor."""

    def __init__(
        self, backend: Backend, connection: Any, on_notify: Callable[[str], object] | None
    ) -> None:
        super().__init__(backend, connection)
        self._on_notify = on_notify
        self._cursor: Any = None
        self._is_direct = False
        self._seconds_spent = 0.0

    def execute(self, query: str, parameters: dict[str, Any]) -> list[Any]:
        with django_errors(self._connection):
            cursor = self._cursor
            if cursor is None or cursor.connection is not self._connection.connection:
                cursor = self._cursor = self._open_cursor()
            if self._seconds_spent > _REPLAN_SECONDS and self._is_direct:
                self._seconds_spent = 0.0
                cursor.connection.execute("DISCARD PLANS")
            started = monotonic()
            cursor.execute(query, parameters)
            self._seconds_spent += monotonic() - started
            return _rows(cursor)

    def notifications(self) -> int | None:
        if not (self._is_direct and self._on_notify and self._connection.connection):
            return None
        socket: int = self._connection.connection.fileno()
        return socket

    def _open_cursor(self) -> Any:
        self._connection.ensure_connection()
        raw = self._connection.connection
        cursor = PreparingCursor(raw)
        # Behind a pooler, sessions are shared: nothing may be set, prepared or listened to.
        cursor.prepare = self._is_direct = allow_preparing(raw)
        if self._is_direct:
            milliseconds = min(settings().RUNNER_TIMEOUT.total_seconds(), 3600) * 1000
            raw.execute(_TUNING.format(milliseconds=milliseconds), prepare=False)
            if on_notify := self._on_notify:
                raw.add_notify_handler(lambda notification: on_notify(notification.payload))
                raw.execute(f"LISTEN {_CHANNEL}", prepare=False)
        return cursor


class PostgreSQLDialect(Dialect):
    # Not clock_timestamp(), which no index can be searched by.
    now = "COALESCE(to_timestamp(%(now)s::float8), statement_timestamp())"
    # FOR UPDATE would block the foreign-key checks of senders.
    true, false = "true", "false"
    lock = "FOR NO KEY UPDATE SKIP LOCKED"

    def instant(self, seconds: str) -> str:
        return f"to_timestamp({seconds})"

    def seconds(self, instant: str) -> str:
        return f"date_part('epoch', {instant})"

    def rows(self, parameter: str, columns: Columns) -> str:
        return f"json_to_recordset(%({parameter})s::json) AS r({_declare(columns)})"

    def entries(self, parameter: str, columns: Columns) -> str:
        values = ", ".join(
            f"(value ->> '{name}')::{kind} AS {name}" for name, kind in columns.items()
        )
        return f"(SELECT key::bigint AS id, {values} FROM jsonb_each(%({parameter})s::jsonb)) r"

    def json_object(self, pairs: str) -> str:
        return f"json_build_object({pairs})::text"

    def size(self, text: str) -> str:
        return f"octet_length({text})"

    def among(self, select: str) -> str:
        return f"= ANY(ARRAY({select}))"

    def probe(self, table: str, columns: str, clauses: str, *, optional: bool = False) -> str:
        join = "LEFT JOIN" if optional else "JOIN"
        return f"{join} LATERAL (SELECT {columns} FROM {table} {clauses}) p ON true"

    def next_group(self, table: str, where: str, after: Mapping[str, str]) -> str:
        columns, values = ", ".join(after), ", ".join(after.values())
        return f"""(
            SELECT id FROM {table} {where} AND ({columns}) > ({values}) ORDER BY {columns} LIMIT 1
        )"""

    def update(
        self, table: str, parameter: str, columns: Columns, values: Mapping[str, str], ids: str
    ) -> str:
        # No join, which a plan made for an empty table might do by scanning it.
        entry = f"jsonb_to_record(%({parameter})s::jsonb -> t.id::text) AS r({_declare(columns)})"
        return (
            f"UPDATE {table} t SET ({', '.join(values)}) = "
            f"(SELECT {', '.join(values.values())} FROM {entry}) "
            f"WHERE t.id {self.among(ids)} AND %({parameter})s::jsonb ? t.id::text"
        )

    def together(self, reads: str, writes: Sequence[str], result: str) -> Statement:
        parts = "".join(f", w{index} AS ({write})" for index, write in enumerate(writes))
        return (f"WITH {reads}{parts} {result}",)


def _declare(columns: Columns) -> str:
    return ", ".join(f"{name} {kind}" for name, kind in columns.items())


def _rows(cursor: Any) -> list[Any]:
    return cursor.fetchall() if cursor.rownumber is not None else []
