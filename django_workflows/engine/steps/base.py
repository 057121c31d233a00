"""What all steps share: a call is opened, gets an outcome, and ends."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any, Protocol

from ...errors import UnreadableValue
from ...serialization.codec import decode
from ...serialization.exceptions import decode_error
from ..changes import Change
from ..context import capture_context
from ..large_results import drop_if_large
from ..records import ABANDONED, CANCELLED, COMPLETED, ERRORED, WAITING, Event, Record
from ..routines import Routine, do_nothing, pause
from ..scheduler import Scheduler
from ..scope import Attempt, Scope
from ..waits import Wait


class Driver(Protocol):
    """What steps need of the way in which their workflow's code runs."""

    scheduler: Scheduler

    def next_key(self, scope: Scope, kind: str, name: str) -> str: ...

    def call(self, step: Step) -> Any:
        """What a step call gives to workflow code: the result, or an awaitable of it."""

    def unwind(self, scope: Scope) -> BaseException:
        """The exception that stops the running code."""

    def start_branch(
        self,
        branch: Scope,
        function: Callable[[], Any],
        caller: Step,
        on_end: Callable[[], object],
    ) -> None:
        """Run `function` once the code that is ready has had its turn."""

    async def run_callback(self, attempt: Attempt, step: Any) -> Any:
        """Give the result of a `Callback`'s function, called wherever it should run."""

    def has_timers(self, prefix: str) -> bool:
        """Whether code under this key prefix has set an asyncio timer that is still to fire."""


class Step:
    """One step call. The scheduler delivers its recorded outcome, or has `run` make one."""

    kind: str
    holds_code = False
    """Replay has to enter it, whatever is recorded."""
    _wait: Wait | None = None
    _keeps_row = _has_waited = False

    def __init__(self, driver: Driver, scope: Scope, key: str) -> None:
        self.driver = driver
        self.scope = scope
        self.key = key
        self.passage = scope.passage
        self.record = record = scope.passage.history.records.get(key)
        self.is_recorded = record is not None and record.sequence is not None
        """It has an outcome, so its arguments no longer matter and are not judged."""
        if not self.is_recorded or self.holds_code:
            self.context = capture_context()
            self.handling = sys.exception()
            """The error that the caller is handling, for code on another stack to see."""
        self.ended = False
        self.delivered = False
        """It ended with its outcome, rather than by being interrupted or abandoned."""
        self.wake: Callable[[], object] | None = None
        """Called when it ends, to resume the code that waits for it."""
        self._turn: int | None = None
        """The sequence number for the outcome of a wait that is firing."""

    async def run(self, record: Record) -> None:
        """Settle the record and commit it."""
        raise NotImplementedError

    @property
    def is_at_hand(self) -> bool:
        """Whether code that is alone may have the recorded outcome without the scheduler."""
        return not (self.holds_code or self.record is None or self.record.is_left_out)

    def result(self) -> Any:
        """Called by workflow code once the outcome is delivered. An error is raised."""
        record, passage = self.record, self.passage
        assert record is not None
        if record.status == COMPLETED:
            text = record.result_json or "null"
            drop_if_large(record)
            try:
                return decode(text)
            except UnreadableValue as error:
                passage.claim.fail(error)
            raise self.driver.unwind(self.scope)
        raise self.error()

    def error(self) -> BaseException:
        record = self.ensure_record()
        error = decode_error(record.error_json or "")
        self.passage.phase.cancel_raised |= record.cancelled
        self.note_failure(error, record)
        return error

    def note_failure(self, error: BaseException, record: Record) -> None:
        nested = json.loads(record.failures_json)[-1]["steps"] if record.failures_json else []
        self.passage.origins.add_failure(error, [record.number, *nested])

    # The life of the call.

    def open(self) -> None:
        scope = self.scope
        scope.calls[self] = None
        self.passage.history.unreached.pop(self.key, None)
        if type(scope) is Attempt:
            self.driver.scheduler.working.discard(scope)
            if not scope.holds_steps:
                scope.holds_steps = True
                self.passage.history.save_waiting(scope.record)
        if self.driver.scheduler.catching_up and not (self.is_recorded or self.holds_code):
            self.driver.scheduler.catching_up.pop(scope.attempt, None)
        self.schedule()

    def schedule(self) -> None:
        if self.record is not None and self.record.sequence is not None:
            self.driver.scheduler.expect(self, self.record.sequence)
        else:
            self.driver.scheduler.unbegun.append(self)

    def begin(self) -> None:
        record = self.ensure_record()
        if not self.passage.claim.fault:
            is_cancelled = record.cancelled and self.ends_at_cancel(record)
            self.start(self._raise_cancelled() if is_cancelled else self.run(record))

    def start(self, work: Coroutine[Any, Any, None]) -> None:
        Routine(self.passage.claim, work, self.context, self.run_ended).resume()

    def ensure_record(self) -> Record:
        if self.record is None:
            self.record = self.passage.history.add(self.key, self.kind)
        return self.record

    def ends_at_cancel(self, record: Record) -> bool:
        """Whether, once it is marked as cancelled, it raises `Cancelled` without more ado."""
        return True

    def run_ended(self) -> None:
        if self._turn is not None:
            self.end_firing()
        if self.record is not None and (sequence := self.record.sequence) is not None:
            self.driver.scheduler.committed(self, sequence)
        elif self.ended:
            self.let_go()

    def deliver(self) -> None:
        self.delivered = True
        self.end()

    def end(self) -> None:
        self.ended = True
        scope, scheduler = self.scope, self.driver.scheduler
        del scope.calls[self]
        if type(scope) is Attempt and not scope.calls and scope in scheduler.running:
            scheduler.working.add(scope)
            if self._has_waited:
                scheduler.catching_up[scope] = self.passage.host.now()
        if (wake := self.wake) is not None:
            self.wake = None
            wake()

    def interrupt(self) -> None:
        """Its scope is unwound: the passage is over, or its branch has lost."""
        self.leave()

    def abandon(self) -> None:
        """The task that awaited it was cancelled."""
        self.leave()

    def leave(self) -> None:
        if self.ended:
            return
        scheduler, record = self.driver.scheduler, self.record
        # When the whole passage ends, a later one may take up its open steps again.
        self._keeps_row = scheduler.root.closed
        matters = self._keeps_row or not self.scope.is_lost()
        if matters and record is not None and record.status == ERRORED and record.has_outcome:
            self.passage.origins.unheard.append(record.number)
        if self._wait is not None:
            scheduler.waits.remove(self._wait)
            # Its routine refers back to the passage, which would be left to the garbage collector.
            self._wait.resume = None
            self._wait = None
        self.let_go()
        self.end()

    def let_go(self) -> None:
        if self.record is not None and not self._keeps_row:
            self.passage.history.abandon(self.record)
            self.passage.history.abandon_under(self.key)

    def mark_cancelled(self) -> None:
        if not self.scope.is_lost():
            self.passage.history.mark_cancelled(self.ensure_record())

    def is_open_ended(self) -> bool:
        return self._wait is not None and self._wait.is_open_ended

    def is_stalled(self) -> bool:
        return False

    # For `run`.

    async def wait(self, wait: Wait) -> Event | None:
        """Return when the wait fires. The step then has the next place among the outcomes."""
        history, record = self.passage.history, self.record
        if self._turn is not None:
            self.end_firing()
        if record is not None:
            if record.status != WAITING or record.number not in history.open:
                history.save_waiting(record)
            history.hurry(record)
        if self.ended:
            self.let_go()
            await pause(do_nothing)
        self._wait = wait
        event, self._turn = await self.driver.scheduler.wait(wait)
        self._wait, self._has_waited = None, True
        return event

    def end_firing(self) -> None:
        if self.record is None or self.record.sequence != self._turn:
            self.passage.history.release(self._turn)
        self._turn = None
        self.driver.scheduler.end_firing()

    def settle(self, status: str, result: str | None = None, error: str | None = None) -> None:
        """Give the step its outcome, in memory."""
        history, record = self.passage.history, self.record or self.ensure_record()
        history.close(record, status, result, error)
        # An error that nobody hears of has no place among the outcomes, so a retry runs the step.
        if record.sequence is None and not (self.ended and status == ERRORED):
            record.sequence = self._turn or history.next_sequence()

    async def commit(self, change: Change | None = None) -> None:
        await self.driver.scheduler.commit(self.record, change)

    async def transact(self, work: Callable[[], Change]) -> None:
        """Run users' writes, and commit the step's change with them."""
        host, claim = self.passage.host, self.passage.claim
        transact = partial(host.transact, claim, work, None)
        await self.driver.scheduler.offload(self.passage.workers, transact)

    def change(self) -> Change:
        """One that writes the step's row alone, as a transaction of users' may."""
        return Change(self.passage.claim, (self.passage.history.row(self.ensure_record()),))

    async def _raise_cancelled(self) -> None:
        self.settle(ABANDONED, error=CANCELLED)
        await self.commit()
