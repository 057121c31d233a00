"""A host that does everything on the test's thread and connection, on a clock of its own."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import AbstractContextManager
from functools import partial
from threading import get_ident
from typing import Any, TypeVar

from django.db import connections
from django.db.backends.base.base import BaseDatabaseWrapper

from ..db.session import Session
from ..engine.changes import Change, Finish, Suspend
from ..engine.isolation.callee import perform
from ..engine.isolation.messages import Call, Caller, Outcome
from ..engine.log import logger
from ..engine.protocols import Lull
from ..engine.records import Claim
from ..engine.scope import Scope
from ..models.tables import caller_session
from ..registry import Definition
from ..store import finishing
from ..store.committing import commit
from ..store.host import StoreHost
from .autocommit import forgive_failed_query, stand_alone
from .workers import OwnThread

T = TypeVar("T")


class HarnessHost(StoreHost):
    def __init__(self, replays: bool, linger: Callable[[Claim, Lull], float | None]) -> None:
        self.session = caller_session()
        self.time = round(time.time(), 6)
        self.clock: Callable[[], float] = lambda: self.time
        self.mocks: dict[str, Callable[..., Any]] = {}
        self.workers = self.readers = OwnThread()
        self.replays = replays
        self.linger = linger
        self.depth = 0
        """How many atomic blocks the test itself has open."""
        self._depths: list[tuple[BaseDatabaseWrapper, int]] = []
        self._unsent: deque[Change] = deque()
        self._thread = get_ident()
        self._hooks = 0
        self._stopwatch: tuple[float, float] | None = None
        """The engine's time and the real one, when callbacks began to run beside a deadline."""

    def adopt_thread(self) -> None:
        self.session = caller_session()
        self.depth = len(self.session.connection.atomic_blocks)
        self._depths = [(each, len(each.atomic_blocks)) for each in connections.all()]
        self._thread = get_ident()
        self._hooks = len(self.session.connection.run_on_commit)

    def on_own_thread(self, work: Callable[[], T]) -> T:
        return work() if get_ident() == self._thread else self.workers.submit(work).result()

    def as_if_autocommit(self) -> AbstractContextManager[None]:
        connection: BaseDatabaseWrapper = self.session.connection
        return connection.execute_wrapper(partial(stand_alone, self.depth))

    def now(self) -> float:
        return self.clock()

    def seconds_until(self, deadline: float) -> float:
        """The clock stands still, but jumps to a deadline that callbacks have really outlasted."""
        now = self.now()
        if self._stopwatch is None or self._stopwatch[0] != now:
            self._stopwatch = now, time.monotonic()
        seconds = deadline - now - (time.monotonic() - self._stopwatch[1])
        if seconds <= 0:
            self.time = max(self.time, deadline)
        return seconds

    def send(self, change: Change) -> None:
        self._unsent.append(change)
        self.workers.run(self._flush)

    def commit(self, send: Callable[[Callable[[], object]], object]) -> None:
        send(lambda: None)
        self._flush()

    def _flush(self) -> None:
        forgive_failed_query(self.session.connection, self.depth)
        while self._unsent:
            change = self._unsent.popleft()
            try:
                commit(self.session, [change])
                self._after_commit(change)
            except Exception as error:
                change.claim.reject(error)
            if change.done is not None:
                change.done()

    def transact(self, claim: Claim, work: Callable[[], Change], timeout: float | None) -> None:
        self._flush()
        self.workers.step_in()
        changes: list[Change] = []

        def checked_work() -> Change:
            changes.append(work())
            if self.depth:
                # The test's transaction never commits, so deferred constraints would go unchecked.
                self.session.connection.check_constraints()
            return changes[0]

        self.commit_with(self.session, checked_work, timeout)
        self._after_commit(changes[0])

    def _after_commit(self, change: Change) -> None:
        if not any(row.get("sequence") or row["attempts"] for row in change.steps):
            return
        hooks = self.session.connection.run_on_commit
        while len(hooks) > self._hooks:
            _run_hook(hooks.pop(self._hooks)[1])
        if self.replays and any(row.get("sequence") for row in change.steps):
            change.claim.replay_wanted = True

    def finish(self, change: Change) -> None:
        self._flush()
        claim = change.claim
        if isinstance(change.ending, Finish | Suspend):
            self._stopwatch = None
        if claim.replay_wanted and isinstance(change.ending, Finish) and not claim.fault:
            # The end, too, must come out of a replay.
            change = Change(claim, release=change.release)
        if finishing.has_sequel(change):
            finishing.finish(self.session, change)
        else:
            commit(self.session, [change])

    def read(self, work: Callable[[Session], T]) -> T:
        return work(self.session)

    def in_transaction(self, *, on_any_database: bool = False) -> bool:
        depths = self._depths if on_any_database else [(self.session.connection, self.depth)]
        is_deeper = any(len(each.atomic_blocks) > depth for each, depth in depths)
        return is_deeper and get_ident() == self._thread

    def is_transient(self, error: BaseException) -> bool:
        return False

    def is_interruption(self, error: BaseException) -> bool:
        """Ctrl-C, and pytest's own ways of ending a test."""
        return isinstance(error, KeyboardInterrupt) or hasattr(error, "pytrace")

    def run_isolated(self, call: Call, caller: Caller) -> Outcome:
        return perform(call, caller, self.is_interruption)

    def workers_for(self, definition: Definition) -> OwnThread:
        return self.workers

    def run_blocking(
        self, scope: Scope, call: Callable[[], T], *, is_sensitive: bool
    ) -> Future[T] | None:
        def reset_others_session() -> None:
            if self.workers.sessions.changed_by is not scope.attempt:
                self.workers.step_in()

        if not is_sensitive:
            return None
        self.workers.run(reset_others_session)
        return self.workers.submit(call)


def _run_hook(hook: Callable[[], object]) -> None:
    try:
        hook()
    except Exception:
        logger.exception("An on_commit hook failed after its step was recorded.")
