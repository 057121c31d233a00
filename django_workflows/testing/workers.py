"""The harness's stand-in for a runner's threads."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from contextlib import contextmanager
from functools import partial
from queue import SimpleQueue
from threading import Lock
from typing import Any, TypeVar

from greenlet import getcurrent, greenlet

from ..context.providers import Values, capture, entered
from ..engine.drivers.greenlets import start_greenlet, switch
from ..engine.scope import Attempt
from ..engine.steps.transaction import fulfil
from .sessions import Sessions

T = TypeVar("T")


class _QueuedJob:
    _is_over = False
    _on_return: Callable[[], object] | None = None

    def __init__(self, work: Callable[[], object]) -> None:
        self._work = work
        self._lock = Lock()

    def __call__(self) -> None:
        self._work()
        with self._lock:
            self._is_over = True
        if self._on_return is not None:
            self._on_return()

    def abandon(self, on_return: Callable[[], object] | None = None) -> None:
        """It holds the only thread, so there is nothing to replace it with."""
        with self._lock:
            if not self._is_over:
                self._on_return = on_return
                return
        if on_return is not None:
            on_return()


class OwnThread(Executor):
    """Jobs run on the test's thread, in order, whenever a passage has to wait.

    Each is a greenlet, so that one which is blocked in a nested step lets the others run.
    """

    callbacks_at_once = 1

    def __init__(self) -> None:
        self.jobs: SimpleQueue[Callable[[], object]] = SimpleQueue()
        self._blocked: dict[greenlet, tuple[SimpleQueue[Any], Values]] = {}
        self.sessions = Sessions()
        self._nesting = 0
        self._caller: greenlet | None = None
        """Set while a job is running."""

    def run(self, work: Callable[[], object], **options: object) -> _QueuedJob:
        self.jobs.put(job := _QueuedJob(work))
        return job

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        future: Future[T] = Future()
        self.run(partial(fulfil, future, partial(fn, *args, **kwargs)))
        return future

    def step_in(self, attempt: Attempt | None = None) -> None:
        self.step_out()

    def step_out(self) -> None:
        if not self._nesting:
            self.sessions.reset_changed()

    @contextmanager
    def nesting(self, attempt: Attempt) -> Iterator[None]:
        """There is only the test's connection, so a session that is in use must be shared."""
        in_use = self.sessions.is_changed
        self._nesting += in_use
        try:
            yield
        finally:
            self._nesting -= in_use

    def note_attempt(self, attempt: Attempt, *, failed: bool) -> None:
        pass

    def wait(self, inbox: SimpleQueue[T], timeout: float | None) -> T | None:
        if self._caller is not None:
            self._blocked[getcurrent()] = inbox, capture()
            switch(self._caller)
        while inbox.empty():
            if not self.run_next():
                return None
        return inbox.get()

    def run_next(self) -> bool:
        """Go on with a blocked job that has its answer, or else begin one. False if neither."""
        answered = (job for job, (inbox, _) in self._blocked.items() if not inbox.empty())
        job = next(answered, None)
        if job is None and self.jobs.empty():
            return False
        self._caller = getcurrent()
        try:
            # Jobs share the thread, on which a provider may keep its value.
            with entered(capture() if job is None else self._blocked.pop(job)[1]):
                if job is None:
                    start_greenlet(self.jobs.get())
                else:
                    switch(job)
        finally:
            self._caller = None
        return True
