"""`wait_for_event`."""

from __future__ import annotations

import json
import logging
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from typing import Any

from ...errors import UnreadableValue, WaitForEventTimeoutError
from ...serialization.codec import decode
from ...serialization.exceptions import encode_error
from ...status import StepKind
from ...values.instants import as_django_gives
from ..changes import Change, Consumption
from ..context import call_in_transaction
from ..keys import NEST
from ..log import log, summary
from ..records import COMPLETED, ERRORED, Event, Record
from ..scope import Scope
from ..usage import refuse_awaitable
from ..waits import ReceivedEvent, Wait
from .base import Step
from .failures import note_failure


class EventWait(Step):
    kind = StepKind.EVENT.value
    type = ""
    event_key: str | None = None
    timeout: float | None = None
    on_consume: Callable[[ReceivedEvent], object] | None = None

    @property
    def needs_deadline(self) -> bool:
        return self.record is None or self.record.timeout_ms is None

    def result(self) -> Any:
        return _received(Step.result(self))

    async def run(self, record: Record) -> None:
        history, channel = self.passage.history, (self.type, self.event_key)
        if (record.event_type, record.event_key) != channel:
            record.event_type, record.event_key = channel
            history.save_waiting(record)
        if record.timeout_ms is None and self.timeout is not None:
            record.timeout_ms = round(self.timeout * 1000)
            record.wake_at = self.passage.host.now() + self.timeout
            history.save_waiting(record)
        event = await self.wait(Wait(record.wake_at, channel))
        await (self.time_out() if event is None else self.consume(event))

    async def time_out(self) -> None:
        message = f"No {self.type!r} event arrived in time for the step {self.key!r}."
        self.settle(ERRORED, error=encode_error(WaitForEventTimeoutError(message)))
        await self.commit()

    async def consume(self, event: Event) -> None:
        self.passage.history.consumed.add(event.id)
        if self.on_consume is None:
            self.settle(COMPLETED, self._result_json(event))
            consumption = Consumption(event.id, self.key)
            await self.commit(Change(self.passage.claim, consumption=consumption))
        else:
            await self._consume_with_writes(event, self.on_consume)

    def _result_json(self, event: Event) -> str:
        # Spliced, because a payload at the size limit must still fit.
        sent_at = datetime.fromtimestamp(event.at, UTC).isoformat()
        kind = json.dumps(self.type)
        return f'{{"type":{kind},"payload":{event.payload_json},"timestamp":"{sent_at}"}}'

    async def _consume_with_writes(
        self, event: Event, on_consume: Callable[[ReceivedEvent], object]
    ) -> None:
        passage, history, record = self.passage, self.passage.history, self.ensure_record()
        started_at, text = passage.host.now(), self._result_json(event)
        inside = Scope(passage, self.scope, self.key + NEST)
        inside.sealed = True

        def write() -> Change:
            consume = partial(on_consume, _received(decode(text)))
            result = call_in_transaction(inside, self.context, consume)
            refuse_awaitable(result, "on_consume runs in a transaction")
            self.settle(COMPLETED, text)
            change = self.change()
            change.consumption = Consumption(event.id, self.key)
            return change

        try:
            if history.is_ahead:
                await self.driver.scheduler.commit()
            await self.transact(write)
        except BaseException as error:
            if isinstance(error, UnreadableValue) or passage.host.is_interruption(error):
                raise
            history.consumed.discard(event.id)
            self.settle(ERRORED, error=encode_error(error))
            note_failure(passage, record, error, started_at)
            message, cause = "failed in on_consume: %r", summary(record.error_json or "")
            log(logging.ERROR, passage.claim, message, cause, step=self.key, error=error)
            await self.commit()


def _received(stored: dict[str, Any]) -> ReceivedEvent:
    sent_at = as_django_gives(datetime.fromisoformat(stored["timestamp"]))
    return ReceivedEvent(stored["type"], stored["payload"], sent_at)
