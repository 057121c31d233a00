"""Steps that start other workflows, and may wait for them."""

from __future__ import annotations

import json
from collections.abc import Sequence
from functools import partial
from typing import Any

from ...errors import WorkflowFailed
from ...registry import Definition, Draft
from ...serialization.codec import encode
from ...serialization.exceptions import describe_error, encode_error
from ...status import Status, StepKind
from ..changes import Change
from ..context import call_provided
from ..history import History
from ..records import ABANDONED, CANCELLED, COMPLETED, ERRORED, WAITING, ChildOutcome, Record
from ..waits import Wait
from .base import Step
from .transaction import unique_key


class StartChild(Step):
    """Starts the children in the transaction that sets the record's `attempts` to 1."""

    kind = StepKind.START.value
    name: str
    definition: Definition
    params: Sequence[Any]
    id: object = None
    limit: int | None = None

    async def run(self, record: Record) -> None:
        mock = self.passage.host.mocks.get(self.name)
        try:
            if mock is None and self.params:
                await self._start(record)
                return
            record.attempts = 1
            self.settle(COMPLETED, self.stored(mock() if mock else []))
        except Exception as error:
            record.attempts = int(mock is not None)
            self.settle(ERRORED, error=encode_error(error))
        await self.commit()

    def note_failure(self, error: BaseException, record: Record) -> None:
        if record.attempts:
            super().note_failure(error, record)
        else:
            # Bad params are a bug in the workflow, which undoes nothing.
            self.passage.origins.add_steps(error, [record.number])

    def stored(self, result: Any) -> str:
        return encode(result, "result")

    async def _start(self, record: Record) -> None:
        history = self.passage.history
        # The rows of the steps around this one must be there for a cancel to find the children.
        if history.has_unsaved:
            await self.driver.scheduler.commit()
        if not self.ended:
            # The children take on the providers' values of the step call.
            await self.transact(partial(call_provided, partial(self._write, record)))

    def _write(self, record: Record) -> Change:
        passage, drafts = self.passage, self._drafts()
        passage.host.start_children(
            passage.claim,
            self.definition,
            drafts,
            awaited_by=None if self.kind == StepKind.START else record.number,
            cancellable=not passage.phase.is_winding_down,
        )
        record.attempts = 1
        self.started(record, drafts)
        return self.change()

    def started(self, record: Record, drafts: list[Draft]) -> None:
        self.settle(COMPLETED, encode(drafts[0].instance_id))

    def _drafts(self) -> list[Draft]:
        stem, drafts = unique_key(self.passage.claim, self.key), []
        for position, params in enumerate(self.params):
            default = f"{stem}-{position}" if self.kind == StepKind.INVOKE_MANY else stem
            draft = self.definition.draft(params, default if self.id is None else self.id)
            draft.held = self.limit is not None and position >= self.limit
            drafts.append(draft)
        return drafts


class Invoke(StartChild):
    kind = StepKind.INVOKE.value

    def ends_at_cancel(self, record: Record) -> bool:
        # Children that have started were cancelled too, and the parent waits for them to end.
        return not record.attempts

    def started(self, record: Record, drafts: list[Draft]) -> None:
        record.status, record.error_json = WAITING, None

    async def run(self, record: Record) -> None:
        host, claim = self.passage.host, self.passage.claim
        if not record.attempts:
            await super().run(record)
            if not record.attempts or record.status != WAITING:
                return
            self.passage.history.note_open(record)
        outcomes = None
        while outcomes is None:
            await self.wait(Wait(None, record.number))
            read = partial(host.child_outcomes, claim, record.number)
            outcomes = await self.driver.scheduler.offload(host.readers, read)
            del claim.reads[record.number]
        if record.cancelled:
            self.settle(ABANDONED, error=CANCELLED)
        else:
            self.join(outcomes)
        await self.commit()

    def join(self, outcomes: list[ChildOutcome]) -> None:
        if failures := self.failures(outcomes):
            self.settle(ERRORED, error=encode_error(WorkflowFailed(*failures[min(failures)])))
        else:
            self.settle(COMPLETED, outcomes[0].output_json)

    def failures(self, outcomes: list[ChildOutcome]) -> dict[int, tuple[str, str, Any]]:
        """By position, the arguments of each failed child's `WorkflowFailed`."""
        found = {}
        for position, child in enumerate(outcomes):
            if child.status != Status.COMPLETE:
                error = describe_error(child.error_json) if child.error_json else None
                name = f"{self.definition.name}/{child.instance_id}"
                failed = WorkflowFailed.of(name, child.status, error)
                found[position] = str(failed), failed.status, failed.error
        return found


class InvokeMany(Invoke):
    kind = StepKind.INVOKE_MANY.value
    return_exceptions = False

    def stored(self, result: Any) -> str:
        return super().stored({"outputs": result, "failures": {}})

    def join(self, outcomes: list[ChildOutcome]) -> None:
        failures = self.failures(outcomes)
        if failures and not self.return_exceptions:
            super().join(outcomes)
            return
        # Spliced, because only each output is bound by the size limit, not their total.
        outputs = ",".join(outcome.output_json or "null" for outcome in outcomes)
        self.settle(COMPLETED, f'{{"outputs":[{outputs}],"failures":{json.dumps(failures)}}}')

    def result(self) -> Any:
        stored = super().result()
        outputs = stored["outputs"]
        for position, failure in stored["failures"].items():
            outputs[int(position)] = error = WorkflowFailed(*failure)
            # It is a child's failure if it escapes, but no retry can change a stored outcome.
            self.passage.origins.add_failure(error, [])
        return outputs


def cancelled_invocations(history: History) -> list[Record]:
    """Steps whose children were cancelled with the instance, and may not have ended yet."""
    return [
        record
        for record in history.records.values()
        if record.cancelled
        and not record.has_outcome
        and record.attempts
        and record.kind in (StepKind.INVOKE, StepKind.INVOKE_MANY)
    ]
