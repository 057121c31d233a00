"""`do` and `atomic`: steps that run a callback, and run it again if it fails."""

from __future__ import annotations

import logging
from collections.abc import Callable
from functools import partial
from typing import Any

from ...errors import InvalidDuration, NonRetryableError
from ...serialization.codec import freeze
from ...status import StepKind
from ...values.durations import parse_duration
from ..changes import Change
from ..context import call_in_transaction
from ..large_results import LARGE, drop_if_large
from ..log import log, logger
from ..records import ABANDONED, CANCELLED, COMPLETED, ERRORED, Record
from ..scope import Attempt, NotStarted, Scope
from ..telemetry import telemetry
from ..tracebacks import unwrap_stop_iteration
from ..usage import refuse_awaitable
from ..waits import Wait
from .base import Driver, Step
from .failures import plan_retry

_NO_VALUE: Any = object()
_ATOMIC, _UNDO = StepKind.ATOMIC.value, StepKind.UNDO.value


def timeout_seconds(timeout: object, name: str) -> float | None:
    if timeout is None:
        return None
    if seconds := parse_duration(timeout).total_seconds():
        return seconds
    raise InvalidDuration(f"The step {name!r} has a timeout of zero. For none, give None.")


class Callback(Step):
    kind: str = StepKind.DO.value
    on_result: Callable[[Attempt, Any], None] | None = None
    """Sees the result before it is recorded, and may set the attempt's `state_json`."""

    def __init__(
        self,
        driver: Driver,
        scope: Scope,
        key: str,
        name: str,
        function: Callable[..., Any],
        args: tuple[Any, ...],
    ) -> None:
        Step.__init__(self, driver, scope, key)
        self.name = name
        self.function = function
        self.args = args
        self.atomic = False
        self.retries = scope.passage.claim.definition.retries
        self.timeout: float | None = None
        self._attempt: Attempt | None = None
        self._value = _NO_VALUE

    def make_atomic(self) -> None:
        self.atomic, self.kind = True, _ATOMIC

    def invoke(self) -> Any:
        return self.function(*self.args)

    def result(self) -> Any:
        if self._value is _NO_VALUE or self.record is None:
            return Step.result(self)
        # What was frozen for the commit equals what a replay would read, which spares reading it.
        drop_if_large(self.record)
        return self._value

    def ends_at_cancel(self, record: Record) -> bool:
        # If it stood at a nested step, the callback is entered so that it can clean up there.
        return self.key not in self.passage.history.around_cancelled

    async def run(self, record: Record) -> None:
        passage, scheduler = self.passage, self.driver.scheduler
        if record.max_attempts is None:
            record.max_attempts = record.attempts + (self.retries.limit if self.retries else 0) + 1
        elif record.status == ERRORED:
            # It failed after its caller had left, and the instance has been retried since.
            record.max_attempts = record.attempts + 1
        if self.timeout is not None:
            record.timeout_ms = round(self.timeout * 1000)
        while not (self.ended or record.sequence is not None):
            if record.wake_at is not None and record.wake_at > passage.host.now():
                await self.wait(Wait(record.wake_at))
                self.end_firing()
            if scheduler.stragglers:
                await scheduler.outwait_straggler(self.key)
                if self.ended:
                    return
            reenters = record.wake_at is None and passage.history.has_open_under(self.key)
            if not (reenters or scheduler.callback_may_start):
                await scheduler.callback_turn(self)
            attempt = self._attempt = Attempt(self.scope, record)
            if reenters:
                scheduler.catching_up[attempt] = attempt.started_at
            scheduler.running.add(attempt)
            scheduler.working.add(attempt)
            try:
                if observer := telemetry():
                    await observer.attempt(self.name, attempt, self._try(attempt))
                else:
                    await self._try(attempt)
            finally:
                self._attempt, attempt.closed = None, True
                if attempt.on_close is not None:
                    attempt.on_close()
                scheduler.running.discard(attempt)
                scheduler.working.discard(attempt)
                scheduler.catching_up.pop(attempt, None)
            if attempt.interrupted:
                return

    async def _try(self, attempt: Attempt) -> None:
        """Run the callback once, and record what came of it."""
        passage, record, scheduler = self.passage, attempt.record, self.driver.scheduler
        if passage.history.is_ahead or passage.claim.is_stale:
            await scheduler.commit()
        if self.name in passage.host.mocks:
            self.function = passage.host.mocks[self.name]
        failure = None
        try:
            if self.atomic:
                work = partial(self._run_atomically, attempt)
                await scheduler.offload(passage.workers, work, first=False)
            else:
                result = await self.driver.run_callback(attempt, self)
                if (attempt.holds_steps or attempt.interrupted) and not await self._close(attempt):
                    return
                text = self._freeze(attempt, result)
                result = attempt.value = None
                if attempt.writes:
                    await self.transact(partial(self._write, attempt, text))
                else:
                    self._succeed(attempt, text)
                    await scheduler.commit(record)
        except NotStarted:
            attempt.end()
            attempt.finish()
        except BaseException as error:
            self._value = _NO_VALUE
            passage.history.unsettle(record)
            if passage.host.is_interruption(error):
                raise
            failure = unwrap_stop_iteration(error)
        # Outside the handler, or on_terminal_error's functions would see the error as their own.
        if attempt.job is not None and not (attempt.interrupted or attempt.abandoned):
            # What a callback rules out for good is no sign of too many calls.
            failed = failure is not None and not isinstance(failure, NonRetryableError)
            passage.workers.note_attempt(attempt, failed=failed)
        if failure is not None and await self._close(attempt):
            await self._fail(attempt, failure)
        if logger.isEnabledFor(logging.DEBUG) and record.status == COMPLETED:
            log(logging.DEBUG, passage.claim, "completed", step=record.key)

    async def _close(self, attempt: Attempt) -> bool:
        """The callback is over. Gives whether its result or error counts."""
        attempt.end()
        attempt.finish()
        if attempt.interrupted:
            return False
        if attempt.record.cancelled:
            self.settle(ABANDONED, error=CANCELLED)
            await self.commit()
            return False
        return True

    def _run_atomically(self, attempt: Attempt) -> None:
        passage = self.passage
        attempt.sealed = True
        attempt.begin_on_thread()
        passage.host.transact(passage.claim, partial(self._call_atomically, attempt), self.timeout)

    def _call_atomically(self, attempt: Attempt) -> Change:
        # After a transient error this runs again, and queues its writes again.
        attempt.writes = attempt.error_writes = ()
        result = call_in_transaction(attempt, self.context, self.invoke)
        refuse_awaitable(result, f"The callback of {self.key!r} runs in a transaction")
        return self._write(attempt, self._freeze(attempt, result))

    def _freeze(self, attempt: Attempt, result: Any) -> str:
        attempt.end()
        # Nobody reads the result of an undo, so it need not be storable.
        text, self._value = freeze(None if self.kind == _UNDO else result, "result")
        if self.on_result is not None:
            self.on_result(attempt, self._value)
        if len(text) > LARGE and self.passage.history.uncommitted:
            # Any number of results may be queued for their commits, and the text is enough.
            self._value = _NO_VALUE
        return text

    def _write(self, attempt: Attempt, text: str) -> Change:
        attempt.sealed = True
        for write in attempt.writes:
            result = call_in_transaction(attempt, *write)
            refuse_awaitable(result, "A function given to tx.mutate runs in a transaction")
        self._succeed(attempt, text)
        change = self.change()
        change.state_json = attempt.state_json
        return change

    def _succeed(self, attempt: Attempt, text: str) -> None:
        attempt.record.attempts = attempt.number
        if attempt.holds_steps:
            self.passage.history.abandon_under(self.key)
        if attempt.state_json is not None and not attempt.sealed:
            self.passage.history.state_json = attempt.state_json
        self.settle(COMPLETED, text)

    async def _fail(self, attempt: Attempt, error: BaseException) -> None:
        history, record = self.passage.history, attempt.record
        if plan_retry(attempt, self.retries, error):
            history.save_waiting(record)
            if self.ended:
                self.let_go()
            await self.commit()
            return
        history.abandon_under(self.key)
        self.settle(ERRORED, error=record.error_json)
        if not (attempt.error_writes and await self._commit_with_error_writes(attempt)):
            await self.commit()

    async def _commit_with_error_writes(self, attempt: Attempt) -> bool:
        # A callback that timed out may still be adding to the list.
        writes = tuple(attempt.error_writes)

        def write() -> Change:
            attempt.sealed = True
            for each in writes:
                result = call_in_transaction(attempt, *each)
                refuse_awaitable(result, "on_terminal_error runs in a transaction")
            return self.change()

        try:
            await self.transact(write)
        except BaseException as error:
            if self.passage.host.is_interruption(error):
                raise
            message = "lost its on_terminal_error writes"
            log(logging.ERROR, self.passage.claim, message, step=self.key, error=error)
            return False
        return True

    def interrupt(self) -> None:
        """The callback goes on and is recorded, unless it is blocked in a nested step."""
        attempt = self._attempt
        self.leave()
        if attempt is not None and attempt.calls:
            attempt.interrupt_calls()
            if attempt.cancel is not None:
                attempt.cancel()

    def abandon(self) -> None:
        """An async callback is cancelled. A plain one cannot be, so it is recorded."""
        # If it was interrupted first, its task is only being unwound.
        attempt = None if self.ended else self._attempt
        self.leave()
        if attempt is not None and attempt.cancel is not None:
            attempt.cancel()

    def let_go(self) -> None:
        if self._attempt is None or self._attempt.closed:
            Step.let_go(self)
        else:
            self._attempt.abandoned = True

    def mark_cancelled(self) -> None:
        Step.mark_cancelled(self)
        if self._attempt is not None:
            self._attempt.mark_cancelled()

    def is_open_ended(self) -> bool:
        return self._attempt is not None and self._attempt.is_open_ended()
