"""Keeping each piece of workflow code in its own context, whichever thread it runs on.

A copy of the context variables carries Django's language and time zone. A provider may keep its
value on the thread instead, so its value travels in that copy too, and is entered again:

- once around a body, a branch or a callback, by `Scope.call` and `await_in`;
- for each *slice*, which is a run of a greenlet or task from one switch to the next, because
  those share a thread.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextlib import ExitStack
from contextvars import Context, copy_context
from functools import partial
from typing import Any, TypeVar

from django.db import connections

from ..context.providers import Values, capture, entered, providers
from ..internals.asgiref import run_in_context
from ..internals.django import wrap_commit_hooks
from .scope import Scope, carried, current_scope

T = TypeVar("T")


def capture_values() -> Values:
    try:
        return capture()
    except Exception as error:
        # Were workflow code to catch it, it would take a path that no history explains.
        if (scope := current_scope.get()) is not None:
            scope.passage.claim.fail(error)
        raise


def capture_context() -> Context:
    context = copy_context()
    if providers():
        context.run(carried.set, capture_values())
    return context


def call_in_transaction(scope: Scope, context: Context, function: Callable[[], Any]) -> Any:
    """Its `on_commit` hooks run after it has returned, so they get the context as well."""

    def bind(hook: Callable[[], object]) -> Callable[[], object]:
        return lambda: run_in_context(context.copy(), partial(call_provided, hook))

    open_ones = [each for each in connections.all(initialized_only=True) if each.in_atomic_block]
    with wrap_commit_hooks(open_ones, bind):
        return run_in_context(context.copy(), partial(scope.call, function))


def call_provided(function: Callable[[], T]) -> T:
    """With the providers' values that the current context carries."""
    with entered(carried.get() or {}):
        return function()


def run_slice(
    values: Values, function: Callable[[], object], on_error: Callable[[Exception], object]
) -> None:
    """`function` is called even if a provider fails, so `on_error` must make it only unwind."""
    stack = ExitStack()
    _as_engine(lambda: stack.enter_context(entered(values)), on_error)
    try:
        function()
    finally:
        _as_engine(stack.close, on_error)


def _as_engine(work: Callable[[], object], on_error: Callable[[Exception], object]) -> None:
    # Outside any step, so that a provider that acts as middleware sees each callback once.
    token = current_scope.set(None)
    try:
        work()
    except Exception as error:
        on_error(error)
    finally:
        current_scope.reset(token)


def run_handle(callback: Callable[..., object], *args: Any) -> None:
    """Run one of an event loop's callbacks, most often a task's next slice, in its context."""
    if not (values := carried.get()):
        callback(*args)
        return
    scope, changed = current_scope.get(), dict(values)

    def give_up(error: Exception) -> None:
        if scope is not None:
            scope.passage.claim.fail(error)
            scope.interrupt()
        if isinstance(task := getattr(callback, "__self__", None), asyncio.Task):
            task.cancel()

    def drop_unchanged() -> None:
        for name, value in capture().items():
            if value == values[name]:
                del changed[name]

    def run() -> None:
        callback(*args)
        _as_engine(carry_on, give_up)

    _as_engine(drop_unchanged, give_up)
    run_slice(changed, run, give_up)


def carry_on() -> None:
    """Note the providers' present values, for the next slice and for tasks that this one starts."""
    if carried.get():
        carried.set(capture())


def provided_elsewhere(call: Callable[[], T]) -> Callable[[], T]:
    """For a thread that an async callback awaits. What one call selects there, the next finds."""
    scope, values = current_scope.get(), capture_values()
    attempt = None if scope is None else scope.attempt

    def run() -> T:
        given, left = (attempt and attempt.thread_values) or (values, values)
        with entered(left if given == values else values):
            result = call()
            if attempt is not None:
                attempt.thread_values = values, capture()
            return result

    return run
