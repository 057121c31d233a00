"""Refusing the wrong kind of callback."""

from __future__ import annotations

import inspect
from typing import TypeVar

from ..errors import WorkflowUsageError

F = TypeVar("F")


def check_callable(fn: F, who: str) -> F:
    if not callable(fn):
        raise WorkflowUsageError(
            f"{who} needs a function, but got {type(fn).__name__}. Pass the function itself, or a "
            "lambda, without calling it."
        )
    return fn


def refuse_awaitable(result: object, why: str) -> None:
    if result is not None and inspect.iscoroutine(result):
        result.close()
        raise WorkflowUsageError(f"{why}, so it must be a plain function, not an async one.")
