"""Knowing when the garbage collector is running.

It finalizes dropped generators at any moment, on any thread. A step in their `finally` would land
at another place in each passage, or in the middle of the engine's own work.
"""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from threading import get_ident

thread: int | None = None
"""The one that is collecting."""


def is_collecting_here() -> bool:
    return thread == get_ident()


@contextmanager
def watching() -> Iterator[None]:
    gc.callbacks.append(_note)
    try:
        yield
    finally:
        gc.callbacks.remove(_note)


def _note(phase: str, info: object) -> None:
    global thread
    thread = get_ident() if phase == "start" else None
