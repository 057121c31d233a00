"""Ending PostgreSQL connections that one side has left and the other still waits on.

A frozen or cut-off process keeps its locks on the server, and a proxy that stops forwarding keeps
a thread waiting for ever. TCP notices neither, because the far end still acknowledges.
"""

from __future__ import annotations

import socket
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from weakref import ref

from django.db import ProgrammingError
from django.db.backends.signals import connection_created

from .base import Reader, Watchdog


class NetworkWatchdog(Watchdog):
    """Watches the connections that this process opens to one database from now on."""

    def __init__(self, alias: str, name: str) -> None:
        self.name = name
        self._alias = alias
        self._pids: dict[ref[Any], int] = {}
        self._stalled: set[tuple[int, object]] = set()
        connection_created.connect(self._note)

    def close(self) -> None:
        connection_created.disconnect(self._note)

    def _note(self, connection: Any, **kwargs: object) -> None:
        if connection.alias == self._alias:
            self._pids[ref(connection.connection)] = connection.connection.info.backend_pid

    def _open(self) -> Iterator[tuple[Any, int]]:
        for reference, pid in self._pids.copy().items():
            if (raw := reference()) is not None and not raw.closed:
                yield raw, pid

    def end_orphans(self, session: Reader) -> None:
        known = self._pids.copy()
        in_use = {pid for _, pid in self._open()}
        if gone := {reference: pid for reference, pid in known.items() if pid not in in_use}:
            pids = "SELECT value::int FROM json_array_elements_text(%(pids)s::json)"
            terminate_backends(
                session, f"pid IN ({pids})", name=self.name, pids=list(gone.values())
            )
            for reference in gone:
                del self._pids[reference]

    def cut_stalled(self, session: Reader) -> int:
        busy = {pid: raw for raw, pid in self._open() if _awaits_reply(raw)}
        before, self._stalled = self._stalled, set()
        if busy:
            # Behind a pooler, the ids that a client is told are not the server's.
            query = f"""
                SELECT pid, state_change FROM {session.dialect.rows("busy", {"pid": "bigint"})}
                LEFT JOIN pg_stat_activity USING (pid)
                WHERE starts_with(COALESCE(state, 'idle'), 'idle') AND pg_backend_pid() = %(own)s
            """
            session.connection.ensure_connection()
            own = session.connection.connection.info.backend_pid
            self._stalled = {*session.read(query, busy=[{"pid": pid} for pid in busy], own=own)}
        return sum(_cut(busy[pid]) for pid, _ in before & self._stalled)

    def cut_all(self) -> None:
        for raw, _ in self._open():
            _cut(raw)


def terminate_backends(session: Reader, condition: str, **parameters: object) -> None:
    query = f"""
        SELECT pg_terminate_backend(pid) FROM pg_stat_activity
        WHERE starts_with(application_name, %(name)s) AND {condition}
    """
    # A role may be denied this. The locks then stay until the server notices for itself.
    with suppress(ProgrammingError):
        session.read(query, **parameters)


def _awaits_reply(raw: Any) -> bool:
    return bool(raw.info.transaction_status.name == "ACTIVE")


def _cut(raw: Any) -> bool:
    """Fail the connection for the thread that uses it, which closing it would not wake."""
    with (
        suppress(OSError, raw.Error),
        socket.fromfd(raw.fileno(), socket.AF_INET, socket.SOCK_STREAM) as duplicate,
    ):
        # Had it been closed meanwhile, the descriptor might be another socket's by now.
        if not raw.closed:
            duplicate.shutdown(socket.SHUT_RDWR)
            return True
    return False
