"""The best settings found for each system and workload, and the search that finds them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .systems import Settings
from .workloads import Workload

# By workload; "*" serves those not named. The keys are the fields of each system's `Driver`.
BEST: dict[str, dict[str, Settings]] = {
    "tuned": {
        "*": {"concurrency": 64},
        "service": {"concurrency": 90},
        "io": {"concurrency": 256},
        # Threads that query all the time only contend for the interpreter.
        "orm-do": {"concurrency": 8},
        "orm-atomic": {"concurrency": 4},
        "sqlite": {"concurrency": 32},
    },
    "dbos": {
        "*": {"threads": 3},
        "backlog-async": {"threads": 2},
        "orm-atomic": {"threads": 3, "transactional": True},
        # Each waiting workflow holds a thread.
        "wake": {"threads": 64, "poll": 1},
        "wake-stock": {"threads": 64, "poll": 1},
        "delay": {"threads": 16, "connections": 32},
        "service": {"threads": 92, "connections": 3},
        "service-async": {"threads": 4, "claim": 256},
        "io": {"threads": 64, "connections": 8},
        "arrivals": {"threads": 3, "poll": 0.001},
    },
    "absurd": {
        "*": {"connections": 4, "batch": 16},
        "backlog-async": {"connections": 12, "concurrency": 8},
        "backlog-1": {"connections": 4, "batch": 64},
        "chain": {},
        "orm-do": {"connections": 4, "batch": 4},
        "orm-atomic": {"connections": 4, "batch": 4, "transactional": True},
        "wake": {"poll": 0.0005},
        "wake-stock": {"poll": 0.25},
        "delay": {"connections": 32, "batch": 4, "use_async": True},
        "delay-chain": {},
        "service": {"connections": 1, "concurrency": 96},
        "service-async": {"connections": 16, "concurrency": 32},
        "io": {"connections": 16, "concurrency": 32, "use_async": True},
        "io-async": {"connections": 16, "concurrency": 32},
        "arrivals": {"poll": 0.001},
        "values-100kb": {"connections": 2, "batch": 2},
    },
}

CHOICES: dict[str, dict[str, list[Any]]] = {
    "tuned": {"concurrency": [4, 8, 16, 32, 64, 128, 256]},
    "dbos": {
        "threads": [2, 3, 4, 16, 64, 256],
        "connections": [8, 32],
        "claim": [None, 64],
        "poll": [0.001, 0.05],
        "use_async": [False, True],
    },
    "absurd": {
        "connections": [1, 2, 4, 8, 16, 32],
        "concurrency": [1, 8, 32],
        "batch": [None, 4, 16, 64],
        "poll": [0.0005, 0.002, 0.05],
        "use_async": [False, True],
    },
}


def recorded(column: str, workload: Workload) -> Settings:
    table = BEST.get(column, {"*": {}})
    return table.get(workload.name, table["*"]) | workload.fixed()


def search(column: str, workload: Workload, speed: Callable[[Settings], float]) -> Settings:
    """From the recorded settings, vary one at a time and keep each gain."""
    best = recorded(column, workload)
    knobs = [knob for knob in CHOICES.get(column, {}) if _may_vary(knob, workload)]
    record = speed(best) if knobs else 0
    for knob in knobs:
        for value in CHOICES[column][knob]:
            candidate = best | {knob: value}
            if candidate != best and (found := speed(candidate)) > record:
                best, record = candidate, found
    return best


def _may_vary(knob: str, workload: Workload) -> bool:
    if workload.method in ("starts", "batch") or workload.name == "wake-stock":
        return False
    if workload.method == "wake":
        return knob == "poll"
    if workload.name == "service":
        # Each thread keeps a Django connection, so the recorded ones already fill a stock server.
        return knob in ("claim", "batch", "poll")
    if knob == "use_async":
        return not workload.use_async and not workload.writes_rows
    if knob == "concurrency":
        # Absurd's threads would share the connection that holds the transaction.
        return workload.work != "atomic row"
    return True
