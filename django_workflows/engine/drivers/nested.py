"""Async callbacks that call steps of their own.

They run on the real loop, beside real I/O, so nothing decides the order of their tasks. All that
the driver can do is let them come to rest between two outcomes, and refuse what could be swapped.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextvars import Context
from typing import Any
from weakref import WeakKeyDictionary

from ...errors import WorkflowUsageError
from ..scope import Scope

_MAX_ROUNDS = 100
"""A callback that polls with `sleep(0)` never comes to rest."""


class CallbackWatcher:
    _rounds = 0

    def __init__(self, loop: asyncio.AbstractEventLoop, on_rest: Callable[[], object]) -> None:
        self.is_stirred = False
        self._loop = loop
        self._on_rest = on_rest
        self._stirred_again = False
        self._expected: list[Callable[[], bool]] = []
        self._calls = 0
        self._born_at: WeakKeyDictionary[asyncio.Task[Any], int] = WeakKeyDictionary()
        self._last_call: WeakKeyDictionary[Scope, dict[str, tuple[asyncio.Task[Any], int]]]
        self._last_call = WeakKeyDictionary()

    @property
    def is_busy(self) -> bool:
        return any(is_pending() for is_pending in self._expected)

    def stir(self) -> None:
        self._stirred_again = True
        if not self.is_stirred:
            self.is_stirred = True
            self._loop.call_soon(self._look, context=Context())

    def _look(self) -> None:
        """They are at rest after a whole round of the loop in which none of them was scheduled."""
        self._rounds += 1
        if self._stirred_again and self._rounds < _MAX_ROUNDS:
            self._stirred_again = False
            self._loop.call_soon(self._look, context=Context())
        else:
            self.is_stirred, self._rounds = False, 0
            self._on_rest()

    def expect(self, is_pending: Callable[[], bool]) -> None:
        self._expected = [each for each in self._expected if each()] + [is_pending]

    def note_task(self, task: asyncio.Task[Any]) -> None:
        self._born_at[task] = self._calls

    def check_call(self, scope: Scope, label: str, task: asyncio.Task[Any]) -> None:
        """Two tasks that race for one name could get each other's results on replay."""
        last_calls = self._last_call.setdefault(scope, {})
        other, called_at = last_calls.get(label, (task, 0))
        self._calls += 1
        last_calls[label] = task, self._calls
        is_outermost = scope.cancel is None or scope.cancel == task.cancel
        if other is task or (
            other.done() if is_outermost else called_at <= self._born_at.get(task, 0)
        ):
            return
        scope.passage.claim.fail(
            WorkflowUsageError(
                f"Two tasks of one callback use the step {label!r} at once, so replay could swap "
                "their results. Give each its own name, or run them with step.all() or step.map()."
            )
        )
