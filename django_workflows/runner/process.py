"""One runner process, from its first heartbeat to its last."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from threading import Event, Thread

from django.db import DatabaseError, connections

from ..db.backends import backend_of
from ..db.private import PrivateSession
from ..db.transient import back_off, is_transient
from ..engine import collector
from ..engine.log import logger
from ..models.tables import database_alias
from ..registry import Definition
from . import threads
from .alarm import Alarm
from .dispatcher import Dispatcher
from .heartbeat import Heartbeat
from .host import RunnerHost
from .maintenance.jobs import Maintenance
from .retrying import keep_trying, report
from .stragglers import Stragglers

_LEAVING_SECONDS = 3.0


@dataclass(frozen=True)
class Options:
    concurrency: int | None
    burst: bool
    grace: float


class Runner:
    def __init__(self, definitions: Collection[Definition], options: Options) -> None:
        self.options = options
        # `call_command` runs a runner in a process that lives on, so it must leave nothing behind.
        self._cleanup = cleanup = ExitStack()
        connection = connections[database_alias()]
        self.watchdog = cleanup.enter_context(backend_of(connection).configure_runner(connection))
        cleanup.enter_context(collector.watching())
        cleanup.enter_context(threads.watching(self._fail))
        self.host = host = RunnerHost(connection.alias, options.concurrency)
        self.dispatcher = Dispatcher(
            host,
            definitions,
            self._end_burst if options.burst else None,
            Stragglers(host.workers, options.grace, self.replace),
        )
        poll_soon = self.dispatcher.poll_soon
        self.heartbeat = Heartbeat(
            host, self.dispatcher.passages, definitions, self.watchdog, poll_soon
        )
        self.maintenance = Maintenance(host.alias, definitions, poll_soon)
        self._alarm = cleanup.enter_context(closing(Alarm()))
        self._stopping = self._hurrying = False
        self.was_told_to_stop = False
        self.replacement_reason: str | None = None
        """Why a fresh process should take over once `run()` returns, unless `was_told_to_stop`."""
        self._drained = Event()
        self._failure: BaseException | None = None

    def stop(self, hurry: bool = False) -> None:
        """Safe in a signal handler: it only notes and wakes."""
        self.was_told_to_stop = True
        self._begin_stopping(hurry)

    def replace(self, reason: str) -> None:
        """Drain, and have a fresh process take over. Any thread may call this, and not wait."""
        if self.replacement_reason is None:
            self.replacement_reason = reason
            logger.warning("This runner must be replaced: %s", reason)
            self._begin_stopping()

    def _fail(self, error: BaseException) -> None:
        self._failure = self._failure or error
        self._begin_stopping(hurry=True)

    def _begin_stopping(self, hurry: bool = False) -> None:
        self._stopping = True
        self._hurrying |= hurry
        self.dispatcher.accepting = False
        self._alarm.ring()

    def _end_burst(self) -> None:
        if not self.maintenance.retention.is_behind:
            self._begin_stopping()

    def run(self) -> None:
        with self._cleanup:
            heartbeat = threads.start("heartbeat", self._keep_alive)
            self._watch()
            self._drain()
            self._drained.set()
            heartbeat.join(_LEAVING_SECONDS)
        if self._failure is not None:
            raise self._failure
        logger.info("Stopped.")

    def _watch(self) -> None:
        """Until told to stop, report a heartbeat that does not land, and unstick it."""
        heartbeat = self.heartbeat
        was_silent = False
        while not self._stopping:
            self._alarm.sleep(heartbeat.timeout)
            if is_silent := heartbeat.silence > heartbeat.timeout:
                logger.warning("Unhealthy: no heartbeat has landed for %.0f s.", heartbeat.silence)
            # Not at once: a process that was only suspended has sound connections.
            if is_silent and was_silent and not self._stopping:
                self.watchdog.cut_all()
            was_silent = is_silent and not was_silent

    def _drain(self) -> None:
        """Let running steps finish, for at most the grace."""
        self.heartbeat.row.draining = True
        self.dispatcher.stop_passages()
        if self.host.claims:
            logger.info("Stopping: waiting up to %g s for running steps.", self.options.grace)
        deadline = time.monotonic() + self.options.grace
        while self.host.claims and not self._hurrying and time.monotonic() < deadline:
            self._alarm.sleep(0.01)

    def _keep_alive(self) -> None:
        heartbeat = self.heartbeat
        heartbeat.session.adopt_thread()
        started: list[Thread] = []
        try:
            keep_trying(self._connect, self._disconnect)
            keep_trying(heartbeat.join, heartbeat.session.reset)
            self.dispatcher.runner_id = heartbeat.row.pk
            logger.info(
                "Runner %d (pid %d) started, with %d workflow(s) and %s.",
                heartbeat.row.pk,
                heartbeat.row.pid,
                len(heartbeat.row.workflows),
                f"{n} thread(s)" if (n := self.options.concurrency) else "threads as needed",
            )
            # Before the first poll, so that a burst finds the instances that schedules start.
            if self.options.burst:
                keep_trying(
                    partial(self.maintenance.run_due, heartbeat.session), heartbeat.session.reset
                )
            started = [
                threads.start(
                    "maintenance", self._repeat, self.maintenance.session, self._maintain
                ),
                threads.start("dispatcher", self._repeat, self.dispatcher.session, self._dispatch),
            ]
            self._repeat(heartbeat.session, self._beat)
            # A failure counts as a crash, or an instance that causes it would end every runner.
            if self._failure is None:
                keep_trying(heartbeat.leave, heartbeat.session.reset)
        except DatabaseError as error:
            self._fail(error)
        except BaseException as error:
            self._fail(threads.report_loss("heartbeat", error))
        finally:
            heartbeat.close()
            self._close(started)

    def _sessions(self) -> list[PrivateSession]:
        owners = (self.heartbeat, self.dispatcher, self.maintenance, self.host.writer)
        return [*(owner.session for owner in owners), self.host.reader]

    def _connect(self) -> None:
        """All or none, so that runners on a full server do not each hold too few to work."""
        for session in self._sessions():
            session.connection.ensure_connection()
        self.host.workers.budget.open_first()

    def _disconnect(self) -> None:
        for session in self._sessions():
            session.reset()

    def _close(self, started: list[Thread]) -> None:
        self._drained.set()
        self.dispatcher.alarm.ring()
        for thread in started:
            thread.join()
        self.dispatcher.alarm.close()
        self.maintenance.session.reset()
        self.dispatcher.session.reset()
        # A step that outlasted the grace still uses these.
        if not self.host.claims:
            self.dispatcher.passages.close()
            self.host.close()

    def _beat(self) -> None:
        heartbeat = self.heartbeat
        if not self._drained.wait(heartbeat.beaten_at + heartbeat.interval - time.monotonic()):
            heartbeat.beat()

    def _dispatch(self) -> None:
        # What a runner claims while it counts as dead is taken from it again, with a crash counted.
        if self.heartbeat.silence > self.heartbeat.timeout:
            self._drained.wait(self.heartbeat.interval / 10)
        else:
            self.dispatcher.run_once()

    def _maintain(self) -> None:
        if not self._drained.wait(self.maintenance.seconds_to_next()) and not self._stopping:
            self.maintenance.run_due(self.maintenance.session)

    def _repeat(self, session: PrivateSession, work: Callable[[], object]) -> None:
        """Nothing that goes wrong in one round may end the thread."""
        session.adopt_thread()
        pauses = back_off()
        while not self._drained.is_set():
            try:
                work()
                pauses = back_off()
            except Exception as error:
                if is_transient(error):
                    report(error)
                else:
                    logger.exception("The runner met an error, and will try again.")
                    self._drained.wait(1)
                session.reset()
                self._drained.wait(min(next(pauses), self.heartbeat.interval))
                self.dispatcher.poll_soon()
