"""Showing that this runner lives, and looking after those that do not."""

from __future__ import annotations

import os
import socket
from collections.abc import Callable, Collection
from contextlib import ExitStack
from time import monotonic

from ..conf import ENGINE_CONNECTIONS, settings
from ..db.backends.base import Watchdog
from ..db.private import PrivateSession
from ..engine.log import logger
from ..models import WorkflowRunner
from ..registry import Definition
from ..store.claiming import release
from .host import RunnerHost
from .maintenance.rescue import rescue
from .passages import Passages

_LONGEST_INTERVAL = 1.0
_BEATING = ("heartbeat_at", "activity", "draining", "threads", "connections", "waiting_for")


class Heartbeat:
    def __init__(
        self,
        host: RunnerHost,
        passages: Passages,
        definitions: Collection[Definition],
        watchdog: Watchdog,
        on_rescue: Callable[[], object],
    ) -> None:
        self.host = host
        self.session = PrivateSession(host.alias)
        self.timeout = settings().RUNNER_TIMEOUT.total_seconds()
        self.interval = min(self.timeout / 5, _LONGEST_INTERVAL)
        self.beaten_at = monotonic()
        self.row = WorkflowRunner(
            host=socket.gethostname(),
            pid=os.getpid(),
            application_name=watchdog.name,
            concurrency=host.workers.concurrency,
            workflows=[[each.name, each.version] for each in definitions],
            timeout=settings().RUNNER_TIMEOUT,
        )
        self._passages = passages
        self._on_rescue = on_rescue
        self._watchdog = watchdog
        self._liveness = ExitStack()
        self._trust_from = self._inspect_at = 0.0

    @property
    def silence(self) -> float:
        """For how many seconds other runners have had no sign of this one."""
        return 0.0 if self.session.backend.has_liveness_locks else monotonic() - self.beaten_at

    def join(self) -> None:
        session = self.session
        self.host.clock.sync(session)
        self._note_load()
        self.row.started_at = self.row.heartbeat_at = session.now()
        with session.atomic():
            self.row.save(using=session.alias)
            # Before the row is visible, or another runner would take this one for dead.
            self._liveness.close()
            lock = session.backend.liveness_lock(session.connection, self.row.pk)
            self._liveness.enter_context(lock)
        self.beaten_at = monotonic()
        # Just after the database has come back, the others have had no chance to beat yet.
        self._trust_from = monotonic() + self.timeout - session.backend.uptime(session)
        self._rescue()

    def beat(self) -> None:
        session, row = self.session, self.row
        started = monotonic()
        self.host.clock.sync(session)
        row.heartbeat_at = session.now()
        row.activity = {
            claim.pk: [[each.record.key, each.number, each.started_at] for each in attempts]
            for claim, scheduler in tuple(self._passages.running.items())
            if (attempts := tuple(scheduler.running))
        }
        self._note_load()
        with session.atomic():
            beats = {name: getattr(row, name) for name in _BEATING}
            if not WorkflowRunner.objects.filter(pk=row.pk).update(**beats):
                logger.warning("This runner was taken for dead. It has joined again.")
                row.save(using=session.alias, force_insert=True)
        if self.silence > self.timeout / 2:
            # An outage silences every runner, so give the others a full timeout to be heard.
            self._trust_from = monotonic() + self.timeout
        self.beaten_at = started
        self._rescue()
        self._inspect_connections()

    def _note_load(self) -> None:
        workers, row = self.host.workers, self.row
        workers.budget.close_idle()
        row.threads, row.waiting_for = workers.busy, workers.bottleneck
        row.connections = ENGINE_CONNECTIONS + workers.budget.pool(self.host.alias).count

    def _rescue(self) -> None:
        if monotonic() >= self._trust_from and rescue(self.session, self.row):
            self._on_rescue()

    def _inspect_connections(self) -> None:
        self._watchdog.end_orphans(self.session)
        if monotonic() >= self._inspect_at:
            self._inspect_at = monotonic() + self.timeout
            if count := self._watchdog.cut_stalled(self.session):
                logger.warning("Gave up %d connection(s) on which no reply came.", count)

    def leave(self) -> None:
        release(self.session, self.row.pk)
        with self.session.atomic():
            WorkflowRunner.objects.filter(pk=self.row.pk).delete()

    def close(self) -> None:
        self._liveness.close()
        self.session.reset()
