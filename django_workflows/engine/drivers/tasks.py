"""The driver of async workflows.

The body and its tasks run on a `WorkflowLoop` of their own, which this driver turns from plain
callbacks of the process's `SharedLoop`. Async callbacks are tasks of that real loop.
"""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Callable, Coroutine
from contextvars import Context, copy_context
from functools import partial
from math import inf
from typing import Any, TypeVar

from ...errors import StepTimeoutError, WorkflowUsageError
from ...internals.asyncio import error_of, is_unretrieved, patch_anyio, running_loop
from ..passage import Passage
from ..routines import Resume, Routine, do_nothing, pause
from ..scope import Attempt, NotStarted, Scope, current_scope
from ..steps.api import AsyncSteps
from ..steps.base import Step
from ..steps.callback import Callback
from .awaiting import await_in, is_async, is_awaitable, run_async_callback
from .base import BaseDriver
from .cancellation import Cancellation
from .clock import Clock
from .format_1 import OldTimers, is_format_1
from .handles import Timer
from .nested import CallbackWatcher
from .shared_loop import SharedLoop
from .task_keys import TaskKeys
from .workflow_loop import WorkflowLoop

T = TypeVar("T")

_CUT_SHORT = (StepTimeoutError, TimeoutError, asyncio.CancelledError)


class AsyncDriver(BaseDriver):
    interruption = asyncio.CancelledError
    may_block = False
    callbacks_at_once = inf

    def __init__(self, passage: Passage, shared: SharedLoop) -> None:
        super().__init__(passage)
        patch_anyio()
        self.shared = shared
        self.post = partial(shared.post, self._receive)
        self._has_ended = self._did_io = False
        self._body_ended: Resume | None = None
        """Set while the body runs."""
        self._watcher: CallbackWatcher | None = None
        self._old_timers: OldTimers | None = None
        self._alarm: asyncio.TimerHandle | None = None
        self._loop = WorkflowLoop(self, shared, passage.history.began_at)  # type: ignore[abstract]
        self._keys = TaskKeys(passage)
        self._clock = Clock(self, self._loop)
        self._cancellation: Cancellation | None = None
        if any(map(is_format_1, passage.history.records.values())):
            self._old_timers = OldTimers(self._clock)
        passage.step = AsyncSteps(self)  # type: ignore[call-arg]

    # Turning the loop.

    def start(self, main: Coroutine[Any, Any, T], on_end: Callable[[T], object]) -> None:
        """Call this from a plain callback of the shared loop. It returns at once."""

        async def run() -> None:
            result = await main
            self.close()
            on_end(result)

        self.passage.claim.on_change = partial(self.post, do_nothing)
        self._receive(Routine(self.passage.claim, run(), Context()).resume)

    def close(self) -> None:
        super().close()
        self._has_ended = True
        self.shared.watchers.pop(self.passage, None)
        del self._clock.driver
        self.post = do_nothing

    def _receive(self, message: Callable[[], object] = do_nothing) -> None:
        scheduler = self.scheduler
        self._loop.is_driven = True
        try:
            message()
            while (is_at_rest := self._come_to_rest()) and scheduler.advance():
                pass
        finally:
            self._loop.is_driven = False
        if self._alarm is not None:
            self._alarm.cancel()
            self._alarm = None
        if is_at_rest and scheduler.waits.open and (deadline := scheduler.deadline()):
            host = self.passage.host
            seconds = host.seconds_until(deadline) if scheduler.working else deadline - host.now()
            self._alarm = self.shared.call_later(seconds, self._receive)

    def _come_to_rest(self) -> bool:
        """Run workflow code. False if it waits for something that must come before any outcome."""
        loop, body = self._loop, self._clock.root
        while self._body_ended is not None:
            if body.closed:
                if self._cancellation is not None:
                    self._cancellation.release()
                    loop.observer = self._cancellation = None
                loop.shut_down(self._main)
                resume, self._body_ended = self._body_ended, None
                resume(None)
            elif (loop.ready or loop.executor_calls) and not loop.come_to_rest():
                if not body.closed:
                    return False
            elif loop.is_stuck and self._cancellation is not None:
                body.finish()
            elif loop.is_stuck:
                self._refuse("The workflow loops on asyncio.sleep(0) for ever. Await a step in it.")
                self.scheduler.suspend()
            elif body.closed or (self._old_timers and self._old_timers.fire_sleep()):
                continue
            elif not (self._cancellation and self._cancellation.move_on()):
                if loop.has_had_timers:
                    self._clock.watch()
                break
        return not self._has_ended and (self._watcher is None or not self._watcher.is_stirred)

    @property
    def is_at_rest(self) -> bool:  # type: ignore[override]
        loop = self._loop
        return not (loop.ready or loop.executor_calls or self._watcher or self._old_timers)

    def _refuse(self, message: str) -> WorkflowUsageError:
        self.passage.claim.fail(error := WorkflowUsageError(message))
        return error

    def call_later(self, seconds: float, message: Callable[[], object]) -> Callable[[], object]:
        return self.shared.call_later(seconds, self._receive, message, context=Context()).cancel

    def current_coroutine(self) -> object:
        return running_loop() and asyncio.current_task()

    @property
    def is_busy(self) -> bool:  # type: ignore[override]
        if self._watcher is not None and self._watcher.is_busy and self.scheduler.running:
            return True
        # Nothing tells whether a socket is awaited, but most clients set a timeout beside it.
        if not self._did_io or self._body_ended is None or self.passage.phase.stopped:
            return False
        return not self._loop.awaited_steps or self._loop.next_timer() is not None

    # For the loop.

    def note_timer(self, timer: Timer) -> None:
        self._clock.note_timer(timer)
        if self._cancellation is not None:
            self._cancellation.note_timer(timer)
        if self._old_timers is not None:
            self._old_timers.note_timer(timer)

    def do_io(self, method: str, *args: Any, **options: Any) -> Any:
        if self._old_timers is None:
            raise self._refuse(
                f"The workflow does I/O outside a step, through loop.{method}(), so every replay "
                "would do it again. Move it into the callback of step.do()."
            )
        self._did_io = True
        result = getattr(self.shared, method)(*args, **options)
        if not inspect.iscoroutine(result):
            return result
        run = partial(asyncio.run_coroutine_threadsafe, result, self.shared)
        return self._loop.await_thread(Context().run(run))

    def has_timers(self, prefix: str) -> bool:
        scopes = (timer.scope for timer in self._loop.open_timers())
        return any(scope is not None and scope.prefix.startswith(prefix) for scope in scopes)

    # Workflow code.

    async def run_body(self, body: Callable[[], Any]) -> None:
        scope = self.scheduler.root
        code = self._enter(scope, body, None, scope.finish)
        self._main = asyncio.Task(code, loop=self._loop, context=_inside(scope, copy_context()))
        if self.passage.phase.cancel_recorded:
            self._cancellation = Cancellation(self._loop, scope, self.passage.phase)
            self._cancellation.note_task(self._main)
            self._loop.observer = self._cancellation
        await pause(partial(setattr, self, "_body_ended"))

    def start_branch(
        self, branch: Scope, function: Callable[[], Any], caller: Step, on_end: Callable[[], object]
    ) -> None:
        code = self._enter(branch, function, caller.handling, on_end)
        context = _inside(branch, caller.context.copy())
        if branch.attempt is None:
            task = self._loop.create_task(code, context=context)
            task.path = ""
            branch.cancel = task.cancel
        else:
            real_task = self.shared.start_task(code, context, at_once=False)
            branch.cancel = real_task.cancel

    async def _enter(
        self,
        scope: Scope,
        function: Callable[[], Any],
        handling: BaseException | None,
        on_end: Callable[[], object],
    ) -> None:
        try:
            scope.value = await await_in(scope, function, handling)
        except BaseException as error:
            if isinstance(error, GeneratorExit) and self._has_ended:
                raise
            self.note_error(scope, error)
        on_end()

    def next_key(self, scope: Scope, kind: str, name: str) -> str:
        if scope.parent is None or scope.attempt is None:
            task = asyncio.current_task(self._loop) if self._loop.tasks else None
            return self._keys.next_key(scope.label(kind, name), getattr(task, "path", ""))
        if running_loop() is self.shared and (task := asyncio.current_task()):
            self._watch_callbacks().check_call(scope, scope.label(kind, name), task)
        return scope.next_key(kind, name)

    def _watch_callbacks(self) -> CallbackWatcher:
        if self._watcher is None:
            self._watcher = CallbackWatcher(self.shared, self._receive)
            self.shared.watchers[self.passage] = self._watcher
        return self._watcher

    def call(self, step: Step) -> Coroutine[Any, Any, Any]:
        call = self._await_step(step)
        step.scope.unawaited[step] = call
        return call

    async def _await_step(self, step: Step) -> Any:
        scope = step.scope
        loop = self._loop if self._loop.is_current and not scope.on_worker else running_loop()
        del scope.unawaited[step]
        if scope.closed or (scope.parent is not None and scope.is_closed()):
            raise self.unwind(scope)
        in_body = loop is self._loop
        if loop is self.shared:
            self._watch_callbacks().stir()
        elif not in_body:
            raise WorkflowUsageError(
                f"The step {step.key!r} was awaited on an event loop that the workflow started "
                "itself. A plain callback of an async workflow can hold no steps."
            )
        if in_body and self._cancellation is not None:
            self._cancellation.before_step(step)
        if in_body and self._clock.had_timeouts:
            self._clock.note_handled_error()
        if in_body and step.is_recorded and self._is_alone(step):
            self.passage.history.unreached.pop(step.key, None)
            self._loop.count_afresh()
        else:
            step.open()
            if not step.ended:
                future: asyncio.Future[None] = asyncio.Future(loop=loop)
                step.wake = partial(_resolve, future)
                self._loop.awaited_steps += in_body
                try:
                    await future
                except asyncio.CancelledError:
                    step.abandon()
                    raise
                finally:
                    self._loop.awaited_steps -= in_body
            if not step.delivered:
                raise self.unwind(scope)
        record = step.record
        if in_body and record is not None and record.sequence is not None:
            self._clock.advance_to(record)
        return step.result()

    def _is_alone(self, step: Step) -> bool:
        """Whether nothing could come before this outcome, so that it need not wait for its turn."""
        loop = self._loop
        if not step.is_at_hand or loop.tasks or loop.ready or loop.timers or loop.executor_calls:
            return False
        return not (self.scheduler.outcomes or self.passage.claim.fault)

    def cause_of_deadlock(self) -> BaseException | None:
        unheard = filter(is_unretrieved, self._loop.failed_tasks)
        if (error := next(map(error_of, unheard), None)) is not None:
            self.prepare_retry(error)
        return error

    def mark_cancelled(self) -> None:
        self._clock.mark_cancelled()

    def prepare_retry(self, error: BaseException) -> None:
        origins, records = self.passage.origins, self.passage.history.records.values()
        numbers = set(origins.steps(error))
        failed = [each for each in records if each.number in numbers and each.has_outcome]
        if failed:
            # As under gather(), which raises its first error. A retry would meet the next at once.
            unheard, first = set(origins.unheard), min(each.sequence or 0 for each in failed)
            for task in self._loop.failed_tasks:
                if (escaped := task.exception()) is not None:
                    unheard.update(origins.steps(escaped))
            later = [each.number for each in records if (each.sequence or 0) > first]
            origins.add_steps(error, unheard.intersection(later))
        moments = [each.ended_at for each in failed if each.ended_at]
        moment = min(moments, default=self._clock.expiry_time(error))
        self._clock.prepare_retry(error, moment, has_tasks=self._keys.has_tasks)

    # Callbacks.

    async def run_callback(self, attempt: Attempt, step: Callback) -> Any:
        function: Callable[[], Any] = step.invoke
        timeout = step.timeout
        if is_async(step.function):
            attempt.begin()
        else:
            result = await self.run_on_worker(attempt, step, first=False)
            if not is_awaitable(result):
                return result
            function = partial(_identity, result)
            timeout = timeout and timeout - (self.passage.host.now() - attempt.started_at)
        attempt.on_loop, attempt.job = True, None
        code = run_async_callback(attempt, step, function, timeout)
        task = self.shared.start_task(code, _inside(attempt, step.context.copy()), at_once=True)
        if not task.done():
            attempt.cancel = task.cancel
            await pause(partial(self._resume_after, task))
            attempt.cancel = None
        if attempt.error is None:
            return attempt.value
        if attempt.job is not None and isinstance(attempt.error, _CUT_SHORT):
            self.scheduler.abandon(attempt.job, step.key)
        is_cancelled = isinstance(attempt.error, asyncio.CancelledError) and attempt.abandoned
        raise NotStarted if is_cancelled and not attempt.interrupted else attempt.error

    def _resume_after(self, task: asyncio.Task[None], resume: Resume) -> None:
        task.add_done_callback(lambda _: self._receive(resume), context=Context())


def _inside(scope: Scope, context: Context) -> Context:
    """For a task of this scope, which a provider may fail before its first line."""
    context.run(current_scope.set, scope)
    return context


def _resolve(future: asyncio.Future[None]) -> None:
    if not future.done():
        future.set_result(None)


def _identity(value: T) -> T:
    return value
