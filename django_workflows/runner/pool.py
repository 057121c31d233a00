"""Threads for plain code."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor, Future
from contextvars import Context
from functools import partial
from queue import Empty, SimpleQueue
from threading import Lock, Thread, local
from time import monotonic
from typing import Any, TypeVar
from weakref import WeakSet

from ..engine.log import logger
from ..engine.steps.transaction import fulfil
from ..values.durations import waitable
from .connections import ThreadConnections

T = TypeVar("T")

_IDLE_SECONDS = 10
_CLOSING_SECONDS = 0.5


class Job:
    __slots__ = ("abandoned", "has_slot", "pool", "wake", "work")

    def __init__(self, pool: Pool, work: Callable[[], object]) -> None:
        self.pool = pool
        self.work = work
        self.has_slot = self.abandoned = False
        self.wake: Lock | None = None
        """Set while its thread waits to get a slot back."""

    def abandon(self) -> None:
        self.abandoned = True
        self.pool.release(self)


class _Worker(local):
    job: Job | None = None
    will_write = False
    """The thread will write the change that it is sending, so the writer need not wake."""

    def __init__(self) -> None:
        self.connections = ThreadConnections()


this_thread = _Worker()


class Pool(Executor):
    """Runs `size` jobs at once. A job that waits gives up its slot, and another thread starts."""

    def __init__(self, size: int, name: str) -> None:
        self.size = size
        self.free = size
        self.queue: deque[Job] = deque()
        self._names = (f"workflows-{name}-{number}" for number in itertools.count(1))
        self._idle: list[SimpleQueue[Job | None]] = []
        self._lock = Lock()
        self._patience = _IDLE_SECONDS
        self._threads: WeakSet[Thread] = WeakSet()

    def run(self, work: Callable[[], object], *, first: bool = False) -> Job:
        job = Job(self, work)
        with self._lock:
            if first:
                self.queue.appendleft(job)
            else:
                self.queue.append(job)
            self._dispatch()
        return job

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        def call() -> T:
            self.step_in()
            return fn(*args, **kwargs)

        future: Future[T] = Future()
        self.run(partial(fulfil, future, call))
        return future

    def step_in(self) -> None:
        thread = this_thread
        job = thread.job
        if job is not None and not job.has_slot and not job.abandoned:
            job.wake = wake = Lock()
            wake.acquire()
            with self._lock:
                self.queue.appendleft(job)
                self._dispatch()
            wake.acquire()
        thread.connections.freshen()

    def wait(self, inbox: SimpleQueue[T], timeout: float | None) -> T | None:
        self._step_aside()
        try:
            return inbox.get(timeout=timeout and waitable(timeout))
        except Empty:
            return None

    def release(self, job: Job) -> None:
        with self._lock:
            if job.has_slot:
                job.has_slot = False
                self.free += 1
                self._dispatch()

    def close(self) -> None:
        """End each thread, and so close its connections, as soon as it is idle."""
        with self._lock:
            self._patience = 0
            while self._idle:
                self._idle.pop().put(None)
            threads = list(self._threads)
        # Not for ever: a callback that timed out may never return.
        deadline = monotonic() + _CLOSING_SECONDS
        for thread in threads:
            thread.join(max(deadline - monotonic(), 0))

    def _step_aside(self) -> None:
        if (job := this_thread.job) is not None and job.has_slot:
            this_thread.connections.give_back()
            self.release(job)

    def _dispatch(self) -> None:
        while self.free and self.queue:
            job = self.queue.popleft()
            job.has_slot = True
            self.free -= 1
            if job.wake is not None:
                wake, job.wake = job.wake, None
                wake.release()
            elif self._idle:
                self._idle.pop().put(job)
            else:
                thread = Thread(target=self._work, args=(job,), name=next(self._names), daemon=True)
                self._threads.add(thread)
                thread.start()

    def _work(self, job: Job | None) -> None:
        inbox: SimpleQueue[Job | None] = SimpleQueue()
        thread = this_thread
        while job is not None:
            thread.job = job
            try:
                # A fresh context, so that one job's active language does not become the next's.
                Context().run(job.work)
            except BaseException:
                logger.exception("A job failed inside the runner.")
            thread.connections.give_back()
            with self._lock:
                self._idle.append(inbox)
                if job.has_slot:
                    job.has_slot = False
                    self.free += 1
                self._dispatch()
            thread.job = job = None
            job = self._next(inbox)
        thread.connections.close()

    def _next(self, inbox: SimpleQueue[Job | None]) -> Job | None:
        try:
            return inbox.get(timeout=self._patience)
        except Empty:
            with self._lock:
                if inbox.empty():
                    self._idle.remove(inbox)
                    return None
            return inbox.get()
