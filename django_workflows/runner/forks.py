"""Keeping what belongs to the runner out of a process that a step forks.

With the runner's signal handlers, a `multiprocessing` worker would ignore `terminate()`. With its
database connections, it would read replies that were meant for another process.
"""

from __future__ import annotations

import gc
import os
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import current_thread, local, main_thread
from typing import Any

from django.db import connections

from ..internals.django import disown_connection

_SIGNALS = (signal.SIGINT, signal.SIGTERM)

_runs: list[dict[signal.Signals, Any]] = []
"""For each runner in this process, the handlers that it displaced."""
_forking = local()
_inherited: list[object] = []


@contextmanager
def handling_signals(handler: Callable[[int, object], None]) -> Iterator[None]:
    """Handle SIGINT and SIGTERM in this process, and have its forks start clean."""
    # Python lets only the main thread handle signals.
    signals = _SIGNALS if current_thread() is main_thread() else ()
    displaced = {each: signal.signal(each, handler) for each in signals}
    _runs.append(displaced)
    try:
        yield
    finally:
        _runs.remove(displaced)
        _restore(displaced)


def _restore(handlers: dict[signal.Signals, Any]) -> None:
    for number, handler in handlers.items():
        signal.signal(number, handler)


def _hold_signals() -> None:
    """A signal that reached the fork before it had its own handlers would be lost."""
    _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS if _runs else ())


def _release_signals() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, _forking.mask)


def _start_clean() -> None:
    for displaced in _runs:
        _restore(displaced)
    _release_signals()
    if _runs:
        # Collecting an inherited connection could roll back the runner's transaction.
        gc.freeze()
        _inherited.extend(map(disown_connection, connections.all(initialized_only=True)))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_hold_signals, after_in_parent=_release_signals, after_in_child=_start_clean
    )
