"""What a `WorkflowLoop` schedules: callbacks, timers, futures and tasks."""

from __future__ import annotations

import asyncio
from contextvars import Context, copy_context
from typing import Any

from ..scope import Scope, current_scope


class Handle:
    __slots__ = ("args", "callback", "context")

    def __init__(self, callback: Any, args: tuple[Any, ...], context: Context | None) -> None:
        self.callback = callback
        self.args = args
        self.context = copy_context() if context is None else context

    def cancel(self) -> None:
        self.callback, self.args = None, ()

    def cancelled(self) -> bool:
        return self.callback is None

    def is_progress(self) -> bool:
        return any(asyncio.isfuture(each) and not each.cancelled() for each in self.args)


class Timer(Handle):
    __slots__ = ("deadline", "is_timeout", "number", "set_at")

    deadline: float
    set_at: float
    number: int
    is_timeout: bool
    """Anything but an `asyncio.sleep`."""

    def when(self) -> float:
        return self.deadline

    @property
    def scope(self) -> Scope | None:
        return self.context.get(current_scope)

    def __lt__(self, other: Timer) -> bool:
        return (self.deadline, self.number) < (other.deadline, other.number)


class _Numbered:
    """Hashed by its number in the passage, so that a set of them has the same order on replay.

    asyncio's own weak set of all tasks takes the hash before the number is given, and keeps it.
    Numbers alone would collide there, since every passage has the same ones.
    """

    number: int | None = None

    def __hash__(self) -> int:
        return id(self) >> 4 if self.number is None else self.number


class Future(_Numbered, asyncio.Future[Any]):
    pass


class Task(_Numbered, asyncio.Task[Any]):
    path = ""
    """How it descends from its scope's first task, such as `fetch:2/parse:0`."""
