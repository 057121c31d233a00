"""What the package uses of asgiref that asgiref does not document."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Executor
from contextvars import Context
from typing import TypeVar

from asgiref.sync import SyncToAsync, _restore_context

T = TypeVar("T")


def run_in_context(context: Context, function: Callable[[], T]) -> T:
    """`context.run(function)`, where the context may have been copied on another thread.

    Django's language and time zone are in it, but asgiref shows them only to the thread that set
    them, until they are handed over as `sync_to_async` does.
    """

    def run() -> T:
        _restore_context(context)
        return function()

    return context.run(run)


def is_shared_orm_thread(executor: Executor | None) -> bool:
    """Whether this is the one thread that all `sync_to_async` calls of a process would share."""
    return executor is SyncToAsync.single_thread_executor
