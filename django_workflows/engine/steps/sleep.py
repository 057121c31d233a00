"""`sleep` and `sleep_until`."""

from __future__ import annotations

from datetime import timedelta

from ...status import StepKind
from ...values.durations import parse_duration
from ..records import COMPLETED, Record
from ..waits import Wait
from .base import Step


def wait_seconds(duration: object) -> float:
    """A span computed up to a moment that has passed is over at once."""
    if isinstance(duration, timedelta):
        duration = max(duration, timedelta(0))
    return parse_duration(duration).total_seconds()


class SleepStep(Step):
    """Its caller sets `seconds` or `until`, if it `needs_deadline`."""

    kind = StepKind.SLEEP.value
    seconds = 0.0
    until: float | None = None

    @property
    def needs_deadline(self) -> bool:
        return not self.is_recorded and (self.record is None or self.record.wake_at is None)

    async def run(self, record: Record) -> None:
        if record.wake_at is None:
            now = self.passage.host.now()
            record.wake_at = now + self.seconds if self.until is None else self.until
        await self.wait(Wait(record.wake_at))
        self.settle(COMPLETED, "null")
        await self.commit()
