"""What the two drivers share: entering and unwinding code, and plain callbacks on workers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Coroutine
from functools import partial
from time import monotonic
from typing import Any, TypeVar

from ...errors import StepTimeoutError, WorkflowUsageError
from ..passage import Passage
from ..routines import Resume, pause
from ..scheduler import Scheduler
from ..scope import Attempt, Scope
from ..steps.base import Step
from ..steps.callback import Callback
from .spinning import MAX_CATCHES, break_out

T = TypeVar("T")


class BaseDriver(ABC):
    interruption: type[BaseException]
    """What unwinds workflow code that must stop."""
    may_block: bool
    callbacks_at_once: float
    is_busy: bool
    is_at_rest: bool
    post: Callable[[Callable[[], object]], None]
    _catches: Counter[object] | None = None

    def __init__(self, passage: Passage) -> None:
        self.passage = passage
        self.scheduler = Scheduler(passage, self)

    @abstractmethod
    def start(self, main: Coroutine[Any, Any, T], on_end: Callable[[T], object]) -> None:
        """Drive the passage, whose outermost routine is `main`."""

    @abstractmethod
    async def run_body(self, body: Callable[[], Any]) -> None:
        """Return when the body has ended or is suspended, and all workflow code is unwound."""

    @abstractmethod
    def call(self, step: Step) -> Any: ...

    @abstractmethod
    def start_branch(
        self, branch: Scope, function: Callable[[], Any], caller: Step, on_end: Callable[[], object]
    ) -> None: ...

    @abstractmethod
    async def run_callback(self, attempt: Attempt, step: Callback) -> Any: ...

    @abstractmethod
    def call_later(self, seconds: float, message: Callable[[], object]) -> Callable[[], object]:
        """By the real clock. Gives a function that calls it off."""

    @abstractmethod
    def current_coroutine(self) -> object:
        """The running greenlet or task."""

    def close(self) -> None:
        """Cut the cycles, so that the passage's memory is freed without the garbage collector."""
        self.passage.claim.on_change = self.passage.step = None
        del self.scheduler.thread

    def next_key(self, scope: Scope, kind: str, name: str) -> str:
        return scope.next_key(kind, name)

    def has_timers(self, prefix: str) -> bool:
        return False

    def cause_of_deadlock(self) -> BaseException | None:
        return None

    def mark_cancelled(self) -> None:  # noqa: B027 - plain code only ever waits in steps.
        pass

    def prepare_retry(self, error: BaseException) -> None:  # noqa: B027 - plain code needs none.
        """The body has raised this. Note what else a retry must know."""

    def unwind(self, scope: Scope) -> BaseException:
        scope.interrupt()
        catches = self._catches = self._catches or Counter()
        # A worker thread is the same greenlet for every callback that it runs.
        catches[catcher := (scope, self.current_coroutine())] += 1
        if catches[catcher] > MAX_CATCHES:
            self.passage.claim.fail(
                WorkflowUsageError(
                    "The workflow keeps catching its own suspension and calling more steps. "
                    "Catch Exception rather than BaseException, and avoid a bare `except:`."
                )
            )
            break_out(self.interruption, catches[catcher])
        return self.interruption()

    def note_error(self, scope: Scope, error: BaseException) -> None:
        if self.passage.host.is_interruption(error):
            self.passage.claim.fail(error)
            scope.interrupt()
        if not scope.interrupted:
            scope.error = error

    async def run_on_worker(self, attempt: Attempt, step: Callback, *, first: bool) -> Any:
        attempt.on_worker = True
        value, error = await pause(partial(_WorkerCall, self, attempt, step, first))
        if error is not None:
            raise error
        return value


class _WorkerCall:
    """A plain callback on a worker. Its timeout counts from when it gets the thread."""

    _cancel_timer: Callable[[], object] | None = None

    def __init__(
        self,
        driver: BaseDriver,
        attempt: Attempt,
        step: Callback,
        first: bool,
        resume: Resume,
    ) -> None:
        self._driver = driver
        self._attempt = attempt
        self._step = step
        self._timeout = step.timeout
        self._resume: Resume | None = resume
        workers, context = driver.passage.workers, step.context.copy()
        self._job = driver.scheduler.submit(workers, context, self._work, first, self._end)

    def _work(self) -> Any:
        attempt, timeout = self._attempt, self._timeout
        attempt.begin_on_thread()
        call = partial(attempt.call, while_handling, self._step.handling, self._step.invoke)
        if timeout is None:
            return call()
        deadline = monotonic() + timeout
        self._driver.post(partial(self._watch, deadline))
        try:
            return call()
        finally:
            # In the test harness the timer cannot fire sooner, since this holds the only thread.
            if attempt.seconds_left(deadline) < 0 and not attempt.interrupted:
                raise StepTimeoutError.after(timeout)

    def _watch(self, deadline: float) -> None:
        if (seconds := self._attempt.seconds_left(deadline)) > 0:
            self._cancel_timer = self._driver.call_later(seconds, partial(self._watch, deadline))
            return
        self._driver.scheduler.abandon(self._job, self._step.key)
        self._attempt.finish()
        self._end((None, StepTimeoutError.after(self._timeout or 0)))

    def _end(self, outcome: tuple[Any, BaseException | None]) -> None:
        if self._cancel_timer is not None:
            self._cancel_timer()
        resume, self._resume = self._resume, None
        if resume is not None:
            resume(outcome)


def while_handling(error: BaseException | None, function: Callable[[], T]) -> T:
    """Call `function` as from the `except` block of `error`, so that a bare `raise` sees it."""
    if error is None:
        return function()
    traceback = error.__traceback__
    try:
        raise error
    except BaseException:
        error.__traceback__ = traceback
        return function()
