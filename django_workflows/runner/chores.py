"""Periodic work that any runner may do, on a thread where it can delay no heartbeat."""

from __future__ import annotations

from collections.abc import Callable, Collection
from functools import partial
from time import monotonic
from typing import TypeAlias

from ..conf import settings
from ..db.private import PrivateSession
from ..db.session import Session
from ..registry import Definition, registry
from ..store.relaning import LaneKeeper
from ..store.scheduling import Timetable
from ..store.upkeep import tidy
from .retention import Retention

Chore: TypeAlias = Callable[[Session], float]
"""Does its work, and gives the seconds until it should run again."""

_AFTER_AN_ERROR = 5.0


class Chores:
    def __init__(
        self, alias: str, definitions: Collection[Definition], on_work: Callable[[], object]
    ) -> None:
        self.session = PrivateSession(alias)
        chores: list[Chore] = [tidy]
        if registry.schedules:
            chores.append(partial(_fire, Timetable(registry.schedules.values(), on_work)))
        if any(each.is_limited for each in definitions):
            chores.append(LaneKeeper(definitions, on_work))
        self.retention = Retention()
        if self.retention.policies:
            chores.append(self.retention)
        self._due_at = dict.fromkeys(chores, 0.0)

    def seconds_to_next(self) -> float:
        return max(min(self._due_at.values()) - monotonic(), 0)

    def do_due(self, session: Session) -> None:
        for chore, due_at in self._due_at.items():
            if monotonic() >= due_at:
                self._due_at[chore] = monotonic() + _AFTER_AN_ERROR
                self._due_at[chore] = chore(session) + monotonic()


def _fire(timetable: Timetable, session: Session) -> float:
    # Someone may resume a schedule at any time.
    return min(timetable.fire_due(session), settings().POLL_INTERVAL.total_seconds())
