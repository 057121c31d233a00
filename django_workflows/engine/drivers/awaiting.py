"""Awaiting users' async code: a body, a branch or a callback."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from time import monotonic
from types import CoroutineType
from typing import Any

from asgiref.sync import iscoroutinefunction

from ...context.providers import Values
from ...errors import StepTimeoutError, WorkflowUsageError
from ...internals.asyncio import running_loop
from ..scope import Attempt, Scope, carried
from ..steps.callback import Callback


def is_async(function: Any) -> bool:
    code = getattr(function, "__code__", None)
    return bool(code and code.co_flags & inspect.CO_COROUTINE) or iscoroutinefunction(function)


def is_awaitable(value: object) -> bool:
    """Several times quicker than `inspect.isawaitable` on a step's result."""
    return hasattr(value, "__await__") and inspect.isawaitable(value)


async def await_in(
    scope: Scope, function: Callable[[], Any], handling: BaseException | None
) -> Any:
    """Call `function`, in a task of its own, and await what it gives until that is a value."""
    if handling is not None:
        # As from the caller's `except` block, so that a bare `raise` sees its error.
        traceback = handling.__traceback__
        try:
            raise handling
        except BaseException:
            handling.__traceback__ = traceback
            return await await_in(scope, function, None)
    returned = False
    try:
        value = _provided(scope, values, function) if (values := carried.get()) else function()
        while type(value) is CoroutineType or is_awaitable(value):
            value = await value
        returned = True
        return value
    finally:
        if scope.unawaited:
            _close_unawaited(scope, is_a_mistake=returned and not scope.interrupted)


async def _provided(scope: Scope, values: Values, function: Callable[[], Any]) -> Any:
    with scope.providing(values):
        value = function()
        while is_awaitable(value):
            value = await value
        return value


def _close_unawaited(scope: Scope, *, is_a_mistake: bool) -> None:
    loop = running_loop()
    in_tasks = {task.get_coro() for task in asyncio.all_tasks(loop)} if loop else ()
    for step, call in scope.unawaited.items():
        if inspect.getcoroutinestate(call) == inspect.CORO_CREATED:
            if is_a_mistake:
                message = f"The step {step.key!r} was never awaited. Put `await` before the call."
                scope.passage.claim.fail(WorkflowUsageError(message))
            if call not in in_tasks:
                call.close()


async def run_async_callback(
    attempt: Attempt, step: Callback, function: Callable[[], Any], timeout: float | None
) -> None:
    """Leaves its result or error in the attempt."""
    try:
        code = await_in(attempt, function, step.handling)
        attempt.value = await (code if timeout is None else _within(timeout, attempt, step, code))
    except BaseException as error:
        # Python is closing this coroutine, because the runner stopped in the middle of it.
        if isinstance(error, GeneratorExit) and running_loop() is None:
            raise
        attempt.error = error


async def _within(seconds: float, attempt: Attempt, step: Callback, code: Awaitable[Any]) -> Any:
    loop, deadline = asyncio.get_running_loop(), monotonic() + seconds
    timer: asyncio.TimerHandle

    def watch() -> None:
        nonlocal timer
        if (left := attempt.seconds_left(deadline)) > 0:
            timer = loop.call_later(left, watch)
        else:
            limit.reschedule(0)

    timer = loop.call_later(seconds, watch)
    try:
        async with asyncio.timeout(None) as limit:
            result = await code
            if limit.expired():
                raise TimeoutError("The callback went on after it was cancelled.")
            return result
    except Exception as error:
        if not limit.expired():
            raise
        raise StepTimeoutError.after(step.timeout or 0) from error
    finally:
        timer.cancel()
