"""The harness's stand-in for a runner's threads."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Executor, Future
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

from greenlet import getcurrent, greenlet

from ..context.providers import Values, capture, entered
from ..engine.drivers.greenlets import start_greenlet, switch
from ..engine.steps.transaction import fulfil

T = TypeVar("T")


class OwnThread(Executor):
    """Jobs run on the test's thread, in order, whenever a passage has to wait.

    Each is a greenlet, so that one which is blocked in a nested step lets the others run.
    """

    size = 1

    def __init__(self) -> None:
        self.jobs: SimpleQueue[Callable[[], object]] = SimpleQueue()
        self._blocked: dict[greenlet, tuple[SimpleQueue[Any], Values]] = {}
        self._caller: greenlet | None = None
        """Set while a job is running."""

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
