"""Periodic work that any runner may do, on a thread where it can delay no heartbeat."""

from __future__ import annotations

from collections.abc import Callable, Collection
from functools import partial
from time import monotonic
from typing import TypeAlias

from ...conf import settings
from ...db.private import PrivateSession
from ...db.session import Session
from ...registry import Definition, registry
from ...store.limits.backfill import PartitionBackfill
from .cleanup import clean_up
from .retention import Retention
from .schedules import CronScheduler

Job: TypeAlias = Callable[[Session], float]
"""Does its work, and gives the seconds until it should run again."""

_AFTER_AN_ERROR = 5.0


class Maintenance:
    def __init__(
        self, alias: str, definitions: Collection[Definition], on_work: Callable[[], object]
    ) -> None:
        self.session = PrivateSession(alias)
        jobs: list[Job] = [clean_up]
        if registry.schedules:
            jobs.append(partial(_fire, CronScheduler(registry.schedules.values(), on_work)))
        if any(each.is_limited for each in definitions):
            jobs.append(PartitionBackfill(definitions, on_work))
        self.retention = Retention()
        if self.retention.policies:
            jobs.append(self.retention)
        self._due_at = dict.fromkeys(jobs, 0.0)

    def seconds_to_next(self) -> float:
        return max(min(self._due_at.values()) - monotonic(), 0)

    def run_due(self, session: Session) -> None:
        for job, due_at in self._due_at.items():
            if monotonic() >= due_at:
                self._due_at[job] = monotonic() + _AFTER_AN_ERROR
                self._due_at[job] = job(session) + monotonic()


def _fire(scheduler: CronScheduler, session: Session) -> float:
    # Someone may resume a schedule at any time.
    return min(scheduler.fire_due(session), settings().POLL_INTERVAL.total_seconds())
