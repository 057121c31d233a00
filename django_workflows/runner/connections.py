"""Keeping the Django connections of worker threads fit for the next callback."""

from __future__ import annotations

from contextlib import suppress
from functools import cached_property
from time import monotonic
from typing import Any

from django.db import Error, connections

from ..db.session import Session
from ..internals.django import is_broken
from ..models.tables import caller_session

_TRUSTED_SECONDS = 0.1
"""A connection that dies in a shorter pause fails its callback, which then uses no attempt."""


class ThreadConnections:
    """A thread keeps its connections, whatever `CONN_MAX_AGE` says, unless they are pooled."""

    def __init__(self) -> None:
        self._used_at = 0.0

    @cached_property
    def session(self) -> Session:
        return caller_session()

    @cached_property
    def all(self) -> list[Any]:
        return list(connections.all())

    @cached_property
    def _pooled(self) -> list[Any]:
        return [each for each in self.all if each.settings_dict["OPTIONS"].get("pool")]

    def freshen(self) -> None:
        """Drop connections that have died, so that Django opens new ones."""
        now = monotonic()
        is_stale, self._used_at = now - self._used_at > _TRUSTED_SECONDS, now
        for each in self.all:
            if each.connection is None or each.in_atomic_block:
                continue
            if is_broken(each, probe=is_stale):
                _close(each)

    def give_back(self) -> None:
        """Return pooled connections, since the pool may have fewer than there are threads."""
        for each in self._pooled:
            if not each.in_atomic_block:
                _close(each)

    def close(self) -> None:
        for each in self.all:
            _close(each)


def _close(connection: Any) -> None:
    with suppress(Error):
        connection.close()
