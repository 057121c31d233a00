"""The driver of async workflows.

A workflow that is one task simply awaits its steps. Once it has several, a `Conductor` hands out
their outcomes one at a time, in recorded order, so that replay takes the same path.
"""

from __future__ import annotations

import asyncio
import inspect
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future
from contextlib import suppress
from contextvars import copy_context
from functools import cached_property, partial
from typing import Any, TypeVar, cast

from asgiref.sync import iscoroutinefunction

from ..errors import StepTimeoutError, WorkflowUsageError
from .agenda import Wait
from .conductor import Conductor
from .groups import Branch, Group
from .host import Job, Workers
from .loop import WorkflowLoop
from .passage import Passage
from .records import Change
from .scope import Attempt, Scope, current_scope
from .timeouts import Timeouts
from .transaction import fulfil

T = TypeVar("T")


class TaskDriver:
    interruption: type[BaseException] = asyncio.CancelledError

    def __init__(self, passage: Passage) -> None:
        self.passage = passage
        self.host = passage.host
        self.loop = cast(WorkflowLoop, asyncio.get_running_loop())
        self.main = cast("asyncio.Task[Any]", asyncio.current_task())
        self.busy = 0
        """How many commits and reads are under way."""
        self._root: Scope | None = None
        self._conductor: Conductor | None = None
        self._tasks: dict[asyncio.Task[Any], int] = {}
        """The other tasks that run workflow code, each with the count of calls at its birth."""
        self._calls = 0
        self._last_call: dict[str, tuple[asyncio.Task[Any] | None, int, Scope]] = {}
        self._unawaited: dict[Scope, list[tuple[str, Coroutine[Any, Any, Any]]]] = {}

    @property
    def conductor(self) -> Conductor:
        if self._conductor is None:
            assert self._root is not None
            self._conductor = Conductor(self, self._root)
        return self._conductor

    @cached_property
    def timeouts(self) -> Timeouts:
        return Timeouts()

    def stir(self) -> None:
        if self._conductor is not None:
            self._conductor.stir()

    def expect(self, is_pending: Callable[[], bool]) -> None:
        """Workflow code awaits something other than a step."""
        if self._root is not None and not self._root.is_closed():
            self.conductor.expect(is_pending)

    def adopt(self, task: asyncio.Task[Any]) -> None:
        if self.passage.turns is None:
            self.passage.turns = OrderedDict()
        self._track(task)

    def _track(self, task: asyncio.Task[Any]) -> None:
        self._tasks[task] = self._calls
        task.add_done_callback(self._tasks.pop)

    def run(self, scope: Scope, key: str, step: Coroutine[Any, Any, Any]) -> Any:
        calls = self._unawaited.setdefault(scope, [])
        if calls and calls[-1][1].cr_frame is None:  # type: ignore[attr-defined]
            calls.pop()
        calls.append((key, step))
        task = asyncio.current_task(self.loop) if _on(self.loop) else None
        if task is not self.main or self._tasks:
            self._check_sharing(scope, key, task)
        return step

    def _check_sharing(self, scope: Scope, key: str, task: asyncio.Task[Any] | None) -> None:
        """Two tasks that race for one name could get each other's results on replay."""
        if task is None:
            return
        if task is not self.main and task not in self._tasks:
            self.adopt(task)
        head, nest, last = key.rpartition(">")
        label = head + nest + last.partition("#")[0]
        other, called, other_scope = self._last_call.get(label, (task, 0, scope))
        self._calls += 1
        self._last_call[label] = task, self._calls, scope
        if other is None or other is task or other_scope is not scope:
            return
        if other.done() if task in (self.main, scope.task) else called <= self._tasks[task]:
            return
        self.passage.claim.fail(
            WorkflowUsageError(
                f"Two tasks use the step {label!r} at once, so replay could swap their results. "
                "Give each its own name, or run them with step.all() or step.map()."
            )
        )

    async def enter(self, scope: Scope, function: Callable[[], Any]) -> None:
        self._root = scope
        await self._enter(scope, function)
        scope.closed = True
        if self._conductor is not None:
            self._conductor.stop()
            self._conductor = None
        while self.main.cancelling():
            self.main.uncancel()
        if self._tasks:
            # Callbacks that are left behind finish and are recorded, unless they only wait.
            working = {each.task for each in self.passage.running if not each.parked_tasks}
            for task in self._tasks.keys() - working:
                task.cancel()

    async def _enter(self, scope: Scope, function: Callable[[], Any]) -> None:
        try:
            scope.value = await self._await_in(scope, function)
        except BaseException as error:
            if self._is_discarded(error):
                raise
            if self.host.is_interruption(error):
                self.passage.claim.fail(error)
            scope.error = None if scope.unwinding else error

    async def _await_in(self, scope: Scope, function: Callable[..., Any], *args: Any) -> Any:
        token = current_scope.set(scope)
        returned = False
        try:
            value = function(*args)
            while inspect.isawaitable(value):
                value = await value
            returned = True
            return value
        finally:
            current_scope.reset(token)
            if scope.counts is not None:
                self._check_awaited(scope, returned)

    def _check_awaited(self, scope: Scope, returned: bool) -> None:
        for key, step in self._unawaited.pop(scope, ()):
            if inspect.getcoroutinestate(step) != inspect.CORO_CREATED:
                continue
            if returned and not scope.is_closed():
                message = f"The step {key!r} was never awaited. Put `await` before the call."
                self.passage.claim.fail(WorkflowUsageError(message))
            if all(task.get_coro() is not step for task in self._tasks):
                step.close()

    async def deliver(self, scope: Scope, sequence: int) -> None:
        if not scope.is_closed():
            await self.conductor.await_turn(sequence)

    async def catch_up(self) -> None:
        if self._root is not None and not self._root.is_closed():
            await self.conductor.catch_up()

    async def prepare(self, attempt: Attempt) -> None:
        attempt.task = asyncio.current_task(self.loop)

    def shelter(self, function: Callable[..., Any], attempt: Awaitable[T]) -> Awaitable[T]:
        if _is_async(function):
            return attempt
        task = asyncio.Task(cast("Coroutine[Any, Any, T]", attempt), loop=self.loop)
        self._track(task)
        return asyncio.shield(task)

    async def call(self, attempt: Attempt, timeout: float | None) -> Any:
        work = attempt.work
        if timeout is None:
            if _is_async(work.function):
                attempt.on_loop = True
                return await self._await_in(attempt, work.function, *work.args)
            return await self._call_plain(attempt, None)
        try:
            async with asyncio.timeout(None) as limit:
                # Under the attempt's scope, so that the timer does not keep a waiting passage.
                begin = partial(attempt.call, _reschedule, limit, timeout, self.loop)
                if not _is_async(work.function):
                    return await self._call_plain(attempt, begin)
                begin()
                attempt.on_loop = True
                result = await self._await_in(attempt, work.function, *work.args)
                if limit.expired():
                    raise TimeoutError("The callback went on after it was cancelled.")
                return result
        except Exception as error:
            if not limit.expired():
                raise
            attempt.closed = True
            raise StepTimeoutError.after(timeout) from error

    async def _call_plain(self, attempt: Attempt, begin: Callable[[], object] | None) -> Any:
        work, workers = attempt.work, self.host.workers

        def call() -> Any:
            workers.step_in()
            attempt.confirm()
            if begin is not None:
                self.loop.call_soon_threadsafe(begin)
            return attempt.call(work.function, *work.args)

        result = await self.offload(workers, call, may_leave=True)
        if not inspect.isawaitable(result):
            return result
        attempt.on_loop = True
        return await self._await_in(attempt, lambda: result)

    def is_interruption(self, error: BaseException) -> bool:
        if isinstance(error, asyncio.CancelledError):
            task = asyncio.current_task(self.loop)
            return task is not None and task.cancelling() > 0
        return self._is_discarded(error) or self.host.is_interruption(error)

    def _is_discarded(self, error: BaseException) -> bool:
        """Whether Python is closing an abandoned coroutine. A running task raised it itself."""
        if not isinstance(error, GeneratorExit):
            return False
        task = asyncio.current_task(self.loop) if _on(self.loop) else None
        return task is not self.main and task not in self._tasks

    async def commit(self, send: Callable[[Callable[[], object]], Change]) -> None:
        landed: asyncio.Future[None] = self.loop.create_future()
        send(partial(self.loop.resolve_soon, landed))
        self.busy += 1
        try:
            await landed
        finally:
            self.busy -= 1

    async def offload(self, workers: Workers, work: Callable[[], T], may_leave: bool = False) -> T:
        """A task that is cancelled waits for work that has begun, which may yet commit a step."""
        future: Future[T] = Future()
        finished = self._end_of(future)
        job: Job = workers.run(partial(copy_context().run, fulfil, future, work))
        self.busy += 1
        try:
            await finished
        except asyncio.CancelledError:
            future.cancel()
            while not (may_leave or future.done()):
                with suppress(asyncio.CancelledError):
                    await self._end_of(future)
            job.abandon()
            raise
        finally:
            self.busy -= 1
        return future.result()

    def _end_of(self, future: Future[Any]) -> asyncio.Future[None]:
        finished: asyncio.Future[None] = self.loop.create_future()
        future.add_done_callback(lambda _: self.loop.resolve_soon(finished))
        return finished

    async def park(self, scope: Scope, wait: Wait | None = None) -> None:
        if scope.is_closed():
            raise scope.unwind()
        await self.conductor.park(scope, wait)

    async def fan_out(self, scope: Scope, group: Group) -> None:
        ended: asyncio.Queue[Branch] = asyncio.Queue()
        entered = 0

        async def enter(branch: Branch) -> None:
            await self._enter(branch, branch.function)
            ended.put_nowait(branch)

        try:
            while True:
                while branch := group.next_branch():
                    branch.task = self.loop.create_task(enter(branch))
                    entered += 1
                if group.decide():
                    break
                if not entered:
                    # The scope is closed, and each branch has replayed as far as it got.
                    raise scope.unwind()
                branch = await ended.get()
                entered -= 1
                if not branch.unwinding:
                    group.end(branch)
        except BaseException:
            group.winner = -1
            raise
        finally:
            for future, inside in group.parked.items():
                if inside.is_closed():
                    future.cancel()

    async def drain(self) -> None:
        claim = self.passage.claim
        while self.passage.running:
            news: asyncio.Future[None] = self.loop.create_future()
            claim.listeners.add(listener := partial(self.loop.resolve_soon, news))
            await news
            claim.listeners.discard(listener)


def _is_async(function: Any) -> bool:
    code = getattr(function, "__code__", None)
    return bool(code and code.co_flags & inspect.CO_COROUTINE) or iscoroutinefunction(function)


def _on(loop: asyncio.AbstractEventLoop) -> bool:
    return asyncio._get_running_loop() is loop


def _reschedule(limit: asyncio.Timeout, seconds: float, loop: WorkflowLoop) -> None:
    limit.reschedule(loop.time() + seconds)
