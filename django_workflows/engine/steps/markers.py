"""Steps that only note something: the time, a patch, the end of a run."""

from __future__ import annotations

from typing import Any

from ...serialization.codec import encode
from ...status import StepKind
from ...values.instants import to_datetime
from ..keys import NEST
from ..records import COMPLETED, ERRORED, Record
from ..scope import Scope
from .base import Step
from .groups import Branch


class Now(Step):
    kind = StepKind.NOW.value

    async def run(self, record: Record) -> None:
        self.settle(COMPLETED, encode(to_datetime(self.passage.host.now())))
        await self.commit()


class Patch(Step):
    """Answers at once. Were it to wait for a turn, adding one would reorder a run's replay."""

    kind = StepKind.PATCH.value
    _answer = False

    def schedule(self) -> None:
        history, scope = self.passage.history, self.scope
        self.record = record = history.records.get(self.key)
        if record is not None and (record.has_outcome or record.cancelled):
            Step.schedule(self)
            return
        if record is None or record.status != COMPLETED:
            self._answer = not _has_gone_further(scope)
            if not scope.is_lost():
                history.close(record := self.ensure_record(), COMPLETED, encode(self._answer))
                history.save(record)
                history.hurry(record)
        self.deliver()

    def result(self) -> Any:
        return self._answer if self.record is None else Step.result(self)


def _has_gone_further(scope: Scope) -> bool:
    """Whether earlier code ran past this place without marking it."""
    start, unreached = len(scope.prefix), scope.passage.history.unreached
    if any(key.startswith(scope.prefix) and NEST not in key[start:] for key in unreached):
        return True
    around: Scope | None = scope
    while around is not None:
        if isinstance(around, Branch):
            # After a failure that nothing followed, a retry takes the branch further.
            status = around.group.recorded_status
            if status == COMPLETED or (status == ERRORED and _has_gone_further(around.group.scope)):
                return True
        around = around.parent
    return False


class ContinueAsNew(Step):
    """Has no row: it ends the passage there and then."""

    params_json: str

    def schedule(self) -> None:
        self.passage.phase.next_params_json = self.params_json
        self.scope.close()
