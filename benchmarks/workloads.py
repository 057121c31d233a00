"""What is measured, and the ratio to the better peer that we aim for."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

from .job import Work

Method = Literal["backlog", "steady", "starts", "batch", "wake", "arrivals"]


@dataclass(frozen=True)
class Workload:
    name: str
    title: str
    count: int  # Workflows.
    our_count: int | None = None  # More for us, so that all are timed over a similar span.
    steps: int = 10
    work: Work = "nothing"
    method: Method = "backlog"
    target: float | None = None
    our_connections: int | None = None  # The most that we aim to use.
    use_async: bool = False
    delay: float = 0  # Seconds added to each of the worker's round trips.
    processes: int = 1
    sqlite: bool = False
    hold_snapshot: bool = False

    @property
    def is_latency(self) -> bool:
        return self.method in ("wake", "arrivals")

    @property
    def writes_rows(self) -> bool:
        return self.work in ("row", "atomic row")

    @property
    def columns(self) -> list[str]:
        """Who runs it. We run it again, tuned, where more threads would have work."""
        threaded = self.method in ("backlog", "steady") and self.count > 1 and not self.use_async
        comparable = self.processes == 1 and not self.sqlite and not self.hold_snapshot
        return ["ours", *["tuned"] * threaded, *["dbos", "absurd"] * comparable]

    def speed(self, figure: float) -> float:
        return 1 / figure if self.is_latency else figure

    def fixed(self) -> dict[str, Any]:
        """The drivers' settings that define the workload, and so are not tuned."""
        if self.processes > 1:
            return {"processes": self.processes}
        return {"use_async": True} if self.use_async else {}


CORE = [
    Workload(
        "service",
        "Read a row, wait 250 ms, write it",
        1000,
        4000,
        work="service",
        method="steady",
        target=3,
        our_connections=20,
    ),
    Workload("io", "Steps that wait 50 ms", 4000, 20_000, work="io", method="steady", target=2.5),
    Workload("backlog-10", "10-step workflows", 250, 1500, target=5),
    Workload("backlog-async", "10-step async workflows", 200, 3000, use_async=True, target=10),
    Workload("backlog-1", "1-step workflows", 1200, 5000, steps=1, target=4),
    Workload("chain", "2,000 steps in a row", 1, steps=2000, target=2),
    Workload("orm-do", "A row a step, with do", 150, 300, work="row", target=2),
    Workload("orm-atomic", "A row a step, with atomic", 100, 200, work="atomic row", target=1.3),
    Workload("starts", "Single starts", 2000, method="starts", target=1),
    Workload("starts-batch", "Starts in one transaction", 3000, 10_000, method="batch", target=5),
    Workload("wake", "Event to resumption", 40, steps=1, work="event", method="wake", target=2),
]
VARIANTS = [
    Workload("wake-stock", "Event, peers' stock polling", 40, steps=1, work="event", method="wake"),
    Workload("delay", "10-step workflows, database 2 ms away", 250, 600, delay=0.002),
    Workload("delay-chain", "300 steps in a row, database 2 ms away", 1, steps=300, delay=0.002),
    Workload(
        "service-async",
        "Read, wait 250 ms and write, rewritten as async",
        6000,
        steps=4,
        work="service",
        method="steady",
        use_async=True,
    ),
    Workload("io-async", "Async steps that wait 50 ms", 512, 3000, work="io", use_async=True),
    Workload("arrivals", "3-step workflows, 100 a second", 400, steps=3, method="arrivals"),
    Workload("values-1kb", "1 KB results", 250, 1200, work="1 KB"),
    Workload("values-100kb", "100 KB results", 64, 128, work="100 KB"),
    Workload("processes-2", "10-step workflows, 2 processes", 3000, processes=2),
    Workload("sqlite", "10-step workflows, SQLite", 1000, sqlite=True),
    Workload("snapshot", "1-step workflows, held snapshot", 20_000, steps=1, hold_snapshot=True),
]
