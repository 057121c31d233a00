"""Prepared statements on PostgreSQL, which spare each of the engine's statements its planning."""

from __future__ import annotations

import re
import sys
from dataclasses import dataclass
from functools import lru_cache
from time import monotonic
from typing import Any
from weakref import WeakKeyDictionary

from psycopg import Connection, RawCursor

_WINDOW_SECONDS = 2.0
_BUSY = 4
_PLANNED_AT = (_BUSY, 64, 256, 1024, 4096)


class PreparingCursor(RawCursor[Any]):
    """Takes named parameters. psycopg would parse a statement as long as ours anew each time."""

    prepare = True

    def execute(self, query: Any, params: Any = None, **options: Any) -> PreparingCursor:
        text, names = _numbered(query)
        return super().execute(text, [params[name] for name in names], prepare=self.prepare)


@lru_cache(maxsize=256)
def _numbered(query: str) -> tuple[bytes, list[str]]:
    names = list(dict.fromkeys(re.findall(r"%\((\w+)\)s", query)))
    numbers = {name: f"${number}" for number, name in enumerate(names, 1)}
    return (query % numbers).encode(), names


def allow_preparing(connection: Connection[Any]) -> bool:
    """Gives whether the session is this connection's alone, as it is not behind a pooler."""
    pid = connection.execute("SELECT pg_backend_pid()").fetchone()
    is_direct = pid == (connection.info.backend_pid,)
    if is_direct and connection.prepare_threshold is None:
        # Django's None refuses even a request. This prepares nothing unasked.
        connection.prepare_threshold = sys.maxsize
    return is_direct


@dataclass(slots=True)
class _Use:
    since: float = 0.0
    count: int = 0
    is_direct: bool | None = None


_uses: WeakKeyDictionary[Connection[Any], _Use] = WeakKeyDictionary()


def cursor_if_busy(connection: Connection[Any]) -> PreparingCursor | None:
    """Count a statement on one of users' connections. Only a busy one gains by preparing."""
    use = _uses.get(connection) or _uses.setdefault(connection, _Use())
    if (now := monotonic()) - use.since > _WINDOW_SECONDS:
        use.since, use.count = now, 0
    use.count += 1
    if use.count in _PLANNED_AT:
        if use.is_direct is None:
            use.is_direct = allow_preparing(connection)
        elif use.is_direct:
            # A plan made while the tables were small would scan them once they are large.
            connection.execute("DISCARD PLANS")
    return PreparingCursor(connection) if use.count >= _BUSY and use.is_direct else None
