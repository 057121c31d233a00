"""Replaying async histories of format 1, in which asyncio's timers ran by the real clock.

A sleep left no row. A timeout that expired left one, numbered among the timeouts of its scope. Once
these rows are used up, `Clock` restarts the open timers and takes over.
"""

from __future__ import annotations

from collections import deque
from math import inf

from ...status import StepKind
from ..history import whole_microseconds
from ..keys import is_in_callback
from ..records import Record
from ..steps.base import Step
from .clock import Clock
from .handles import Timer

_CLOCK_ERROR_SECONDS = 1.0


def is_format_1(record: Record) -> bool:
    """Whether it was reached in that format, whatever has become of it since."""
    return record.task is None


class OldTimers:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        records = clock.history.records.values()
        old = [each for each in records if is_format_1(each) and not is_in_callback(each.key)]
        self._ahead = deque(sorted(old, key=lambda each: (_old_sequence(each), each.number)))

    def note_timer(self, timer: Timer) -> None:
        if timer.is_timeout and (scope := timer.scope) is not None:
            key = scope.next_key(StepKind.TIMEOUT, "asyncio")
            self._clock.history.unreached.pop(key, None)
            if (expiry := _Expiry(self._clock, key, timer)).is_recorded:
                expiry.open()

    def fire_sleep(self) -> bool:
        """Fire a sleep, if the next row is otherwise unreached or is later than it."""
        clock = self._clock
        scheduler = clock.driver.scheduler
        while self._ahead:
            row = self._ahead[0]
            sequence, is_reached = _old_sequence(row), row.key not in clock.history.unreached
            is_awaited = sequence == scheduler.first_awaited()
            if is_awaited or not is_reached:
                limit = row.updated_at if is_awaited else row.created_at + _CLOCK_ERROR_SECONDS
                sleep = next(
                    (each for each in clock.loop.open_timers() if not each.is_timeout), None
                )
                if sleep is not None and sleep.deadline <= whole_microseconds(limit):
                    clock.loop.fire(sleep)
                    return True
                if is_awaited:
                    return False
            self._ahead.popleft()
        return False


def _old_sequence(record: Record) -> float:
    """Infinite for a step that had no outcome at the upgrade."""
    return inf if record.sequence is None or record.ended_at is not None else record.sequence


class _Expiry(Step):
    kind = StepKind.TIMEOUT.value

    def __init__(self, clock: Clock, key: str, timer: Timer) -> None:
        super().__init__(clock.driver, clock.root, key)
        self._clock = clock
        self._timer = timer

    def deliver(self) -> None:
        self._clock.advance_to(record := self.ensure_record())
        if not self._timer.cancelled():
            self._clock.fire(self._timer, record)
        super().deliver()
