"""A whole passage: the workflow's body, any undoing, and the change that ends it."""

from __future__ import annotations

import json
import logging
from functools import partial
from typing import Any

from ..context.providers import from_stored, providers
from ..errors import Cancelled, WorkflowUsageError
from ..serialization.codec import decode, encode
from ..serialization.exceptions import describe_error, encode_error, format_traceback
from ..status import BEYOND_RECALL, Status, StepKind
from .changes import Change, Continue, Ending, Finish
from .drivers.base import BaseDriver
from .keys import UNDO
from .large_results import drop_if_large
from .log import log, summary
from .passage import Passage
from .phase import Stage
from .records import CANCELLED, COMPLETED, ERRORED, Record
from .routines import pause
from .scope import Scope, carried
from .steps.base import Step
from .steps.callback import Callback
from .steps.children import Invoke, cancelled_invocations
from .telemetry import telemetry
from .tracebacks import hide_engine_frames
from .trigger import Trigger

_UNREACHED_KEPT = 20


async def run_passage(driver: BaseDriver) -> Change:
    """Run the workflow as far as it goes. Gives the change that lets go of the instance."""
    passage, scheduler = driver.passage, driver.scheduler
    try:
        observer = telemetry()
        ending = await (observer.passage(passage, _run(driver)) if observer else _run(driver))
    except Exception as error:
        scheduler.root.close()
        ending = _errored(passage, error)
    if not (scheduler.running or scheduler.stragglers):
        await scheduler.drain()
        _abandon_open_steps(passage, ending)
        return _change(passage, ending, release=True)

    # The result does not wait for a race's losers, but they need the claim to be recorded. An
    # errored instance does wait, if a cancel would have to undo what they are doing.
    last, abandoned = ending, _abandon_open_steps(passage, ending)
    if isinstance(ending, Finish) and not (ending.status == Status.ERRORED and passage.phase.undos):
        finish = partial(passage.host.finish, _change(passage, ending, release=False))
        try:
            await scheduler.offload(passage.workers, finish)
        except Exception as error:
            passage.claim.reject(error)
        last = None
    await scheduler.drain()
    if last is None and passage.claim.rejected is not None:
        return last_resort(passage, passage.claim.rejected)
    # A commit that was under way may have stored one of them as waiting again.
    for record in abandoned:
        passage.history.save(record)
    _abandon_open_steps(passage, ending)
    return _change(passage, last, release=True)


def last_resort(passage: Passage, error: BaseException) -> Change:
    """Error the instance, with none of its steps, when the usual ending could not be stored."""
    return Change(passage.claim, ending=_errored(passage, error), release=True)


async def run_body(driver: BaseDriver) -> Scope:
    passage = driver.passage

    def body() -> Any:
        trigger = Trigger.of(passage.claim, passage.history.began_at)
        return passage.claim.definition.function(trigger, passage.step)

    body_scope = driver.scheduler.root
    if providers():
        carried.set(from_stored(passage.claim.context_json))
    await driver.run_body(body)
    return body_scope


async def _run(driver: BaseDriver) -> Ending | None:
    passage = driver.passage
    claim, phase = passage.claim, passage.phase
    body = await run_body(driver)
    if body.interrupted:
        # Callbacks that stood at nested steps are unwinding too.
        await driver.scheduler.drain()
    if claim.lost or claim.fault:
        return _interrupted(driver)
    cancelling, error = claim.cancel_requested, body.error
    was_undoing = phase.stage is not Stage.BODY
    if was_undoing:
        if error is None:
            error = WorkflowUsageError("The workflow failed and is undone, but its code changed.")
    elif phase.next_params_json is not None:
        if not cancelling:
            return Continue(phase.next_params_json)
    elif body.interrupted:
        return _interrupted(driver)
    elif error is None and not cancelling:
        return _complete(passage, body.value)

    if error is not None and not (was_undoing or passage.origins.is_failure(error)):
        # A cancel goes ahead despite a bug, unless the bug hides steps that may need undoing.
        is_cancel = isinstance(error, Cancelled)
        if not cancelling or (passage.history.missed_steps() and not is_cancel):
            return _failed(driver, error)
        if not is_cancel:
            log(logging.ERROR, claim, "failed while being cancelled", error=error)
    return await _undo_and_end(driver, None if cancelling else error)


async def _undo_and_end(driver: BaseDriver, error: BaseException | None) -> Ending | None:
    """`error` is None if the instance is being cancelled."""
    passage, cancelling = driver.passage, error is None
    records = await _records_to_wind_down(driver)
    for record in records:
        if record.status == COMPLETED:
            step = await _undo_step(driver, record)
        else:
            step = Invoke(driver, driver.scheduler.root, record.key)
        await _perform(step)
        if not step.delivered or passage.claim.fault:
            return _interrupted(driver)
        if step.record is not None and step.record.status == ERRORED:
            return _errored(passage, step.error(), cancelling)
    if error is None:
        log(logging.INFO, passage.claim, "cancelled")
        ending = _finish(passage, Status.TERMINATED, cancelling=True)
        return ending._replace(error_json=CANCELLED, error_name=Cancelled.__name__)
    if records:
        return _errored(passage, error, cancelling)._replace(failed_steps=None)
    return _failed(driver, error)._replace(cancelling=cancelling)


async def _records_to_wind_down(driver: BaseDriver) -> list[Record]:
    """Those with a cancelled child to wait for, then the completed ones to undo, newest first."""
    passage, scheduler = driver.passage, driver.scheduler
    history, phase = passage.history, passage.phase
    # With asyncio.gather, one task's Cancelled ends the body while another still awaits a child.
    invocations = cancelled_invocations(history) if phase.cancel_recorded else []
    if not (phase.undos or invocations):
        return []
    await scheduler.drain()
    phase.stage, scheduler.root = Stage.UNDO, Scope(passage)
    records = filter(None, map(history.records.get, phase.undos))
    done = [record for record in records if record.status == COMPLETED]
    done.sort(key=lambda record: record.sequence or 0, reverse=True)
    return [*invocations, *done]


async def _undo_step(driver: BaseDriver, record: Record) -> Step:
    if record.is_left_out:
        await driver.scheduler.load_result(record)
    undo = driver.passage.phase.undos[record.key]
    key, name = f"{record.key}{UNDO}{undo.name}", f"undo {undo.name}"
    step = Callback(
        driver,
        driver.scheduler.root,
        key,
        name,
        undo.function,
        (decode(record.result_json or "null"),),
    )
    drop_if_large(record)
    step.kind, step.atomic, step.retries = StepKind.UNDO.value, undo.atomic, undo.retries
    step.context = undo.context
    return step


async def _perform(step: Step) -> None:
    step.open()
    await pause(partial(setattr, step, "wake"))


def _interrupted(driver: BaseDriver) -> Ending | None:
    passage = driver.passage
    claim = passage.claim
    if claim.lost:
        log(logging.WARNING, claim, "stopped: it was terminated, restarted or taken over")
        return None
    if claim.fault:
        return _errored(passage, claim.fault)
    if driver.scheduler.suspension is not None:
        log(logging.DEBUG, claim, "waiting")
    return driver.scheduler.suspension


def _complete(passage: Passage, value: Any) -> Finish:
    try:
        output = encode(passage.claim.definition.output.validate(value), "output")
    except Exception as error:
        return _errored(passage, error, cancelling=False)
    log(logging.INFO, passage.claim, "complete")
    return _finish(passage, Status.COMPLETE, cancelling=False, output_json=output)


def _failed(driver: BaseDriver, error: BaseException) -> Finish:
    """The body raised this, and a retry may take it further."""
    driver.prepare_retry(error)
    return _errored(driver.passage, error)


def _errored(passage: Passage, error: BaseException, cancelling: bool | None = None) -> Finish:
    hide_engine_frames(error)
    text = encode_error(error)
    level, shown = passage.origins.severity(error)
    log(level, passage.claim, "errored: %r", summary(text), error=shown)
    cancelling = passage.claim.cancel_requested if cancelling is None else cancelling
    return _finish(passage, Status.ERRORED, cancelling=cancelling)._replace(
        error_json=text,
        error_name=describe_error(text)["name"],
        traceback=format_traceback(error),
        failed_steps=json.dumps(passage.origins.steps(error)),
    )


def _finish(
    passage: Passage, status: Status, *, cancelling: bool, output_json: str | None = None
) -> Finish:
    ending = Finish(status.value, cancelling, output_json)
    if passage.history.unreached and (keys := passage.history.missed_steps()[:_UNREACHED_KEPT]):
        log(logging.WARNING, passage.claim, "ended without reaching its recorded steps %r", keys)
        return ending._replace(unreached_json=json.dumps(keys))
    return ending


def _abandon_open_steps(passage: Passage, ending: Ending | None) -> list[Record]:
    """Those of a run that can never go on."""
    history = passage.history
    if not (history.open and isinstance(ending, Finish) and ending.status in BEYOND_RECALL):
        return []
    records = list(history.open.values())
    for record in records:
        history.abandon(record)
    return records


def _change(passage: Passage, ending: Ending | None, *, release: bool) -> Change:
    change = Change(passage.claim, ending=ending, release=release)
    if passage.claim.rejected is not None:
        return change
    with passage.history.lock:
        return passage.history.add_unsaved(change)
