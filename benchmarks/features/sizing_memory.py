"""A runner's memory when each step holds 100 MB while it waits.

A runner may use the memory that it finds, so run this in a container capped at 2 GB: one that
passes the cap is killed, and the trial fails. With no cap, it takes 5 GB at most.
"""

from __future__ import annotations

import time
from collections.abc import Iterator

from django_workflows import Steps, Trigger, workflow

from . import Figure, runner
from ._sizing import check_outputs, complete, peak_megabytes, start_copies

WORKFLOWS = 48
STEPS = 2
BYTES = 100_000_000
HOLD_SECONDS = 2


def hold() -> int:
    # Not zeros, for which the system sets no memory aside.
    held = b"x" * BYTES
    time.sleep(HOLD_SECONDS)
    return len(held)


@workflow("holding")
def holding(event: Trigger[None], step: Steps) -> int:
    return sum(step.do("hold", hold) for _ in range(STEPS))


def run() -> Iterator[Figure]:
    start_copies(holding, None, WORKFLOWS)
    with runner() as running:
        peak = peak_megabytes(running, complete.count, WORKFLOWS)
    check_outputs(STEPS * BYTES)
    yield Figure("Most memory, with steps that hold 100 MB", peak, "MB")
