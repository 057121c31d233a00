"""A time limit for code that runs in a transaction."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Event, Thread
from typing import Any

from ..errors import StepTimeoutError
from ..values.durations import waitable
from .session import Session

_REPEAT_SECONDS = 0.1


@contextmanager
def query_deadline(session: Session, seconds: float) -> Iterator[None]:
    """After `seconds`, cancel the running query, refuse later ones, and fail the block."""
    finished, expired = Event(), Event()

    def watch() -> None:
        # Again and again, because a cancel that comes between two queries does nothing.
        while not finished.wait(_REPEAT_SECONDS if expired.is_set() else waitable(seconds)):
            expired.set()
            with suppress(Exception):
                session.backend.interrupt(session.connection.connection)

    def refuse_when_late(execute: Any, *args: Any) -> Any:
        if expired.is_set():
            raise StepTimeoutError.after(seconds)
        return execute(*args)

    watcher = Thread(target=watch, name="workflows-deadline", daemon=True)
    watcher.start()
    try:
        with session.connection.execute_wrapper(refuse_when_late):
            yield
    except Exception as error:
        if expired.is_set():
            raise StepTimeoutError.after(seconds) from error
        raise
    finally:
        finished.set()
        # A cancel still on its way must not hit the rollback, or the next step.
        watcher.join()
    if expired.is_set():
        raise StepTimeoutError.after(seconds)
