"""Database errors that are no fault of the code, and pass."""

from __future__ import annotations

from collections.abc import Iterator
from random import uniform

from django.db import Error

from .backends import BACKENDS


def is_outage(error: BaseException) -> bool:
    return isinstance(error, Error) and any(each.is_outage(error) for each in BACKENDS.values())


def is_full(error: BaseException) -> bool:
    return isinstance(error, Error) and any(each.is_full(error) for each in BACKENDS.values())


def is_transient(error: BaseException) -> bool:
    return isinstance(error, Error) and any(
        each.is_outage(error) or each.is_conflict(error) for each in BACKENDS.values()
    )


def back_off() -> Iterator[float]:
    """Pauses, in seconds, between tries."""
    pause = 0.005
    while True:
        yield uniform(pause / 2, pause)
        pause = min(pause * 2, 1.0)
