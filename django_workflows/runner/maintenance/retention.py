"""The job that deletes instances past their retention, a batch at a time."""

from __future__ import annotations

from collections.abc import Iterator
from time import monotonic

from ...db.session import Session
from ...store.pruning import Pruning, retention_policies

_SHORTEST_PAUSE = 1.0
_LONGEST_PAUSE = 60.0
_PAUSE_PER_SECOND = 50


class Retention:
    def __init__(self) -> None:
        self.policies = retention_policies()
        self.is_behind = False
        self._sweep: Iterator[int] | None = None

    def __call__(self, session: Session) -> float:
        began = monotonic()
        sweep, self._sweep = self._sweep or self._batches(session), None
        try:
            self._sweep = None if next(sweep, None) is None else sweep
        finally:
            self.is_behind = self._sweep is not None
        if self.is_behind:
            # As long again for everyone else.
            return monotonic() - began
        pause = min(min(self.policies).total_seconds() / 10, _LONGEST_PAUSE)
        return max(pause, _SHORTEST_PAUSE, (monotonic() - began) * _PAUSE_PER_SECOND)

    def _batches(self, session: Session) -> Iterator[int]:
        for kept, applies in self.policies.items():
            yield from Pruning(session, kept, applies).batches()
