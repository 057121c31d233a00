"""Keeping a failed attempt in its record, and deciding whether another follows."""

from __future__ import annotations

import json
import logging
from datetime import timedelta
from typing import Any

from ...errors import (
    InvalidDuration,
    InvalidName,
    NonRetryableError,
    RetryAfter,
    UnstorableValue,
    WorkflowUsageError,
)
from ...serialization.exceptions import describe_error, encode_error, format_traceback
from ...status import CALLBACK_KINDS
from ...values.durations import format_duration
from ...values.retries import Retries
from ..history import History
from ..log import log, summary
from ..passage import Passage
from ..records import ERRORED, Record
from ..scope import Attempt
from ..tracebacks import hide_engine_frames

_FINAL = (NonRetryableError, UnstorableValue, WorkflowUsageError, InvalidName, InvalidDuration)
_MAX_FAILURES_KEPT = 50
_MAX_FREE_RETRIES = 20


def plan_retry(attempt: Attempt, retries: Retries | None, error: BaseException) -> bool:
    """Note the failure. If another attempt follows, set `wake_at` and give True."""
    passage, record = attempt.passage, attempt.record
    record.attempts = attempt.number - 1
    record.error_json = encode_error(error)
    record.ended_at = passage.host.now()
    tries = note_failure(passage, record, error, attempt.started_at)
    if passage.host.is_transient(error) and tries <= _MAX_FREE_RETRIES:
        delay: float | None = min(0.01 * 2**tries, 2.0)
    else:
        record.attempts = attempt.number
        delay = _delay_after(attempt, retries, error)
        if delay is not None and attempt.holds_steps:
            _reopen_nested(passage.history, attempt.prefix)

    text, claim = summary(record.error_json), passage.claim
    if delay is None:
        level, shown = passage.origins.severity(error)
        message = "failed on attempt %d: %r"
        log(level, claim, message, attempt.number, text, step=record.key, error=shown)
        return False
    counts = attempt.number, record.max_attempts
    pause = format_duration(timedelta(seconds=round(delay, 3)))
    message = "failed on attempt %d of %d, next in %s: %r"
    log(logging.WARNING, claim, message, *counts, pause, text, step=record.key)
    record.wake_at = passage.host.now() + delay
    return True


def note_failure(passage: Passage, record: Record, error: BaseException, started_at: float) -> int:
    """Keep a failed try in the record. Gives the number of tries of the current attempt."""
    failures: list[dict[str, Any]] = json.loads(record.failures_json or "[]")
    number = record.attempts + 1
    hide_engine_frames(error)
    failures.append(
        {
            "attempt": number,
            "started_at": started_at,
            "finished_at": passage.host.now(),
            **describe_error(record.error_json or ""),
            "class": f"{type(error).__module__}.{type(error).__qualname__}",
            "traceback": format_traceback(error),
            "steps": passage.origins.steps(error),
        }
    )
    # The first failure often explains the rest.
    del failures[1 : -(_MAX_FAILURES_KEPT - 1)]
    record.failures_json = json.dumps(failures)
    return sum(failure["attempt"] == number for failure in failures)


def _delay_after(attempt: Attempt, retries: Retries | None, error: BaseException) -> float | None:
    left = (attempt.record.max_attempts or 0) - attempt.number
    if left <= 0 or retries is None or isinstance(error, _FINAL):
        return None
    if isinstance(error, RetryAfter):
        return error.delay.total_seconds()
    return retries.seconds_after(max(retries.limit + 1 - left, 1))


def _reopen_nested(history: History, prefix: str) -> None:
    """A callback's next attempt runs its failed nested callbacks afresh."""
    for key, record in history.records.items():
        if record.status == ERRORED and record.kind in CALLBACK_KINDS and key.startswith(prefix):
            history.unsettle(record)
            record.max_attempts = None
            history.save_waiting(record)
