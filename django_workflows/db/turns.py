"""Sharing SQLite's single write lock with the site."""

from __future__ import annotations

import time
from threading import RLock

_PERIOD = 0.1
_BUSY_LIMIT = 0.07
_SHORTEST_GAP = 0.01


class WriteTurns:
    """A runner's threads queue here rather than in SQLite, whose waiters only poll.

    A busy runner also leaves gaps. They end on the ticks of the wall clock, so that the gaps of
    several runners overlap.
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
