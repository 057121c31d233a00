"""`run_workflows --burst` where no runner could see the data, as in most tests."""

from __future__ import annotations

import time
from threading import RLock

from ..db import clock
from ..engine.protocols import BRIEF_TIMER_SECONDS, Lull
from ..engine.records import Claim
from ..registry import Definition, registry
from ..runner.maintenance.schedules import CronScheduler
from .harness import Harness


class InlineBurst(Harness):
    """Runs what is due on the caller's connection, by the clock that the caller goes by."""

    def __init__(self, definitions: list[Definition]) -> None:
        super().__init__(allow_queries=True)
        self._definitions = lambda: definitions
        self._is_real_time = clock.simulation is None
        self._host.clock = time.time if clock.simulation is None else clock.simulation.now
        self._cron = CronScheduler(registry.schedules.values(), lambda: None)
        self._running = RLock()

    def run(self) -> None:
        with self._running, self:
            self.run_until_idle()

    def _pass_lull(self, claim: Claim, lull: Lull) -> float | None:
        is_brief = self._is_real_time and lull.has_brief_timer(self.now())
        return 2 * BRIEF_TIMER_SECONDS if is_brief else None

    def run_until(self, instance_pk: int, timeout: float | None) -> None:
        """Another thread's `instance.result()` waits for the burst, and passes no time."""
        with self._running:
            pass
