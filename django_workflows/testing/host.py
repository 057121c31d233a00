"""A host that does everything on the test's thread and connection, on a clock of its own."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor, Future
from contextlib import AbstractContextManager
from functools import partial
from queue import SimpleQueue
from threading import get_ident
from typing import Any, TypeVar

from django.db.backends.base.base import BaseDatabaseWrapper

from ..db.session import Session
from ..engine.log import logger
from ..engine.records import Change, Claim
from ..engine.transaction import fulfil
from ..errors import StepTimeoutError
from ..models.tables import caller_session
from ..store import finishing
from ..store.committing import commit
from ..store.host import StoreHost
from .autocommit import forgive_failed_query, stand_alone

T = TypeVar("T")

_LONG_HISTORY = 50


class OwnThread(Executor):
    """Stands in for every pool. Jobs run in order, whenever the test's thread has to wait."""

    size = 1

    def __init__(self) -> None:
        self.jobs: SimpleQueue[Callable[[], object]] = SimpleQueue()

    def run(self, work: Callable[[], object], *, first: bool = False) -> OwnThread:
        self.jobs.put(work)
        return self

    def abandon(self) -> None:
        """The job holds the only thread, so there is nothing to replace it with."""

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        future: Future[T] = Future()
        self.run(partial(fulfil, future, partial(fn, *args, **kwargs)))
        return future

    def step_in(self) -> None:
        """The test's connection is left as it is."""

    def wait(self, inbox: SimpleQueue[T], timeout: float | None) -> T | None:
        while inbox.empty():
            if self.jobs.empty():
                return None
            self.jobs.get()()
        return inbox.get()

    def within(self, seconds: float, work: Callable[[], T]) -> T:
        """The callback cannot be left behind, so it is judged when it returns."""
        started = time.monotonic()
        try:
            return work()
        finally:
            if time.monotonic() - started > seconds:
                raise StepTimeoutError.after(seconds)


class HarnessHost(StoreHost):
    def __init__(self, replay: bool, may_skip_to: Callable[[Claim, float], bool]) -> None:
        self.session = caller_session()
        self.time = round(time.time(), 6)
        self.clock: Callable[[], float] = lambda: self.time
        self.mocks: dict[str, Callable[..., Any]] = {}
        self.workers = self.readers = OwnThread()
        self.depth = 0
        """How many atomic blocks the test itself has open."""
        self._replay = replay
        self._may_skip_to = may_skip_to
        self._unsent: deque[Change] = deque()
        self._thread = get_ident()
        self._hooks = 0

    def adopt_thread(self) -> None:
        self.session = caller_session()
        self.depth = len(self.session.connection.atomic_blocks)
        self._thread = get_ident()
        self._hooks = len(self.session.connection.run_on_commit)

    def as_if_autocommit(self) -> AbstractContextManager[None]:
        connection: BaseDatabaseWrapper = self.session.connection
        return connection.execute_wrapper(partial(stand_alone, self.depth))

    def now(self) -> float:
        return self.clock()

    def send(self, change: Change) -> None:
        self._unsent.append(change)
        if get_ident() != self._thread:
            self.workers.run(self._flush)

    def commit(self, send: Callable[[Callable[[], object]], Change]) -> None:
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
        if self._replay and any(row.get("sequence") for row in change.steps):
            change.claim.halt()

    def finish(self, change: Change) -> None:
        self._flush()
        if self._replay and change.claim.halted and not change.claim.fault:
            # The end, too, must come out of a replay.
            change = Change(change.claim, update={"release": True}) if _ends(change) else change
        if finishing.has_sequel(change):
            finishing.finish(self.session, change)
        else:
            commit(self.session, [change])

    def read(self, work: Callable[[Session], T]) -> T:
        return work(self.session)

    def linger(self, claim: Claim, deadline: float | None) -> float | None:
        """Pass the time without suspending, where nothing else could happen in it."""
        if deadline is None or self._replay or len(claim.history) < _LONG_HISTORY:
            return None
        skip = partial(self._may_skip_to, claim, deadline)
        if not (skip() if get_ident() == self._thread else self.workers.submit(skip).result()):
            return None
        self.time = max(self.time, deadline)
        return 1e-3

    def in_transaction(self) -> bool:
        blocks = self.session.connection.atomic_blocks
        return get_ident() == self._thread and len(blocks) > self.depth

    def is_transient(self, error: BaseException) -> bool:
        return False

    def is_interruption(self, error: BaseException) -> bool:
        """Ctrl-C, and pytest's own ways of ending a test."""
        return isinstance(error, KeyboardInterrupt) or hasattr(error, "pytrace")

    def stand_in(self, name: str) -> Callable[..., Any] | None:
        return self.mocks.get(name)

    def orm_executor(self) -> Executor:
        return self.workers


def _ends(change: Change) -> bool:
    return (change.update or {}).get("status") not in (None, "waiting")


def _run_hook(hook: Callable[[], object]) -> None:
    try:
        hook()
    except Exception:
        logger.exception("An on_commit hook failed after its step was recorded.")
