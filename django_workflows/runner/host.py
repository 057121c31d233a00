"""The runner, as its passages see it."""

from __future__ import annotations

import time
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from threading import Lock
from typing import Any, TypeVar

from ..db.private import PrivateSession
from ..db.session import Session
from ..db.transient import back_off, is_outage, is_transient
from ..engine.changes import Change
from ..engine.log import logger
from ..engine.protocols import BRIEF_TIMER_SECONDS, Lull
from ..engine.records import Claim
from ..engine.scope import Scope
from ..engine.steps.transaction import fulfil
from ..internals.django import alias_of
from ..models.tables import STEPS
from ..store import finishing
from ..store.committing import commit
from ..store.host import StoreHost
from .clock import Clock
from .executors import CallbackThreads
from .isolation.pool import ChildPool, most_children
from .pool import this_thread
from .retrying import keep_trying, report
from .workers import Workers
from .writer import Writer

T = TypeVar("T")

_MAX_CONFLICTS = 50
_REPLAY_SECONDS_PER_STEP = 1e-5
_LINGER_PER_REPLAY = 10
_SHORTEST_LINGER = 0.002
_LONGEST_LINGER = 2.0


class RunnerHost(StoreHost):
    def __init__(self, alias: str, concurrency: int | None) -> None:
        self.alias = alias
        self.clock = Clock()
        self.now = self.clock.now
        self.mocks: dict[str, Callable[..., Any]] = {}
        self.writer = Writer(alias)
        self.children = ChildPool(most_children(concurrency))
        self.run_isolated = self.children.run
        self.workers = Workers(alias, concurrency, self.now)
        self.workers_for = self.workers.pool
        self.readers = self.workers.readers
        self.claims: set[Claim] = set()
        """From when an instance is claimed until the commit that lets go of it."""
        self.reader = PrivateSession(alias)
        self._reading = Lock()

    def send(self, change: Change) -> None:
        self.writer.send(change, wake=not this_thread.will_write)

    def commit(self, send: Callable[[Callable[[], object]], object]) -> None:
        thread = this_thread
        landed = Lock()
        landed.acquire()
        thread.will_write = alone = len(self.claims) == 1
        send(landed.release)
        if alone:
            thread.will_write = False
            self.writer.write_now()
        landed.acquire()

    def transact(self, claim: Claim, work: Callable[[], Change], timeout: float | None) -> None:
        workers, session = self.workers_for(claim.definition), self._own_session()
        changes: list[Change] = []
        committed: list[bool] = []

        def noted_work() -> Change:
            session.connection.on_commit(lambda: committed.append(True))
            changes.append(work())
            return changes[-1]

        for tries, pause in enumerate(back_off()):
            workers.step_in()
            try:
                return self.commit_with(session, noted_work, timeout)
            except Exception as error:
                if committed:
                    logger.exception("An on_commit hook failed after its step was recorded.")
                    return None
                if not self.is_transient(error) or (
                    tries > _MAX_CONFLICTS and not is_outage(error)
                ):
                    raise
                report(error)
                if is_outage(error):
                    # This waits for the instance's lock, and so for a commit in doubt. It also
                    # keeps the callback from running again once another runner has taken over.
                    self.commit(partial(self._send_fence, claim))
                    if changes and self._has_landed(changes.pop()):
                        return None
            finally:
                workers.step_out()
            if claim.lost:
                return None
            time.sleep(pause)
        raise AssertionError("The pauses never run out.")

    def _has_landed(self, change: Change) -> bool:
        """Whether a commit whose reply was lost took effect."""
        (row,) = change.steps
        query = (
            f"SELECT status, attempts FROM {STEPS} WHERE instance_id = %(pk)s AND number = %(n)s"
        )
        stored = self.read(lambda db: db.read(query, pk=change.claim.pk, n=row["number"]))
        return stored == [(row["status"], row["attempts"])]

    def _send_fence(self, claim: Claim, done: Callable[[], object]) -> None:
        self.send(Change(claim, done=done))

    def finish(self, change: Change) -> None:
        session = self._own_session()
        if finishing.has_sequel(change):
            work: Callable[[], object] = partial(finishing.finish, session, change)
        else:
            work = partial(commit, session, [change], wait=True)
        self.readers.step_out()
        keep_trying(work, session.connection.close)

    def _own_session(self) -> Session:
        assert this_thread.connections is not None
        return this_thread.connections.session

    def read(self, work: Callable[[Session], T]) -> T:
        with self._reading:
            return keep_trying(partial(work, self.reader), self.reader.reset)

    def seconds_until(self, deadline: float) -> float:
        return deadline - self.now()

    def linger(self, claim: Claim, lull: Lull) -> float | None:
        """Stay for a few times what a replay would cost, so that long loops are not quadratic."""
        if lull.has_brief_timer(self.now()):
            return 2 * BRIEF_TIMER_SECONDS
        replay_seconds = lull.replay_steps * _REPLAY_SECONDS_PER_STEP
        seconds = min(replay_seconds * _LINGER_PER_REPLAY, _LONGEST_LINGER)
        return None if seconds < _SHORTEST_LINGER or self.workers.has_queue else seconds

    def in_transaction(self, *, on_any_database: bool = False) -> bool:
        connections = this_thread.connections
        if connections is None:
            return False
        if on_any_database:
            return any(each.in_atomic_block for each in connections.all)
        return bool(connections.session.connection.in_atomic_block)

    def is_transient(self, error: BaseException) -> bool:
        return is_transient(error) and alias_of(error) == self.alias

    def is_interruption(self, error: BaseException) -> bool:
        return False

    def run_blocking(
        self, scope: Scope, call: Callable[[], T], *, is_sensitive: bool
    ) -> Future[T] | None:
        attempt, workers = scope.attempt, self.workers
        orm_pool = workers.orm_pool(scope.passage.claim.definition)
        if attempt is None or attempt.closed:
            future: Future[T] = Future()
            (orm_pool if is_sensitive else workers.executor).run(partial(fulfil, future, call))
            return future
        if not isinstance(threads := attempt.job, CallbackThreads):
            threads = attempt.job = CallbackThreads(attempt, orm_pool, workers.executor)
            attempt.on_close = threads.close
        return threads.submit(call, is_sensitive=is_sensitive)

    def close(self) -> None:
        self.children.close()
        self.workers.close()
        self.writer.close()
        with self._reading:
            self.reader.reset()
