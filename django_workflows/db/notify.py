"""Telling runners that there is work, or a notice. Polling would find it too, only later."""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Any

from django.db import Error

from ..internals.django import on_commit_callbacks
from . import clock
from .backends import backend_of

QUIET_SECONDS = 0.004
"""NOTIFY takes a server-wide lock, so a process sends no other for this long after one."""

NEW_NOTICES = "notices"
"""The payload that has runners read their notices. A wake-up has none."""

_sent_at = 0.0


def wake_runners(connection: Any) -> None:
    """Notify once the caller's transaction has committed."""
    if not _can_notify(connection):
        return
    if not connection.in_atomic_block:
        _notify(connection)
    elif not any(
        getattr(each, "func", None) is _notify for each in on_commit_callbacks(connection)
    ):
        connection.on_commit(partial(_notify, connection))


def announce_notices(connection: Any) -> None:
    """Notify as part of the caller's transaction, however recent the last notification is."""
    if _can_notify(connection):
        backend_of(connection).notify(connection, NEW_NOTICES)


def _can_notify(connection: Any) -> bool:
    return backend_of(connection).has_notifications and clock.simulation is None


def _notify(connection: Any) -> None:
    global _sent_at
    if monotonic() - _sent_at < QUIET_SECONDS:
        return
    _sent_at = monotonic()
    # The caller's work has landed, so it must not look as if it had failed.
    with suppress(Error):
        backend_of(connection).notify(connection)
