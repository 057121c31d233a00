"""What follows a failed attempt: another, or the end of the step."""

from __future__ import annotations

import json
import logging
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from ..errors import (
    InvalidDuration,
    InvalidName,
    NonRetryableError,
    RetryAfter,
    UnstorableValue,
    WorkflowUsageError,
)
from ..values.durations import format_duration
from ..values.failures import describe_error, encode_error, format_traceback
from .keys import NEST, parse_key
from .log import log, summary
from .records import ERRORED, Change, Record
from .tracebacks import hide_engine_frames, unwrap_stop_iteration
from .usage import refuse_awaitable

if TYPE_CHECKING:
    from .passage import Passage
    from .scope import Attempt

_FINAL = (NonRetryableError, UnstorableValue, WorkflowUsageError, InvalidName, InvalidDuration)
_MAX_FAILURES_KEPT = 50
_MAX_FREE_RETRIES = 20


async def record_failure(attempt: Attempt, error: BaseException) -> None:
    passage, scope, record = attempt.passage, attempt.parent, attempt.record
    error = unwrap_stop_iteration(error)
    passage.unsettle(record)
    record.attempts = attempt.number - 1
    record.error_json = encode_error(error)
    tries = note_failure(passage, record, error, attempt.started_at)
    if passage.host.is_transient(error) and tries <= _MAX_FREE_RETRIES:
        delay: float | None = min(0.01 * 2**tries, 2.0)
    else:
        record.attempts = attempt.number
        delay = _delay_after(attempt, error)
        if delay is not None and attempt.counts is not None:
            _reopen_nested(passage, record)

    if delay is None:
        level, shown = passage.blame.severity(error)
        log(
            level,
            passage.claim,
            "failed on attempt %d: %r",
            attempt.number,
            summary(record.error_json),
            step=record.key,
            error=shown,
        )
        await _fail_for_good(attempt)
        return

    log(
        logging.WARNING,
        passage.claim,
        "failed on attempt %d of %d, next in %s: %r",
        attempt.number,
        record.max_attempts,
        format_duration(timedelta(seconds=round(delay, 3))),
        summary(record.error_json),
        step=record.key,
    )
    record.wake_at = passage.host.now() + delay
    passage.save(record)
    if scope.is_closed():
        passage.abandon(record)
    await passage.commit()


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
            "steps": passage.blame.steps(error),
        }
    )
    # The first failure often explains the rest.
    del failures[1 : -(_MAX_FAILURES_KEPT - 1)]
    record.failures_json = json.dumps(failures)
    return sum(failure["attempt"] == number for failure in failures)


def _delay_after(attempt: Attempt, error: BaseException) -> float | None:
    retries = attempt.work.retries
    left = (attempt.record.max_attempts or 0) - attempt.number
    if left <= 0 or retries is None or isinstance(error, _FINAL):
        return None
    if isinstance(error, RetryAfter):
        return error.delay.total_seconds()
    return retries.seconds_after(max(retries.limit + 1 - left, 1))


def _reopen_nested(passage: Passage, parent: Record) -> None:
    """A parent's next attempt runs its failed callbacks afresh."""
    prefix = parent.key + NEST
    for key, record in tuple(passage.records.items()):
        if record.status == ERRORED and key.startswith(prefix) and parse_key(key).kind == "do":
            passage.unsettle(record)
            record.max_attempts = None
            passage.save(record)


async def _fail_for_good(attempt: Attempt) -> None:
    passage, record = attempt.passage, attempt.record
    record.wake_at = None
    for nested in passage.waiting_under(record.key) if attempt.counts is not None else ():
        passage.abandon(nested)
    passage.settle(record, ERRORED, error=record.error_json)
    # A callback that timed out may still be adding to the list.
    if writes := tuple(attempt.error_writes):

        def write() -> Change:
            attempt.sealed = True
            for each in writes:
                refuse_awaitable(attempt.call(each), "on_terminal_error runs in a transaction")
            return Change(passage.claim, (passage.row(record),))

        try:
            await passage.transact(write)
        except BaseException as error:
            if passage.driver.is_interruption(error):
                passage.give_up_turn(record)
                raise
            message = "lost its on_terminal_error writes"
            log(logging.ERROR, passage.claim, message, step=record.key, error=error)
        else:
            await passage.deliver(attempt.parent, record)
            return
    await passage.publish(attempt.parent, record)
