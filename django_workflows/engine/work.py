"""`do` and `atomic`: steps that run a callback."""

from __future__ import annotations

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from ..values.codec import freeze
from ..values.retries import Retries
from .agenda import Wait
from .failing import record_failure
from .log import log, logger
from .records import COMPLETED, Change, Record
from .scope import Attempt, NotStarted, Scope
from .telemetry import telemetry
from .usage import refuse_awaitable

_FAILED = object()


@dataclass(slots=True)
class Work:
    name: str
    function: Callable[..., Any]
    args: tuple[Any, ...]
    atomic: bool
    retries: Retries | None
    timeout: float | None = None
    undo: Callable[[Any], Any] | None = None
    discard: bool = False
    """Nobody reads the result, so it need not be storable."""
    on_result: Callable[[Attempt, Any], None] | None = None
    """Sees the result before it is recorded, and may set the attempt's `state_json`."""


async def perform(scope: Scope, key: str, work: Work) -> Any:
    passage = scope.passage
    if work.undo is not None:
        passage.undoable[key] = work
    record = await passage.open(scope, key)
    while record.sequence is None:
        if record.error_json and record.cancelled and key not in passage.around_cancelled:
            await passage.publish_cancelled(scope, record)
            break
        if record.wake_at is not None and record.wake_at > passage.host.now():
            await passage.driver.park(scope, Wait(scope, record))
        else:
            value = await passage.driver.shelter(work.function, _attempt(scope, record, work))
            if value is not _FAILED:
                return value
        if record.sequence is None:
            await passage.admit(scope, key)
    return await passage.outcome(scope, record)


async def _attempt(scope: Scope, record: Record, work: Work) -> Any:
    """Run the callback once and record what came of it."""
    passage = scope.passage
    attempt = Attempt(scope, record, work)
    await passage.driver.prepare(attempt)
    passage.refuse_transaction(record.key)
    if passage.must_check_in():
        await passage.commit()
    if record.max_attempts is None:
        record.max_attempts = record.attempts + (work.retries.limit if work.retries else 0) + 1
    if work.timeout is not None:
        record.timeout_ms = round(work.timeout * 1000)
    if mock := passage.host.stand_in(work.name):
        work.function = mock

    # In this order, so that whoever closes the scope either stops the attempt or finds it running.
    passage.running.add(attempt)
    try:
        if passage.stopped or scope.is_closed():
            return _FAILED
        if passage.span is not None and (observer := telemetry()):
            return await observer.attempt(attempt, _run)
        return await _run(attempt)
    finally:
        passage.leave(attempt)


async def _run(attempt: Attempt) -> Any:
    passage, scope, record, work = attempt.passage, attempt.parent, attempt.record, attempt.work
    driver = passage.driver
    failure = text = value = None
    try:
        if work.atomic:
            await driver.offload(passage.host.workers, partial(_run_atomically, attempt))
        else:
            result = await driver.call(attempt, work.timeout)
            if not (attempt.unwinding or (record.error_json and record.cancelled)):
                text, value = freeze(None if work.discard else result, "result")
                if work.on_result is not None:
                    work.on_result(attempt, value)
                if attempt.writes:
                    attempt.value = value
                    await passage.transact(lambda: _write(attempt, text))
    except NotStarted:
        return _FAILED
    except BaseException as error:
        if driver.is_interruption(error):
            passage.give_up_turn(record)
            raise
        failure = error

    if attempt.unwinding and not attempt.closed:
        scope.parked += attempt.parked
        raise scope.unwind()
    if attempt.counts is not None:
        attempt.closed = True
    if record.error_json and record.cancelled:
        await passage.publish_cancelled(scope, record)
        return _FAILED
    if failure is not None:
        await record_failure(attempt, failure)
        return _FAILED
    if attempt.counts is not None:
        for nested in passage.waiting_under(record.key):
            passage.abandon(nested)
    if work.atomic or attempt.writes:
        value = attempt.value
        await passage.deliver(scope, record)
    else:
        await passage.publish(scope, record, _succeed(attempt, text))
    if logger.isEnabledFor(logging.DEBUG):
        log(logging.DEBUG, passage.claim, "completed", step=record.key)
    return value


def _run_atomically(attempt: Attempt) -> None:
    attempt.confirm()
    passage = attempt.passage
    passage.host.transact(passage.claim, partial(_call_atomically, attempt), attempt.work.timeout)


def _call_atomically(attempt: Attempt) -> Change:
    attempt.sealed = True
    # After a transient error this runs again, and queues its writes again.
    attempt.writes = attempt.error_writes = ()
    result = attempt.call(attempt.work.function, *attempt.work.args)
    refuse_awaitable(result, f"The callback of {attempt.record.key!r} runs in a transaction")
    text, attempt.value = freeze(None if attempt.work.discard else result, "result")
    if attempt.work.on_result is not None:
        attempt.work.on_result(attempt, attempt.value)
    return _write(attempt, text)


def _write(attempt: Attempt, text: str | None) -> Change:
    attempt.sealed = True
    for write in attempt.writes:
        refuse_awaitable(attempt.call(write), "A function given to tx.mutate runs in a transaction")
    change = _succeed(attempt, text) or Change(attempt.passage.claim)
    change.steps = (attempt.passage.row(attempt.record),)
    return change


def _succeed(attempt: Attempt, text: str | None) -> Change | None:
    record = attempt.record
    record.attempts = attempt.number
    if record.wake_at is not None:
        record.wake_at = None
    attempt.passage.settle(record, COMPLETED, text)
    if attempt.state_json is None:
        return None
    return Change(attempt.passage.claim, update={"state_json": attempt.state_json})
