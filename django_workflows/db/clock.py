"""The test harness's hold on time."""

from __future__ import annotations

from typing import Protocol


class Simulation(Protocol):
    def now(self) -> float: ...

    def run_until(self, instance_pk: int, timeout: float | None) -> None:
        """Run workflows and pass time until that instance ends or nothing more can happen."""


simulation: Simulation | None = None
"""While set, its clock stands in for the database's."""
