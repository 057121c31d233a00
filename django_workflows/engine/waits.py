"""Sleeps and event waits."""

from __future__ import annotations

import json
import logging
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from ..errors import UnreadableValue, WaitForEventTimeoutError
from ..values.codec import decode
from ..values.failures import encode_error
from ..values.instants import as_django_gives
from .agenda import Wait
from .failing import note_failure
from .keys import NEST
from .log import log, summary
from .records import COMPLETED, ERRORED, Arrival, Change, Record
from .scope import Scope
from .usage import refuse_awaitable


@dataclass(frozen=True)
class ReceivedEvent:
    type: str
    payload: Any
    timestamp: datetime
    """When it was sent."""


@dataclass(slots=True)
class EventRequest:
    type: str
    key: str | None
    timeout: float | None
    on_consume: Callable[[ReceivedEvent], object] | None


async def sleep(scope: Scope, key: str, deadline: Callable[[float], float]) -> None:
    """`deadline(now)` is asked only when the step is first reached."""
    record = await scope.passage.open(scope, key)
    if record.sequence is None:
        if record.wake_at is None:
            record.wake_at = deadline(scope.passage.host.now())
        await sit_out(_Sleep(scope, record))
    scope.note_waited()
    await scope.passage.outcome(scope, record)


async def wait_for_event(scope: Scope, key: str, request: EventRequest) -> ReceivedEvent:
    return _received(await await_event(scope, key, request, EventWait))


async def await_event(
    scope: Scope,
    key: str,
    request: EventRequest,
    wait: Callable[[Scope, Record, EventRequest], EventWait],
) -> Any:
    """Gives the step's stored result."""
    passage = scope.passage
    record = await passage.open(scope, key)
    if record.sequence is None:
        passage.refuse_transaction(key)
        if (record.event_type, record.event_key) != (request.type, request.key):
            record.event_type, record.event_key = request.type, request.key
            passage.save(record)
        if record.timeout_ms is None and request.timeout is not None:
            record.timeout_ms = round(request.timeout * 1000)
            record.wake_at = passage.host.now() + request.timeout
            passage.save(record)
        await sit_out(wait(scope, record, request))
    scope.note_waited()
    return await passage.outcome(scope, record)


async def sit_out(wait: Wait) -> None:
    """Return once the wait's record has settled."""
    scope, record = wait.scope, wait.record
    passage = scope.passage
    passage.refuse_transaction(record.key)
    if record.cancelled and not isinstance(wait.channel, int):
        await passage.publish_cancelled(scope, record)
        return
    if record.number not in passage.waiting:
        passage.save(record)
    passage.urgent = passage.urgent or record.number in passage.unsaved
    while record.sequence is None:
        await passage.driver.park(scope, wait)
    if passage.claim.lost or passage.claim.fault:
        await passage.driver.park(scope)


class _Sleep(Wait):
    async def fire(self, arrival: Arrival | None, turn: int | None) -> None:
        self.record.sequence = turn
        self.scope.passage.settle(self.record, COMPLETED, "null")
        await self.scope.passage.commit(self.record)


class EventWait(Wait):
    def __init__(self, scope: Scope, record: Record, request: EventRequest) -> None:
        super().__init__(scope, record)
        self.request = request
        self.channel = (request.type, request.key)

    async def fire(self, arrival: Arrival | None, turn: int | None) -> None:
        passage, record = self.scope.passage, self.record
        if arrival is None:
            error = WaitForEventTimeoutError(
                f"No {self.request.type!r} event arrived in time for the step {record.key!r}."
            )
            record.sequence = turn
            passage.settle(record, ERRORED, error=encode_error(error))
            await passage.commit(record)
            return
        with passage.lock:
            # A wait on another thread may have been quicker.
            if arrival.id in passage.consumed:
                return
            passage.consumed.add(arrival.id)
        record.sequence = turn
        if self.request.on_consume is None:
            await passage.commit(record, self._consume(arrival))
        else:
            await self._consume_with_writes(arrival, self.request.on_consume)

    def _consume(self, arrival: Arrival) -> Change:
        passage, record = self.scope.passage, self.record
        passage.settle(record, COMPLETED, self._result(arrival))
        event = {"id": arrival.id, "instance_id": passage.claim.pk, "consumed_by": record.key}
        return Change(passage.claim, consumed=event)

    def _result(self, arrival: Arrival) -> str:
        # Spliced, because a payload at the size limit must still fit.
        sent_at = datetime.fromtimestamp(arrival.at, UTC).isoformat()
        kind = json.dumps(self.request.type)
        return f'{{"type":{kind},"payload":{arrival.payload_json},"timestamp":"{sent_at}"}}'

    async def _consume_with_writes(
        self, arrival: Arrival, on_consume: Callable[[ReceivedEvent], object]
    ) -> None:
        passage, record = self.scope.passage, self.record
        started_at = passage.host.now()
        inside = Scope(passage, self.scope, record.key + NEST)
        inside.sealed = True

        def write() -> Change:
            result = inside.call(on_consume, _received(decode(self._result(arrival))))
            refuse_awaitable(result, "on_consume runs in a transaction")
            change = self._consume(arrival)
            change.steps = (passage.row(record),)
            return change

        try:
            if passage.urgent:
                await passage.commit()
            await passage.transact(write)
        except UnreadableValue as error:
            passage.unsettle(record)
            passage.claim.fail(error)
        except BaseException as error:
            if passage.driver.is_interruption(error):
                raise
            passage.consumed.discard(arrival.id)
            passage.settle(record, ERRORED, error=encode_error(error))
            note_failure(passage, record, error, started_at)
            message = "failed in on_consume: %r"
            text = summary(record.error_json or "")
            log(logging.ERROR, passage.claim, message, text, step=record.key, error=error)
            await passage.commit(record)


def _received(stored: dict[str, Any]) -> ReceivedEvent:
    sent_at = as_django_gives(datetime.fromisoformat(stored["timestamp"]))
    return ReceivedEvent(stored["type"], stored["payload"], sent_at)
