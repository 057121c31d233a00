"""Tracebacks that show users' code, not the machinery that called it."""

from __future__ import annotations

from types import TracebackType

from ..errors import WorkflowError
from .origins import errors_behind

_PACKAGE = __name__.partition(".")[0]
_CARRIERS = {"asgiref", "asyncio", "concurrent", "contextlib"}
"""Their frames are hidden only where the engine, and not users' code, called them."""


def hide_engine_frames(error: BaseException) -> None:
    """Trim the tracebacks of an error, its causes and its members, in place."""
    for each in errors_behind(error, with_context=True):
        trimmed = _trim(each.__traceback__)
        # With no frame of users' in it, an error of an unforeseen kind may be the engine's bug.
        if trimmed is not None or each is not error or isinstance(each, WorkflowError):
            each.__traceback__ = trimmed


def unwrap_stop_iteration(error: BaseException) -> BaseException:
    """Python wraps a `StopIteration` that passes through one of the engine's coroutines."""
    is_wrapper = type(error) is RuntimeError and error.args == ("coroutine raised StopIteration",)
    return error.__cause__ if is_wrapper and error.__cause__ is not None else error


def _trim(entry: TracebackType | None) -> TracebackType | None:
    kept: list[TracebackType] = []
    hiding = True
    while entry is not None:
        package = str(entry.tb_frame.f_globals.get("__name__")).partition(".")[0]
        hiding = package == _PACKAGE or (hiding and package in _CARRIERS)
        if not hiding:
            kept.append(entry)
        entry = entry.tb_next
    for each in reversed(kept):
        entry = TracebackType(entry, each.tb_frame, each.tb_lasti, each.tb_lineno)
    return entry
