"""`run_workflows --burst` where no runner could see the data, as in most tests."""

from __future__ import annotations

import time
from threading import RLock

from ..db import clock
from ..registry import Definition, registry
from ..store.scheduling import Timetable
from .harness import Harness


class InlineBurst(Harness):
    """Runs what is due on the caller's connection, by the clock that the caller goes by."""

    def __init__(self, definitions: list[Definition]) -> None:
        super().__init__(allow_queries=True)
        self._definitions = lambda: definitions
        self._host.clock = time.time if clock.simulation is None else clock.simulation.now
        self._timetable = Timetable(registry.schedules.values(), lambda: None)
        self._running = RLock()

    def run(self) -> None:
        with self._running, self:
            self.run_until_idle()

    def run_until(self, instance_pk: int, timeout: float | None) -> None:
        """Another thread's `instance.result()` waits for the burst, and passes no time."""
        with self._running:
            pass
