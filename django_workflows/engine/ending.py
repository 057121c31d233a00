"""A whole passage: the workflow's body, any undoing, and the commit that ends it."""

from __future__ import annotations

import json
import logging
from functools import partial
from typing import Any

from ..errors import Cancelled, WorkflowUsageError
from ..values.codec import decode, encode
from ..values.failures import describe_error, encode_error, format_traceback
from .children import ChildWait, cancelled_waits
from .keys import NEST, UNDO, ancestors, parse_key
from .log import log, summary
from .passage import Passage
from .records import ABANDONED, CANCELLED, COMPLETED, Change, Record, Row
from .scope import Scope
from .steps import AsyncSteps, Steps
from .telemetry import telemetry
from .tracebacks import hide_engine_frames
from .trigger import Trigger
from .waits import sit_out
from .work import Work, perform

_ENDS = ("complete", "errored", "terminated")
_STEPS = {False: Steps(), True: AsyncSteps()}


async def run_passage(passage: Passage) -> Change:
    """Run the workflow as far as it goes. Gives the change that lets go of the instance."""
    observer = telemetry()
    update = await (observer.passage(passage, _conclude) if observer else _conclude(passage))
    status = update.get("status")
    left = _abandon(passage, status)
    if passage.running:
        # The result does not wait for a race's losers, but they need the claim to be recorded.
        # An errored instance does wait, if a cancel would have to undo what they are doing.
        if status in _ENDS and not (status == "errored" and passage.undoable):
            change = _change(passage, update)
            await passage.driver.offload(passage.host.workers, partial(passage.host.finish, change))
            update = {}
        await passage.driver.drain()
        # The losers' own commits may have stored steps as waiting since.
        _abandon(passage, status, *left)
    return _change(passage, update | {"release": True})


def _abandon(passage: Passage, status: str | None, *again: Record) -> tuple[Record, ...]:
    """Give up the open steps of a run that can never go on."""
    if status not in ("complete", "terminated"):
        return ()
    records = (*again, *passage.waiting.values())
    for record in records:
        passage.abandon(record)
    return records


def last_resort(passage: Passage, error: BaseException) -> Change:
    """Error the instance when its passage could not end in the usual way."""
    return Change(
        passage.claim,
        update=_errored(passage, error, passage.claim.cancel_requested) | {"release": True},
    )


def _change(passage: Passage, update: Row) -> Change:
    if passage.claim.rejected is not None:
        return Change(passage.claim, update=update)
    with passage.lock:
        return passage.gather(Change(passage.claim, update=update))


async def enter_body(passage: Passage) -> Scope:
    claim = passage.claim
    definition = claim.definition

    def body() -> Any:
        trigger = Trigger.of(claim, passage.host.now())
        return definition.function(trigger, _STEPS[definition.is_async])

    scope = Scope(passage)
    await passage.driver.enter(scope, body)
    scope.closed = True
    return scope


async def _conclude(passage: Passage) -> Row:
    claim = passage.claim
    was_undoing = passage.frozen
    body = await enter_body(passage)
    if claim.lost or claim.fault:
        return _interrupted(passage)
    cancelling = claim.cancel_requested
    error = body.error
    if was_undoing:
        if body.unwinding or error is None:
            error = WorkflowUsageError("The workflow failed and is undone, but its code changed.")
    elif passage.next_params_json is not None:
        if not cancelling:
            return {"next_params_json": passage.next_params_json}
        error = None
    elif body.unwinding:
        return _interrupted(passage)
    elif error is None and not cancelling:
        return _complete(passage, body.value)

    if error is not None and not (was_undoing or passage.blame.is_failure(error)):
        # A cancel goes ahead despite a bug, unless the bug hides steps that may need undoing.
        if not cancelling or (unreached_steps(passage) and not isinstance(error, Cancelled)):
            return _errored(passage, error, cancelling)
        if not isinstance(error, Cancelled):
            log(logging.ERROR, claim, "failed while being cancelled", error=error)

    undone = await _undo(passage)
    if undone is not None and (undone.unwinding or claim.lost or claim.fault):
        return _interrupted(passage)
    if undone is not None and undone.error is not None:
        return _errored(passage, undone.error, cancelling)
    if cancelling:
        log(logging.INFO, claim, "cancelled")
        return _ending(passage, "terminated", True) | _error_columns(CANCELLED)
    assert error is not None
    return _errored(passage, error, cancelling) | ({"failed_steps": None} if undone else {})


async def _undo(passage: Passage) -> Scope | None:
    """Undo completed steps, newest first. Gives the last undo's scope, if there was any."""
    # With asyncio.gather, one task's Cancelled ends the body while another still awaits a child.
    awaiting = cancelled_waits(passage) if passage.cancel_delivered else []
    if not (passage.undoable or awaiting):
        return None
    await passage.driver.drain()
    passage.undoing, passage.frozen = True, False
    records = [passage.records[key] for key in tuple(passage.undoable) if key in passage.records]
    done = [record for record in records if record.status == COMPLETED]
    done.sort(key=lambda record: record.sequence or 0, reverse=True)
    scope = None
    for record in awaiting + done:
        move = _undo_step if record.status == COMPLETED else _await_children
        scope = Scope(passage)
        await passage.driver.enter(scope, partial(move, scope, record))
        if scope.unwinding or scope.error is not None:
            break
    return scope


def _await_children(scope: Scope, record: Record) -> Any:
    return scope.passage.driver.run(scope, record.key, sit_out(ChildWait(scope, record)))


def _undo_step(scope: Scope, record: Record) -> Any:
    work = scope.passage.undoable[record.key]
    assert work.undo is not None
    result = decode(record.result_json or "null")
    undo = Work(f"undo {work.name}", work.undo, (result,), work.atomic, work.retries, discard=True)
    key = f"{record.key}{UNDO}{work.name}"
    return scope.passage.driver.run(scope, key, perform(scope, key, undo))


def _interrupted(passage: Passage) -> Row:
    claim = passage.claim
    if claim.lost:
        log(logging.WARNING, claim, "stopped: it was terminated, restarted or taken over")
        return {}
    if claim.fault:
        return _errored(passage, claim.fault, claim.cancel_requested)
    if claim.halted:
        return {}
    if passage.cancel_pending:
        # Everything is parked now. The next passage raises Cancelled at these very steps.
        for record in tuple(passage.waiting.values()):
            record.error_json = CANCELLED
            if parse_key(record.key).kind == "do":
                record.wake_at = None
            passage.save(record)
        return {}
    log(logging.DEBUG, claim, "waiting")
    return {
        "status": "waiting",
        "due_at": passage.deadline,
        "wakes": passage.wakes_seen,
        "cancelling": claim.cancel_requested,
    }


def _complete(passage: Passage, value: Any) -> Row:
    try:
        output = encode(passage.claim.definition.output.validate(value), "output")
    except Exception as error:
        return _errored(passage, error, False)
    log(logging.INFO, passage.claim, "complete")
    return _ending(passage, "complete", False) | {"output_json": output}


def _errored(passage: Passage, error: BaseException, cancelling: bool) -> Row:
    hide_engine_frames(error)
    text = encode_error(error)
    steps = passage.blame.steps(error)
    level, shown = passage.blame.severity(error)
    log(level, passage.claim, "errored: %r", summary(text), error=shown)
    return (
        _ending(passage, "errored", cancelling)
        | _error_columns(text)
        | {"traceback": format_traceback(error), "failed_steps": json.dumps(steps)}
    )


def _error_columns(text: str) -> Row:
    return {"error_json": text, "error_name": describe_error(text)["name"]}


def _ending(passage: Passage, status: str, cancelling: bool) -> Row:
    update: Row = {"status": status, "cancelling": cancelling}
    if passage.unreached and (keys := unreached_steps(passage)[:20]):
        log(logging.WARNING, passage.claim, "ended without reaching its recorded steps %r", keys)
        update["unreached_json"] = json.dumps(keys)
    return update


def unreached_steps(passage: Passage) -> list[str]:
    """Recorded steps that this passage's code should have come by, and did not."""
    # A copy, because a race's loser may still be replaying on another thread.
    unreached = dict(passage.unreached)

    def is_skipped(key: str) -> bool:
        if unreached[key].status == ABANDONED or UNDO in key:
            return True
        around = ancestors(key) if NEST in key else ()
        # Replay enters no callback of a step that has settled.
        return any(each in unreached or parse_key(each).kind == "do" for each in around)

    return [key for key in unreached if not is_skipped(key)]
