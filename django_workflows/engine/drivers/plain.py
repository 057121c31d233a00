"""The driver of plain workflows.

The body runs on its thread's own stack, and each branch is a greenlet of that thread. When the
body blocks in a step, its stack becomes the *hub*: it runs the greenlets that are ready and
advances the scheduler until that step has ended. A branch that blocks switches back to the hub.
"""

from __future__ import annotations

import asyncio
import heapq
import inspect
import threading
from collections import deque
from collections.abc import Callable, Coroutine
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from itertools import count
from queue import SimpleQueue
from time import monotonic
from typing import Any, TypeVar

from greenlet import getcurrent, greenlet

from ...context.providers import Values, providers
from ...errors import WorkflowUsageError
from ...internals.asgiref import run_in_context
from ..context import capture_values, run_slice
from ..passage import Passage
from ..routines import Routine, do_nothing
from ..scope import Attempt, Scope, carried
from ..steps.api import Steps
from ..steps.base import Step
from ..steps.callback import Callback
from ..usage import refuse_awaitable
from .base import BaseDriver, while_handling
from .greenlets import start_greenlet, switch

T = TypeVar("T")


class Suspended(BaseException):
    """Unwinds a plain workflow that has to wait. Let it pass."""


class PlainDriver(BaseDriver):
    interruption = Suspended
    is_busy = False
    is_at_rest = True

    def __init__(self, passage: Passage) -> None:
        super().__init__(passage)
        self._hub: greenlet | None = None
        """Set while a branch is running."""
        self._branches = self._callbacks_on_workers = 0
        self._thread = threading.get_ident()
        self._inbox: SimpleQueue[Callable[[], object]] = SimpleQueue()
        self._ready: deque[Callable[[], object]] = deque()
        self._timers: list[list[Any]] = []
        self.post = self._inbox.put
        passage.step = Steps(self)  # type: ignore[call-arg]

    @property
    def may_block(self) -> bool:  # type: ignore[override]
        return not (self._branches or self._callbacks_on_workers or self.scheduler.busy)

    @property
    def callbacks_at_once(self) -> float:  # type: ignore[override]
        return self.passage.workers.callbacks_at_once

    def current_coroutine(self) -> object:
        return getcurrent()

    def start(self, main: Coroutine[Any, Any, T], on_end: Callable[[T], object]) -> None:
        """Blocks until the passage has ended."""
        claim, results = self.passage.claim, []

        async def run() -> None:
            results.append(await main)

        claim.on_change = partial(self.post, do_nothing)
        routine = Routine(claim, run(), copy_context())
        routine.resume()
        self._serve(routine)
        # A callback that timed out may be waiting to hear that its nested step is refused.
        while not self._inbox.empty():
            self._inbox.get()()
        self.close()
        if not results:
            raise claim.fault or AssertionError
        on_end(results[0])

    async def run_body(self, body: Callable[[], Any]) -> None:
        scope = self.scheduler.root
        wraps_async = self.passage.claim.definition.wraps_async
        self._enter(scope, partial(self._call_wrapper, body) if wraps_async else body)
        scope.finish()

    def _call_wrapper(self, body: Callable[[], Any]) -> Any:
        value, claim = body(), self.passage.claim
        if inspect.iscoroutine(value):
            # Its decorator passes the coroutine on, so it is async. The next passage knows that.
            value.close()
            claim.definition.is_async = claim.halted = True
            raise self.unwind(self.scheduler.root)
        return value

    def _enter(self, scope: Scope, function: Callable[[], Any]) -> None:
        try:
            scope.value = scope.call(function)
            refuse_awaitable(scope.value, "This code is part of a plain workflow")
        except BaseException as error:
            self.note_error(scope, error)

    def call(self, step: Step) -> Any:
        if type(step.scope) is not Attempt:
            return self._call(step)
        with self.passage.workers.nesting(step.scope):
            return self._call(step)

    def _call(self, step: Step) -> Any:
        scope = step.scope
        if scope.on_worker:
            self._refuse_switch(step)
            self._call_from_worker(step)
        elif threading.get_ident() != self._thread:
            raise WorkflowUsageError(
                f"The step {step.key!r} was called on a thread that the workflow started itself. "
                "Use step.all() or step.map() to run steps at once."
            )
        elif (hub := self._hub) is not None:
            self._refuse_switch(step)
            resume: Callable[[], object] = partial(switch, getcurrent())
            if providers():
                resume = self._as_slice(scope, capture_values(), resume)
            step.open()
            if not step.ended:
                step.wake = partial(self._ready.append, resume)
                switch(hub)
                if scope.interrupted and self.passage.claim.fault:
                    raise self.unwind(scope)
        elif step.is_recorded and step.is_at_hand and not self.passage.claim.fault:
            # With no branches, there is nobody whose outcome could come first.
            self.passage.history.unreached.pop(step.key, None)
            return step.result()
        else:
            if step.holds_code:
                self._refuse_switch(step)
            elif self.passage.host.in_transaction():
                raise _inside_transaction(step)
            step.open()
            self._serve(step)
        if not step.delivered:
            raise self.unwind(scope)
        return step.result()

    def _as_slice(
        self, branch: Scope, values: Values, resume: Callable[[], object]
    ) -> Callable[[], object]:
        def give_up(error: Exception) -> None:
            self.passage.claim.fail(error)
            branch.closed = branch.interrupted = True

        return partial(run_slice, values, resume, give_up)

    def _refuse_switch(self, step: Step) -> None:
        """Greenlets share their thread's connections and its running event loop."""
        if self.passage.host.in_transaction(on_any_database=True):
            raise _inside_transaction(step)
        with suppress(RuntimeError):
            asyncio.get_running_loop()
            raise WorkflowUsageError(
                f"The step {step.key!r} was called inside an event loop that a plain workflow "
                "started, where other branches cannot run. Make the workflow `async def`."
            )

    def _serve(self, awaited: Step | Routine) -> None:
        """Be the hub until `awaited` has ended and every branch is blocked or over."""
        scheduler, ready = self.scheduler, self._ready
        while True:
            if ready:
                self._hub = getcurrent()
                try:
                    while ready:
                        ready.popleft()()
                finally:
                    self._hub = None
            if awaited.ended:
                return
            if not scheduler.advance():
                self._wait()

    def _wait(self) -> None:
        host, workers, timers = self.passage.host, self.passage.workers, self._timers
        while timers and timers[0][2] is None:
            heapq.heappop(timers)
        pauses = [timers[0][0] - monotonic()] if timers else []
        if (deadline := self.scheduler.deadline()) is not None:
            pauses.append(deadline - host.now())
        if not self._inbox.empty():
            self._inbox.get()()
        elif message := workers.wait(self._inbox, max(min(pauses), 0) if pauses else None):
            message()
        elif timers and timers[0][0] <= monotonic():
            heapq.heappop(timers)[2]()

    def call_later(self, seconds: float, message: Callable[[], object]) -> Callable[[], object]:
        timer = [monotonic() + seconds, next(_TIMER_ORDER), message]
        heapq.heappush(self._timers, timer)
        return partial(timer.__setitem__, 2, None)

    def start_branch(
        self, branch: Scope, function: Callable[[], Any], caller: Step, on_end: Callable[[], object]
    ) -> None:
        def run() -> None:
            if not branch.is_closed():
                self._enter(branch, partial(while_handling, caller.handling, function))
                on_end()
            self._branches -= 1

        self._branches += 1
        start = partial(start_greenlet, run_in_context, caller.context.copy(), run)
        values = caller.context.get(carried)
        self._ready.append(self._as_slice(branch, values, start) if values else start)

    async def run_callback(self, attempt: Attempt, step: Callback) -> Any:
        if step.timeout is None and self.may_block:
            attempt.begin_on_thread()
            try:
                # In a copy, as on a worker, so that what one attempt sets is gone for the next.
                result = step.context.copy().run(attempt.call, step.function, *step.args)
            finally:
                self.passage.workers.step_out()
        else:
            self._callbacks_on_workers += 1
            try:
                # Finishing what has begun bounds the threads that wait for nested steps.
                first = not self._branches or attempt.parent.attempt is not None
                result = await self.run_on_worker(attempt, step, first=first)
            finally:
                self._callbacks_on_workers -= 1
        refuse_awaitable(result, "This callback is part of a plain workflow")
        return result

    def _call_from_worker(self, step: Step) -> None:
        """The step is opened on the passage's thread, while the callback's own waits."""
        workers, scope = self.passage.workers, step.scope
        reply: SimpleQueue[bool] = SimpleQueue()

        def open_step() -> None:
            if scope.is_closed():
                reply.put(True)
            else:
                step.wake = partial(reply.put, True)
                step.open()

        self.post(open_step)
        if not scope.is_closed():
            workers.wait(reply, None)
            workers.step_in()


_TIMER_ORDER = count()


def _inside_transaction(step: Step) -> WorkflowUsageError:
    return WorkflowUsageError(
        f"The step {step.key!r} was called inside transaction.atomic(), which cannot span a "
        "checkpoint. Move the block's work into the callback of step.atomic()."
    )
