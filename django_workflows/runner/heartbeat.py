"""Showing that this runner lives, and looking after those that do not."""

from __future__ import annotations

import os
import socket
from collections.abc import Callable, Collection
from pathlib import Path
from time import monotonic

from ..conf import settings
from ..db.presence import presence_lock
from ..db.private import PrivateSession
from ..engine.log import logger
from ..models import WorkflowRunner
from ..registry import Definition
from ..store.rescue import release, rescue
from .host import RunnerHost
from .passages import Passages

_LONGEST_INTERVAL = 1.0


class Heartbeat:
    def __init__(
        self,
        host: RunnerHost,
        passages: Passages,
        definitions: Collection[Definition],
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
            concurrency=host.workers.size,
            workflows=[[each.name, each.version] for each in definitions],
            timeout=settings().RUNNER_TIMEOUT,
        )
        self._passages = passages
        self._on_rescue = on_rescue
        self._trust_from = 0.0

    def join(self) -> None:
        session = self.session
        self.host.clock.sync(session)
        self.row.started_at = self.row.heartbeat_at = session.now()
        with session.atomic():
            self.row.save(using=session.alias, force_insert=True)
            if session.is_sqlite:
                self._presence = presence_lock(session.connection, self.row.pk)
                self._presence.acquire()
        # Just after the database has come back, the others have had no chance to beat yet.
        self._trust_from = monotonic() + self.timeout - session.uptime()
        self._rescue()

    def beat(self) -> None:
        session, row = self.session, self.row
        if not session.is_sqlite and monotonic() - self.beaten_at > self.timeout / 2:
            self.distrust()
        self.host.clock.sync(session)
        row.heartbeat_at = session.now()
        row.activity = {
            claim.pk: [[each.record.key, each.number, each.started_at] for each in attempts]
            for claim, passage in tuple(self._passages.running.items())
            if (attempts := tuple(passage.running))
        }
        self._rescue()
        with session.atomic():
            beats = {name: getattr(row, name) for name in ("heartbeat_at", "activity", "draining")}
            if not WorkflowRunner.objects.filter(pk=row.pk).update(**beats):
                logger.warning("This runner was taken for dead. It has joined again.")
                row.save(using=session.alias, force_insert=True)
        self.beaten_at = monotonic()

    def distrust(self) -> None:
        """An outage silences every runner, so give the others a full timeout to be heard."""
        self._trust_from = monotonic() + self.timeout

    def _rescue(self) -> None:
        if monotonic() >= self._trust_from and rescue(self.session, self.row.pk):
            self._on_rescue()

    def leave(self) -> None:
        release(self.session, self.row.pk)
        with self.session.atomic():
            WorkflowRunner.objects.filter(pk=self.row.pk).delete()
        if self.session.is_sqlite:
            self._presence.release()
            Path(self._presence.lock_file).unlink(missing_ok=True)
