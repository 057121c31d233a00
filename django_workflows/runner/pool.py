"""Threads for plain code. A `Pool` bounds how many of its jobs run at once.

A job gets a slot first, and a connection second. So one that holds a connection, or works for a
callback that does, may overdraw the slots: those that have them may be waiting for that connection.
"""

from __future__ import annotations

import heapq
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from contextvars import Context
from itertools import count
from queue import Empty, SimpleQueue
from threading import Lock, Thread, local
from time import monotonic
from typing import TypeVar
from weakref import WeakSet

from ..engine.log import logger
from ..engine.scope import Attempt
from ..values.durations import waitable
from .connections import Budget, ThreadConnections

T = TypeVar("T")

MAX_STRAGGLERS = 100
"""Past so many, a job that is abandoned keeps its slot."""
_IDLE_SECONDS = 10
_CLOSING_SECONDS = 0.5
_FIRST = -(2**31)
_NOTHING_HELD = nullcontext()


class Job:
    has_slot = is_over = is_holder = False
    abandoned_at: float | None = None
    wake: Lock | None = None
    """Set while its thread waits to get a slot back."""
    connections: ThreadConnections | None = None
    on_return: Callable[[], object] | None = None

    def __init__(self, pool: Pool, work: Callable[[], object]) -> None:
        self.pool = pool
        self.work = work

    def abandon(self, on_return: Callable[[], object] | None = None) -> None:
        """It becomes a *straggler*: it runs on, though nobody waits for it."""
        threads = self.pool.threads
        with threads.lock:
            if is_running := not self.is_over:
                self.abandoned_at = self.abandoned_at or monotonic()
                self.on_return = self.on_return or on_return
                threads.stragglers.add(self)
                if len(threads.stragglers) <= MAX_STRAGGLERS:
                    self.pool.release(self)
        if is_running:
            threads.on_straggler()
        elif on_return is not None:
            on_return()


class _Worker(local):
    job: Job | None = None
    connections: ThreadConnections | None = None
    will_write = False
    """The thread will write the change that it is sending, so the writer need not wake."""


this_thread = _Worker()


class Threads:
    """Those of all pools. One starts when none is idle, and ends when it has long been."""

    def __init__(self, budget: Budget) -> None:
        self.lock = Lock()
        """It guards the pools too."""
        self.count = 0
        self.stragglers: set[Job] = set()
        self.on_straggler: Callable[[], object] = lambda: None
        self.budget = budget
        self._names = (f"workflows-worker-{number}" for number in count(1))
        self._idle: list[SimpleQueue[Job | None]] = []
        self._patience = _IDLE_SECONDS
        self._threads: WeakSet[Thread] = WeakSet()

    def start(self, job: Job) -> None:
        """With the lock held. Raises `RuntimeError` if the system allows no more threads."""
        if self._idle:
            self._idle.pop().put(job)
        else:
            thread = Thread(target=self._work, args=([job],), name=next(self._names), daemon=True)
            thread.start()
            self._threads.add(thread)
            self.count += 1

    def _work(self, first: list[Job]) -> None:
        inbox: SimpleQueue[Job | None] = SimpleQueue()
        thread, job = this_thread, first.pop() if first else None
        thread.connections = connections = ThreadConnections(self.budget)
        while job is not None:
            thread.job, job.connections = job, connections
            try:
                # A fresh context, so that one job's active language does not become the next's.
                Context().run(job.work)
            except BaseException:
                logger.exception("A job failed inside the runner.")
            try:
                connections.end_job()
            except Exception:
                logger.exception("A thread could not give back its connections, so it ends.")
                job.abandoned_at = monotonic()
            may_go_on = self._end(job, inbox)
            thread.job = job = None
            job = self._next(inbox) if may_go_on else None
        connections.close()
        with self.lock:
            self.count -= 1

    def _end(self, job: Job, inbox: SimpleQueue[Job | None]) -> bool:
        with self.lock:
            job.is_over = True
            del job.work
            # A straggler's thread ends, since a cancel may still be on its way to its connections.
            if may_go_on := job.abandoned_at is None:
                self._idle.append(inbox)
            else:
                self.stragglers.discard(job)
            job.pool.release(job)
        if job.on_return is not None:
            job.on_return()
        return may_go_on

    def _next(self, inbox: SimpleQueue[Job | None]) -> Job | None:
        try:
            return inbox.get(timeout=self._patience)
        except Empty:
            with self.lock:
                if inbox.empty():
                    self._idle.remove(inbox)
                    return None
            return inbox.get()

    def close(self) -> None:
        """End each thread as soon as it is idle."""
        with self.lock:
            self._patience = 0
            while self._idle:
                self._idle.pop().put(None)
            threads = list(self._threads)
        # Not for ever: a straggler may never return.
        deadline = monotonic() + _CLOSING_SECONDS
        for thread in threads:
            thread.join(max(deadline - monotonic(), 0))


class Pool:
    """Runs `size` jobs at once, by priority. A job that waits gives up its slot."""

    def __init__(self, size: int, threads: Threads) -> None:
        self.size = self.callbacks_at_once = size
        self.threads = threads
        self.busy = 0
        self.was_full = False
        self.queue: list[tuple[int, int, Job]] = []
        self._order = count()

    def run(
        self,
        work: Callable[[], object],
        *,
        first: bool = False,
        priority: int = 0,
        is_holder: bool = False,
    ) -> Job:
        job = Job(self, work)
        job.is_holder = is_holder
        self._enqueue(job, _FIRST if first else -priority)
        return job

    def resize(self, size: int) -> None:
        with self.threads.lock:
            self.size = size
            self._dispatch()

    def step_in(self, attempt: Attempt | None = None) -> None:
        if self.busy > self.size:
            self.give_up_slot()  # The pool has shrunk under a long passage.
        job = self.regain_slot()
        if attempt is not None:
            attempt.job = job
        self.step_out()

    def regain_slot(self) -> Job | None:
        job = this_thread.job
        if job is not None and not job.has_slot and job.abandoned_at is None:
            job.wake = wake = Lock()
            wake.acquire()
            was_holder = job.is_holder
            job.is_holder |= job.connections is not None and job.connections.is_holding
            job.pool._enqueue(job, _FIRST)
            wake.acquire()
            job.is_holder = was_holder
        return job

    def step_out(self) -> None:
        if (connections := this_thread.connections) is not None and connections.held:
            connections.give_back()

    def nesting(self, attempt: Attempt) -> AbstractContextManager[None]:
        connections = this_thread.connections
        return connections.set_aside(attempt) if connections and connections.held else _NOTHING_HELD

    def wait(self, inbox: SimpleQueue[T], timeout: float | None) -> T | None:
        self.step_out()
        self.give_up_slot()
        try:
            return inbox.get(timeout=timeout and waitable(timeout))
        except Empty:
            return None

    def give_up_slot(self) -> None:
        if (job := this_thread.job) is not None and job.has_slot:
            with self.threads.lock:
                job.pool.release(job)

    def note_attempt(self, attempt: Attempt, *, failed: bool) -> None:
        """A pool of a fixed size has nothing to learn from it."""

    def release(self, job: Job) -> None:
        """With the lock held."""
        if job.has_slot:
            job.has_slot = False
            self.busy -= 1
        self._dispatch()

    def _enqueue(self, job: Job, rank: int) -> None:
        with self.threads.lock:
            # The newest of those that go first is the most deeply nested, and frees the others.
            order = next(self._order)
            heapq.heappush(self.queue, (rank, -order if rank == _FIRST else order, job))
            self._dispatch()
        if job.is_holder:
            self.unblock()

    def unblock(self) -> None:
        """Start what a failed start has left queued, and let holders overdraw if they must."""
        with self.threads.lock:
            self._dispatch()
            if self.queue and self.threads.budget.has_waiters:
                self.queue = [
                    (rank, order, job)
                    for rank, order, job in self.queue
                    if not (job.is_holder and self._start(job))
                ]
                heapq.heapify(self.queue)

    def _dispatch(self) -> None:
        while self.queue and self.busy < self.size and self._start(self.queue[0][2]):
            heapq.heappop(self.queue)
        self.was_full |= self.busy >= self.size

    def _start(self, job: Job) -> bool:
        """False if the system allows no more threads just now."""
        job.has_slot = True
        if job.wake is not None:
            wake, job.wake = job.wake, None
            wake.release()
        else:
            try:
                self.threads.start(job)
            except RuntimeError:
                job.has_slot = False
                return False
        self.busy += 1
        return True
