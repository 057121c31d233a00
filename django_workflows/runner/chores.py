"""Periodic work that any runner may do, on a thread where it can delay no heartbeat."""

from __future__ import annotations

from collections.abc import Callable, Collection
from time import monotonic
from typing import TypeAlias

from ..db.private import PrivateSession
from ..db.session import Session
from ..registry import Definition
from ..store.upkeep import tidy

Chore: TypeAlias = Callable[[Session], float]
"""Does its work, and gives the seconds until it should run again."""

_AFTER_AN_ERROR = 5.0


class Chores:
    def __init__(
        self, alias: str, definitions: Collection[Definition], on_work: Callable[[], object]
    ) -> None:
        self.session = PrivateSession(alias)
        chores: list[Chore] = [tidy]
        self._due_at = dict.fromkeys(chores, 0.0)

    def seconds_to_next(self) -> float:
        return max(min(self._due_at.values()) - monotonic(), 0)

    def do_due(self, session: Session) -> None:
        for chore, due_at in self._due_at.items():
            if monotonic() >= due_at:
                self._due_at[chore] = monotonic() + _AFTER_AN_ERROR
                self._due_at[chore] = chore(session) + monotonic()
