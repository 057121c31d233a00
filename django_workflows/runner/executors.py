"""Threads for the blocking calls that async code makes, as through `sync_to_async`."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

from ..engine.scope import Attempt
from ..engine.steps.transaction import fulfil
from .pool import Job, Pool, this_thread

T = TypeVar("T")

_MAX_THREADS = 1000
"""Past so many, a callback keeps its thread between two calls only if it holds a connection."""


class CallbackThreads:
    """Those of one async callback. Its thread-sensitive calls have one, that no other shares."""

    def __init__(self, attempt: Attempt, sensitive: Pool, others: Pool) -> None:
        self._attempt = attempt
        self._sensitive = sensitive
        self._others = others
        self._calls: SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = SimpleQueue()
        self._has_thread = False
        self._running: set[Job] = set()

    def submit(self, call: Callable[[], T], *, is_sensitive: bool) -> Future[T]:
        future: Future[T] = Future()
        priority = self._attempt.passage.claim.priority
        is_holder = self._attempt.is_holding()
        if not is_sensitive:
            self._others.run(
                partial(self._call, future, call), priority=priority, is_holder=is_holder
            )
            return future
        with self._sensitive.threads.lock:
            self._calls.put((future, call))
            has_thread, self._has_thread = self._has_thread, True
        if not has_thread:
            self._sensitive.run(self._serve, priority=priority, is_holder=is_holder)
        return future

    def _serve(self) -> None:
        pool, connections = self._sensitive, this_thread.connections
        assert connections is not None
        while (item := self._calls.get()) is not None:
            pool.regain_slot()
            self._call(*item, is_own=True)
            with pool.threads.lock:
                is_needed = connections.held or not self._calls.empty()
                if pool.threads.count > _MAX_THREADS and not is_needed:
                    self._has_thread = False
                    return
            pool.give_up_slot()

    def _call(self, future: Future[T], call: Callable[[], T], *, is_own: bool = False) -> None:
        job = this_thread.job
        assert job is not None

        def run() -> T:
            self._running.add(job)
            try:
                return call()
            finally:
                self._running.discard(job)
                if is_own and job.connections is not None:
                    self._attempt.holds_connection = bool(job.connections.held)

        fulfil(future, run)

    def close(self) -> None:
        """The callback is over."""
        self._calls.put(None)

    def abandon(self, on_return: Callable[[], object] | None = None) -> None:
        """Give up the calls that are running."""
        jobs = list(self._running)

        def await_next() -> None:
            if jobs:
                jobs.pop().abandon(await_next)
            elif on_return is not None:
                on_return()

        for job in jobs:
            job.abandon()
        await_next()
