"""Steps that start other workflows, and may wait for them."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from ..errors import WorkflowFailed
from ..registry import Definition, Draft
from ..values.codec import encode
from ..values.failures import describe_error, encode_error
from .agenda import Wait
from .keys import parse_key
from .passage import Passage
from .records import ABANDONED, CANCELLED, COMPLETED, ERRORED, Arrival, Change, ChildOutcome, Record
from .scope import Attempt, Scope
from .transaction import unique_key
from .waits import sit_out
from .work import Work


@dataclass(slots=True)
class Brood:
    """The children of one step."""

    name: str
    definition: Definition
    params: Sequence[Any]
    id: object = None
    many: bool = False
    limit: int | None = None
    return_exceptions: bool = False


async def start(scope: Scope, key: str, brood: Brood) -> str:
    passage = scope.passage
    record = await passage.open(scope, key)
    if record.sequence is None and not await _settled_without_children(scope, record, brood):

        def note(drafts: list[Draft]) -> None:
            passage.settle(record, COMPLETED, encode(drafts[0].instance_id))

        await _start(scope, record, brood, None, note)
        await passage.deliver(scope, record)
    return str(await passage.outcome(scope, record))


async def invoke(scope: Scope, key: str, brood: Brood) -> Any:
    passage = scope.passage
    record = await passage.open(scope, key)
    unborn = record.sequence is None and record.attempts == 0
    if unborn and not await _settled_without_children(scope, record, brood):
        await _start(scope, record, brood, record.number, lambda drafts: None)
    if record.sequence is None:
        cancelled = record.cancelled
        await sit_out(ChildWait(scope, record) if cancelled else _OutputWait(scope, record, brood))
    scope.note_waited()
    result = await passage.outcome(scope, record)
    if not brood.many:
        return result
    outputs = result["outputs"]
    for position, failure in result["failures"].items():
        outputs[int(position)] = WorkflowFailed(*failure)
        # It is a child's failure if it escapes, but no retry can change a stored outcome.
        passage.blame.add(outputs[int(position)], [])
    return outputs


async def _settled_without_children(scope: Scope, record: Record, brood: Brood) -> bool:
    passage = scope.passage
    passage.refuse_transaction(record.key)
    if record.cancelled:
        await passage.publish_cancelled(scope, record)
        return True
    mock = passage.host.stand_in(brood.name)
    if mock is None and brood.params:
        return False
    try:
        result = mock() if mock else []
    except Exception as error:
        passage.settle(record, ERRORED, error=encode_error(error))
    else:
        stored = {"outputs": result, "failures": {}} if brood.many else result
        passage.settle(record, COMPLETED, encode(stored, "result"))
    await passage.publish(scope, record)
    return True


async def _start(
    scope: Scope,
    record: Record,
    brood: Brood,
    awaited_by: int | None,
    note: Callable[[list[Draft]], None],
) -> None:
    passage = scope.passage
    claim = passage.claim
    stem = unique_key(claim, record.key)

    def write() -> Change:
        drafts = []
        for position, params in enumerate(brood.params):
            default = f"{stem}-{position}" if brood.many else stem
            draft = brood.definition.draft(params, default if brood.id is None else brood.id)
            draft.held = brood.limit is not None and position >= brood.limit
            drafts.append(draft)
        cancellable = not (passage.cancel_delivered or passage.undoing)
        passage.host.start_children(
            claim, brood.definition, drafts, awaited_by=awaited_by, cancellable=cancellable
        )
        record.attempts = 1
        note(drafts)
        return Change(claim, (passage.row(record),))

    # It counts as a running callback, so that a run does not end around a race's loser.
    attempt = Attempt(scope, record, Work(brood.name, write, (), True, None))
    passage.running.add(attempt)
    try:
        if passage.unsaved or passage.urgent:
            await passage.commit()
        await passage.transact(write)
    except BaseException:
        passage.give_up_turn(record)
        raise
    finally:
        if record.attempts and record.sequence is None:
            with passage.lock:
                passage.note_waiting(record)
        passage.leave(attempt)


def cancelled_waits(passage: Passage) -> list[Record]:
    """Steps whose children were cancelled with the instance, and may not have ended yet."""
    return [
        record
        for record in tuple(passage.records.values())
        if record.cancelled
        and record.sequence is None
        and record.attempts
        and parse_key(record.key).kind in ("invoke", "invokeMany")
    ]


class ChildWait(Wait):
    """Waits until a step's children have all ended. This base is for a step that is cancelled."""

    def __init__(self, scope: Scope, record: Record) -> None:
        super().__init__(scope, record)
        self.channel = record.number

    async def fire(self, arrival: Arrival | None, turn: int | None) -> None:
        passage, record = self.scope.passage, self.record
        host, claim = passage.host, passage.claim
        read = partial(host.child_outcomes, claim, record.number)
        outcomes = await passage.driver.offload(host.readers, read)
        if outcomes is None:
            del claim.sightings[record.number]
            return
        record.sequence = turn
        self.settle(outcomes)
        await passage.commit(record)

    def settle(self, outcomes: list[ChildOutcome]) -> None:
        self.scope.passage.settle(self.record, ABANDONED, error=CANCELLED)


class _OutputWait(ChildWait):
    def __init__(self, scope: Scope, record: Record, brood: Brood) -> None:
        super().__init__(scope, record)
        self.brood = brood

    def settle(self, outcomes: list[ChildOutcome]) -> None:
        passage, record, brood = self.scope.passage, self.record, self.brood
        failures = {
            position: _failure(brood.definition, outcome)
            for position, outcome in enumerate(outcomes)
            if outcome.status != "complete"
        }
        if failures and not brood.return_exceptions:
            error = WorkflowFailed(*next(iter(failures.values())))
            passage.settle(record, ERRORED, error=encode_error(error))
        elif brood.many:
            # Spliced, because only each output is bound by the size limit, not their total.
            outputs = ",".join(outcome.output_json or "null" for outcome in outcomes)
            result = f'{{"outputs":[{outputs}],"failures":{json.dumps(failures)}}}'
            passage.settle(record, COMPLETED, result)
        else:
            passage.settle(record, COMPLETED, outcomes[0].output_json)


def _failure(definition: Definition, child: ChildOutcome) -> tuple[str, str, Any]:
    error = describe_error(child.error_json) if child.error_json else None
    failed = WorkflowFailed.of(f"{definition.name}/{child.instance_id}", child.status, error)
    return str(failed), failed.status, failed.error
