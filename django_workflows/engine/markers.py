"""Steps that only note something: the time, a patch, the end of a run."""

from __future__ import annotations

from datetime import datetime
from typing import Any

from ..errors import WorkflowUsageError
from ..registry import registry
from ..values.codec import encode
from ..values.instants import to_datetime
from .groups import Branch
from .keys import NEST
from .records import COMPLETED
from .scope import Scope


async def now(scope: Scope, key: str) -> datetime:
    moment: datetime = await note(scope, key, to_datetime(scope.passage.host.now()))
    return moment


async def patched(scope: Scope, key: str) -> bool:
    passage = scope.passage
    if key not in passage.records and _has_gone_further(scope):
        # Replay only: a halted passage or a lost branch must still find its way.
        if passage.stopped or scope.is_closed():
            return False
        return bool(await note(scope, key, False))
    return bool(await note(scope, key, True))


def _has_gone_further(scope: Scope) -> bool:
    """Whether earlier code ran past this place without marking it."""
    if any(isinstance(each, Branch) and each.group.settled for each in scope.chain()):
        return True
    start = len(scope.prefix)
    unreached = tuple(scope.passage.unreached)
    return any(key.startswith(scope.prefix) and NEST not in key[start:] for key in unreached)


async def note(scope: Scope, key: str, value: object) -> Any:
    passage = scope.passage
    record = await passage.open(scope, key)
    if record.sequence is None:
        passage.refuse_transaction(key)
        if record.cancelled:
            await passage.publish_cancelled(scope, record)
        else:
            passage.settle(record, COMPLETED, encode(value))
            await passage.publish(scope, record)
    return await passage.outcome(scope, record)


async def continue_as_new(scope: Scope, params: Any) -> None:
    passage = scope.passage
    if scope.parent is not None:
        raise WorkflowUsageError(
            "step.continue_as_new() was called in a branch or a callback. Call it in the "
            "workflow's own body."
        )
    passage.refuse_transaction("continue_as_new")
    passage.next_params_json = registry.get(passage.claim.definition.name).encode_params(params)
    passage.frozen = True
    await passage.driver.park(scope)
