"""SQLite, in a file that the site and its runners share."""

from __future__ import annotations

import os
import sqlite3
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from datetime import UTC, datetime
from pathlib import Path
from threading import Event, RLock, Thread
from typing import Any

from django.db import Error, transaction
from filelock import BaseFileLock, FileLock, Timeout

from ...internals.django import immediate_transactions
from ...values.instants import as_django_gives
from ..dialect import Columns, Dialect, Statement
from .base import Backend, Watchdog

_CONFLICTS = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_FULL)
_PERIOD = 0.1
_BUSY_LIMIT = 0.07
_SHORTEST_GAP = 0.01
_TOUCH_SECONDS = 0.2


class SQLite(Backend):
    has_one_writer = True
    # A long transaction of the site's would hold up every heartbeat.
    has_liveness_locks = True

    def __init__(self) -> None:
        self.dialect = SQLiteDialect()
        self._write_queue: _WriteQueue | None = None

    def execute(self, connection: Any, query: str, parameters: dict[str, Any]) -> list[Any]:
        with connection.cursor() as cursor:
            cursor.execute(query, parameters)
            rows: list[Any] = cursor.fetchall()
            return rows

    @contextmanager
    def atomic(self, connection: Any) -> Iterator[None]:
        if connection.in_atomic_block:
            with transaction.atomic(connection.alias):
                yield
            return
        # A deferred transaction that reads first fails at once, rather than waits, when it writes.
        with (
            immediate_transactions(connection),
            self._write_queue or nullcontext(),
            transaction.atomic(connection.alias),
        ):
            yield

    def interrupt(self, raw: Any) -> None:
        raw.interrupt()

    def is_conflict(self, error: Error) -> bool:
        # The low byte of an extended result code is its primary code.
        return getattr(error.__cause__, "sqlite_errorcode", 0) & 0xFF in _CONFLICTS

    def local_time(self) -> float:
        return time.time()

    def store_instant(self, moment: datetime) -> str:
        return moment.replace(tzinfo=None).isoformat(" ", "microseconds")

    def load_instant(self, stored: datetime) -> datetime:
        return as_django_gives(stored.replace(tzinfo=UTC))

    @contextmanager
    def configure_runner(self, connection: Any) -> Iterator[Watchdog]:
        options, queue = connection.settings_dict["OPTIONS"], self._write_queue
        # Beside the runner's polling, a step's own deferred transaction could not write.
        connection.settings_dict["OPTIONS"] = {"transaction_mode": "IMMEDIATE"} | options
        self._write_queue = queue or _WriteQueue()
        try:
            yield Watchdog()
        finally:
            connection.settings_dict["OPTIONS"], self._write_queue = options, queue

    @contextmanager
    def liveness_lock(self, connection: Any, runner_id: int) -> Iterator[None]:
        lock = _lock_file(connection, runner_id)
        try:
            with lock, _kept_fresh(lock.lock_file):
                yield
        finally:
            Path(lock.lock_file).unlink(missing_ok=True)

    def holds_liveness_lock(self, connection: Any, runner_id: int) -> bool:
        lock = _lock_file(connection, runner_id)
        try:
            with lock:
                Path(lock.lock_file).unlink(missing_ok=True)
        except Timeout:
            return True
        return False

    def liveness_lock_silence(self, connection: Any, runner_id: int) -> float:
        try:
            return time.time() - Path(_lock_file(connection, runner_id).lock_file).stat().st_mtime
        except FileNotFoundError:
            return 0.0


@contextmanager
def _kept_fresh(path: str) -> Iterator[None]:
    """Keep touching the file, because a frozen process holds its lock as well as any."""
    ended = Event()

    def touch() -> None:
        while not ended.wait(_TOUCH_SECONDS):
            with suppress(OSError):
                os.utime(path)

    thread = Thread(target=touch, name="workflows-liveness", daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()


def _lock_file(connection: Any, runner_id: int) -> BaseFileLock:
    database = Path(str(connection.settings_dict["NAME"])).resolve()
    return FileLock(f"{database}-runner-{runner_id}.lock", blocking=False, thread_local=False)


class _WriteQueue:
    """A runner's threads wait here for the write lock, because SQLite's own waiters only poll.

    A busy runner also leaves gaps, in which the site can write. They end on the ticks of the wall
    clock, so that the gaps of several runners overlap.
    """

    def __init__(self) -> None:
        self._lock = RLock()
        self._busy_since = self._released_at = 0.0

    def __enter__(self) -> None:
        self._lock.acquire()
        now = time.monotonic()
        if now - self._released_at > _SHORTEST_GAP:
            self._busy_since = now
        elif now - self._busy_since > _BUSY_LIMIT:
            time.sleep(_SHORTEST_GAP + -(time.time() + _SHORTEST_GAP) % _PERIOD)
            self._busy_since = time.monotonic()

    def __exit__(self, *exception: object) -> None:
        self._released_at = time.monotonic()
        self._lock.release()


class SQLiteDialect(Dialect):
    true, false = "1", "0"
    lock = ""

    def __init__(self) -> None:
        self.now = self.instant("%(now)s")

    def instant(self, seconds: str) -> str:
        micros = f"CAST(({seconds}) * 1e6 + 0.5 AS INTEGER)"
        return (
            f"(datetime({micros} / 1000000, 'unixepoch') || printf('.%%06d', {micros} %% 1000000))"
        )

    def seconds(self, instant: str) -> str:
        return f"(strftime('%%s', substr({instant}, 1, 19)) + ('0' || substr({instant}, 20)))"

    def rows(self, parameter: str, columns: Columns) -> str:
        return f"(SELECT {_extract(columns)} FROM json_each(%({parameter})s)) r"

    def entries(self, parameter: str, columns: Columns) -> str:
        return f"(SELECT key + 0 AS id, {_extract(columns)} FROM json_each(%({parameter})s)) r"

    def json_object(self, pairs: str) -> str:
        return f"json_object({pairs})"

    def size(self, text: str) -> str:
        return f"length(CAST({text} AS BLOB))"

    def among(self, select: str) -> str:
        return f"IN ({select})"

    def probe(self, table: str, columns: str, clauses: str, *, optional: bool = False) -> str:
        join = "LEFT JOIN" if optional else "CROSS JOIN"
        return f"{join} {table} p ON p.id IN (SELECT id FROM {table} {clauses})"

    def next_group(self, table: str, where: str, after: Mapping[str, str]) -> str:
        # A probe for each column: SQLite answers a row comparison by reading all the equal rows.
        columns, probes = list(after), []
        for index, column in enumerate(columns):
            probes.append(
                f"(SELECT id FROM {table} {where} AND {column} > {after[column]} "
                f"ORDER BY {', '.join(columns[index:])} LIMIT 1)"
            )
            where += f" AND {column} = {after[column]}"
        return f"COALESCE({', '.join(reversed(probes))})"

    def update(
        self, table: str, parameter: str, columns: Columns, values: Mapping[str, str], ids: str
    ) -> str:
        assignments = ", ".join(f"{column} = {value}" for column, value in values.items())
        return (
            f"UPDATE {table} AS t SET {assignments} FROM {self.entries(parameter, columns)} "
            f"WHERE t.id = r.id AND +t.id IN ({ids})"
        )

    def together(self, reads: str, writes: Sequence[str], result: str) -> Statement:
        return tuple(f"WITH {reads} {query}" for query in (result, *writes))


def _extract(columns: Columns) -> str:
    return ", ".join(f"json_extract(value, '$.{name}') AS {name}" for name in columns)
