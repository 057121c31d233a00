"""Trying the engine's own work again until the database takes it."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import TypeVar

from django.db import Error

from ..db.lending.pool import yield_to_engine
from ..db.transient import back_off, is_full, is_outage, is_transient
from ..engine.log import logger

T = TypeVar("T")

_QUIET_SECONDS = 10
_reported_at = -float(_QUIET_SECONDS)


def keep_trying(work: Callable[[], T], reset: Callable[[], object]) -> T:
    """`work()`, again after each transient error. `reset` drops a connection that was lost."""
    pauses = None
    while True:
        try:
            return work()
        except Error as error:
            if not is_transient(error):
                raise
            report(error)
            reset()
        pauses = pauses or back_off()
        time.sleep(next(pauses))


def report(error: BaseException) -> None:
    """Log an outage once in a while, however many threads meet it. On a full server, make room."""
    global _reported_at
    if is_full(error):
        yield_to_engine()
    if is_outage(error) and time.monotonic() - _reported_at > _QUIET_SECONDS:
        _reported_at = time.monotonic()
        logger.warning("Lost the database, and trying again: %r", str(error).strip())
