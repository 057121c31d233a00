"""Workflow time: what `loop.time()` gives in an async body, and how its timers fire.

The clock moves only when an outcome is delivered, to the time that was recorded with it. So a
replay computes the same deadlines.

Timers have no identity, so a deploy may add or remove one. When the first is due, a `timer` row
records how far the clock has got: it jumps to `started_at`, and timers fire, one at a time.

- A sleep's row fires every sleep with a deadline up to `wake_at`. A sleep that follows on time only
  moves that row's `wake_at`.
- A timeout's row fires the timeouts whose deadline is `wake_at`. So no other row can make a timeout
  expire which a deploy has added, or a retry has opened again.

A `restart` row gives open timers their whole duration again. See `_Restart`.
"""

from __future__ import annotations

import heapq
import sys
from collections import Counter
from collections.abc import Iterable
from contextvars import Context
from traceback import walk_tb

from ...internals.asyncio import sleeping_future
from ...serialization.codec import decode, encode
from ...serialization.exceptions import encode_error
from ...status import StepKind
from ...values.instants import LAST_INSTANT
from ..history import whole_microseconds
from ..keys import repeated
from ..origins import errors_behind
from ..records import ABANDONED, COMPLETED, ERRORED, Record
from ..steps.base import Driver, Step
from ..waits import Wait
from .handles import Timer
from .workflow_loop import WorkflowLoop

_ON_TIME_SECONDS = 0.05
_LABELS = {StepKind.TIMER: "timer:asyncio", StepKind.RESTART: "restart:timers"}
_SLEPT, _EXPIRED = "null", '"timeout"'
"""The results of `timer` rows, as JSON."""


class Clock:
    had_timeouts = False
    _tick: _Tick | None = None
    """Waits for the first timer."""
    _latest: Record | None = None
    """The `timer` row that was delivered last."""
    _last_expiry: Record | None = None
    spare: Record | None = None
    """A `timer` row that is stored only to say when the clock began, and is still to fire."""
    _may_restart = False
    _expiring = 0.0
    """The deadline of the timeouts that `_last_expiry` stands for."""

    def __init__(self, driver: Driver, loop: WorkflowLoop) -> None:
        self.driver = driver
        self.loop = loop
        self.root = driver.scheduler.root
        self.history = self.root.passage.history
        self.rows: list[Record] = []
        self._counts: dict[str, int] = {}
        self._expiries: dict[BaseException, Record | None] = {}
        """The row behind each `TimeoutError` whose handler has gone on to wait."""
        if self.history.records:
            self._load(self.history.records.values())

    def _load(self, records: Iterable[Record]) -> None:
        self.loop.now = whole_microseconds(min(record.created_at for record in records))
        self.rows = [record for record in records if record.kind in _LABELS]
        self._counts = Counter(record.kind for record in self.rows)
        self._may_restart = True
        for record in self.rows:
            self.history.unreached.pop(record.key)
            if record.kind == StepKind.RESTART:
                self._may_restart &= record.has_outcome
                _Restart(self, record.key).open()
            elif record.has_outcome or record.cancelled:
                _Tick(self, record.key).open()
            elif len(self.history.records) == 1:
                self.spare = record
            else:
                self.history.abandon(record)

    def advance_to(self, record: Record) -> None:
        self.loop.zero_timers = 0
        if (moment := record.ended_at or record.updated_at) > self.loop.now:
            self.loop.now = whole_microseconds(moment)

    def note_timer(self, timer: Timer) -> None:
        self.had_timeouts |= timer.is_timeout
        self.note_handled_error()
        if self._may_restart:
            self._may_restart = False
            _Restart(self, "").open()

    def note_handled_error(self) -> None:
        """Other timeouts may expire before a handler raises its error again."""
        if type(error := sys.exception()) is TimeoutError:
            self._expiries.setdefault(error, self._last_expiry)

    def watch(self) -> None:
        """After the loop has run: have the scheduler wait for what is now its first timer."""
        timer = self.loop.next_timer()
        deadline = None if timer is None else _deadline(timer)
        if self._tick is not None:
            if self._tick.deadline == deadline:
                return
            self._tick.abandon()
            self._tick = None
        if deadline is not None:
            self._tick = _Tick(self, "timer:asyncio", deadline)
            self._tick.open()

    def add_row(self, kind: StepKind) -> Record:
        if kind == StepKind.TIMER and self.spare is not None:
            record, self.spare = self.spare, None
            return record
        key = repeated(_LABELS[kind], count := self._counts.get(kind, 0))
        self._counts[kind] = count + 1
        self.rows.append(record := self.history.add(key, kind.value))
        return record

    def row_for_firing(self, deadline: float, turn: int) -> Record:
        """The latest row again, if nothing has happened since and replay needs no new time."""
        self._tick, latest, now = None, self._latest, self.root.passage.host.now()
        is_sleep = not ((timer := self.loop.next_timer()) and timer.is_timeout)
        is_on_time = now - max(deadline, self.loop.now) < _ON_TIME_SECONDS
        follows_sleep = latest and latest.result_json == _SLEPT and latest.sequence == turn - 1
        if latest and follows_sleep and is_sleep and is_on_time:
            latest.sequence = None
            return latest
        record = self.add_row(StepKind.TIMER)
        record.result_json = _SLEPT if is_sleep else _EXPIRED
        record.started_at = whole_microseconds(now)
        return record

    def fire_next(self, record: Record) -> bool:
        """Fire the next timer that this row stands for. False if there is none."""
        self._latest = record
        self.loop.now = max(self.loop.now, whole_microseconds(record.started_at or 0))
        if (timer := self._timer_for(record)) is not None:
            self.fire(timer, record)
        return timer is not None

    def _timer_for(self, record: Record) -> Timer | None:
        first, limit = self.loop.next_timer(), whole_microseconds(record.wake_at or 0)
        if first is None or _deadline(first) > limit:
            return None
        is_expiry = record.result_json == _EXPIRED
        if is_expiry and record is not self._last_expiry:
            self._expiring = limit if _deadline(first) == limit else self._deadline_behind(record)

        def fits(timer: Timer) -> bool:
            is_due = _deadline(timer) == self._expiring if is_expiry else _deadline(timer) <= limit
            return is_due and timer.is_timeout == is_expiry

        return first if fits(first) else next(filter(fits, self.loop.open_timers()), None)

    def _deadline_behind(self, expiry: Record) -> float:
        """Its own, or the nearest before it, since a deploy may have brought that forward."""
        limit = whole_microseconds(expiry.wake_at or 0)
        restarts = (each for each in self.rows if each.kind == StepKind.RESTART)
        failures = (each.wake_at for each in restarts if each.number > expiry.number)
        if any(at is not None and at < (expiry.ended_at or 0) for at in failures):
            # It may belong to the handler of a failure that has been retried since.
            return limit
        deadlines = (_deadline(each) for each in self.loop.open_timers() if each.is_timeout)
        return max((each for each in deadlines if each <= limit), default=limit)

    def fire(self, timer: Timer, record: Record) -> None:
        if timer.is_timeout:
            self._last_expiry = record
        self.loop.fire(timer)

    def prepare_retry(
        self, error: BaseException, failed_at: float | None, *, has_tasks: bool
    ) -> None:
        """Take back the expiry behind the error, and have a retry begin with a `restart` row.

        That row keeps `failed_at` as its `wake_at`, and as its `started_at` if `TaskKeys` needs it.
        """
        for expiry in self._expiries_behind(error):
            expiry.status, expiry.error_json = ERRORED, encode_error(error)
            self.history.save(expiry)
            self.root.passage.origins.add_steps(error, [expiry.number])
        if self.had_timeouts or (has_tasks and failed_at is not None):
            unused = (each for each in self.rows if each.kind == StepKind.RESTART)
            marker = next((each for each in unused if not each.has_outcome), None)
            marker = marker or self.add_row(StepKind.RESTART)
            marker.status, marker.wake_at = ABANDONED, failed_at
            marker.started_at = failed_at if has_tasks else None
            self.history.save(marker)

    def mark_cancelled(self) -> None:
        """For a body that stands at no step, a `timer` row places the cancel in its history."""
        if self.root.is_stalled() and not any(record.cancelled for record in self.rows):
            _Tick(self, "").mark_cancelled()

    def expiry_time(self, error: BaseException) -> float | None:
        rows = self._expiries_behind(error) or filter(None, [self._last_expiry])
        return min((each.ended_at or 0 for each in rows), default=None)

    def _expiries_behind(self, error: BaseException) -> set[Record]:
        timeouts = filter(_is_asyncio_timeout, errors_behind(error))
        return set(filter(None, (self._expiries.get(each, self._last_expiry) for each in timeouts)))


def _deadline(timer: Timer) -> float:
    return whole_microseconds(min(timer.deadline, LAST_INSTANT))


def _is_asyncio_timeout(error: BaseException) -> bool:
    """As against a `TimeoutError` of the workflow's own, or of a step."""
    frames = [frame for frame, _ in walk_tb(error.__traceback__)]
    raiser = str(frames[-1].f_globals.get("__name__")) if frames else ""
    return type(error) is TimeoutError and raiser.startswith(("asyncio.", "anyio."))


class _ClockStep(Step):
    """No code waits for it, and it has no row until it has something to record."""

    def __init__(self, clock: Clock, key: str) -> None:
        super().__init__(clock.driver, clock.root, key)
        self.clock = clock
        self.context = Context()

    def is_stalled(self) -> bool:
        return True


class _Tick(_ClockStep):
    kind = StepKind.TIMER.value

    def __init__(self, clock: Clock, key: str, deadline: float | None = None) -> None:
        super().__init__(clock, key if deadline is None else "")
        self.deadline = deadline

    def begin(self) -> None:
        if self.deadline is None:
            super().begin()
        else:
            self.start(self._await_deadline(self.deadline))

    async def _await_deadline(self, deadline: float) -> None:
        history = self.passage.history
        if not history.records:
            # With no step before it, nothing else would say when the clock began.
            self.clock.spare = self.clock.add_row(StepKind.TIMER)
        if (spare := self.clock.spare) is not None and len(history.records) == 1:
            spare.wake_at = deadline
            history.save_waiting(spare)
        await self.wait(Wait(deadline if deadline < LAST_INSTANT else None, is_timer=True))
        self.record = record = self.clock.row_for_firing(deadline, self._turn or 0)
        record.wake_at = deadline
        self.settle(COMPLETED, record.result_json)
        await self.commit()

    def ensure_record(self) -> Record:
        self.record = self.record or self.clock.add_row(StepKind.TIMER)
        return self.record

    def deliver(self) -> None:
        record, loop = self.ensure_record(), self.clock.loop
        if record.cancelled:
            self.clock.advance_to(record)
            self.passage.phase.cancel_raised = True
            for timer in loop.open_timers():
                if (future := sleeping_future(timer.callback, timer.args)) and not future.done():
                    future.set_exception(self.error())
        elif self.clock.fire_next(record):
            # Again once the code has come to rest, since that may set or cancel timers.
            self.driver.scheduler.expect(self, record.sequence or 0)
            return
        super().deliver()


class _Restart(_ClockStep):
    """Time in which the workflow could not run must not use up a timeout before its step begins.

    | Reason | What has happened | Which timers begin anew |
    |---|---|---|
    | `retry` | The instance was errored | All timeouts |
    | `delay` | It stopped after an outcome, before the steps that follow | Timeouts set since |
    | `upgrade` | Its history is of format 1, where timers began anew in each passage | All |
    """

    kind = StepKind.RESTART.value

    def schedule(self) -> None:
        if self.is_recorded:
            super().schedule()
        else:
            self.driver.scheduler.unbegun.appendleft(self)

    def begin(self) -> None:
        if reason := "retry" if self.record is not None else self._reason():
            self.record = self.record or self.clock.add_row(StepKind.RESTART)
            self.start(self._record(reason))
        else:
            self.end()

    def _reason(self) -> str | None:
        loop, scheduler = self.clock.loop, self.driver.scheduler
        timers, records = loop.open_timers(), self.passage.history.records.values()
        if timers and all(each.task is None and each.ended_at is None for each in records):
            return "upgrade"
        if self.passage.host.now() - loop.now < _ON_TIME_SECONDS:
            return None
        steps = [call for call in scheduler.unbegun if isinstance(call, Step) and not call.ended]
        is_new = any(step.record is None and not isinstance(step, _ClockStep) for step in steps)
        was_set = any(timer.is_timeout and timer.set_at >= loop.now for timer in timers)
        return "delay" if is_new and was_set else None

    async def _record(self, reason: str) -> None:
        self.settle(COMPLETED, encode(reason))
        await self.commit()

    def deliver(self) -> None:
        record, loop = self.ensure_record(), self.clock.loop
        reason, stopped_at = decode(record.result_json or "null"), loop.now
        self.clock.advance_to(record)
        for timer in loop.timers:
            is_timeout = timer.is_timeout and (reason == "retry" or timer.set_at >= stopped_at)
            if is_timeout or reason == "upgrade":
                timer.deadline += loop.now - timer.set_at
                timer.set_at = loop.now
        heapq.heapify(loop.timers)
        super().deliver()

    def mark_cancelled(self) -> None:
        """No code stands here."""
