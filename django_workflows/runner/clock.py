"""The database's clock, read without a query."""

from __future__ import annotations

from time import monotonic

from ..db.session import Session


class Clock:
    def __init__(self) -> None:
        self._offset = 0.0

    def now(self) -> float:
        return monotonic() + self._offset

    def sync(self, session: Session) -> None:
        before = monotonic()
        seconds = session.seconds_now()
        # The offset lies between these two. A slow reply must not move a good estimate.
        self._offset = min(max(self._offset, seconds - monotonic()), seconds - before)
