"""Database errors that are no fault of the code, and pass."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator
from random import uniform
from traceback import walk_tb

from django.db import Error, InterfaceError, OperationalError
from django.db.utils import DatabaseErrorWrapper

# Lost or refused connections, a server that is going down or coming up, a failover's old primary.
_OUTAGES = ("08", "53300", "57P", "25P03", "25006")
# A serialization failure, a deadlock, a full disk.
_SETBACKS = ("40001", "40P01", "53100")


def is_outage(error: BaseException) -> bool:
    cause = error.__cause__
    if not isinstance(error, Error) or not hasattr(cause, "sqlstate"):
        return False
    state: str | None = getattr(cause, "sqlstate", None)
    if state is None:
        return isinstance(error, OperationalError | InterfaceError)
    return state.startswith(_OUTAGES)


def is_transient(error: BaseException) -> bool:
    cause = error.__cause__
    if isinstance(error, Error) and isinstance(cause, sqlite3.OperationalError):
        code = getattr(cause, "sqlite_errorcode", 0) & 0xFF
        return code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_FULL)
    return is_outage(error) or getattr(cause, "sqlstate", None) in _SETBACKS


def alias_of(error: BaseException) -> str | None:
    """The database whose connection raised this error."""
    for frame, _ in walk_tb(error.__traceback__):
        if frame.f_code is DatabaseErrorWrapper.__exit__.__code__:
            return str(frame.f_locals["self"].wrapper.alias)
    return None


def back_off() -> Iterator[float]:
    """Pauses, in seconds, between tries."""
    pause = 0.005
    while True:
        yield uniform(pause / 2, pause)
        pause = min(pause * 2, 1.0)
