"""Resuming a long history on a runner that has never seen it."""

from __future__ import annotations

import time
from collections.abc import Iterator

from django_workflows import Steps, Trigger, workflow
from django_workflows.models import WorkflowInstance

from . import Figure, check, runner

STEPS = 10_000


@workflow("long-history")
def long_history(event: Trigger[int], step: Steps) -> tuple[int, float, float]:
    entered = time.time()  # workflows: ignore
    total = sum(step.do("count", int, number) for number in range(event.payload))
    replayed = time.time()  # workflows: ignore
    step.wait_for_event("wait", type="go")
    return total, entered, replayed


def run() -> Iterator[Figure]:
    instance = long_history.start(STEPS)
    with runner("--burst") as running:
        running.wait_for(WorkflowInstance.objects.filter(status="waiting").count, 1)
    with runner():
        warm_up = long_history.start(1)
        warm_up.send_event("go")
        warm_up.result(timeout=30)
        sent = time.time()
        instance.send_event("go")
        total, entered, replayed = instance.result(timeout=30)
    check("Sum of the results", total, sum(range(STEPS)))
    check("Replayed after the event", entered > sent, True)
    yield Figure(f"Replay {STEPS:,} steps", 1000 * (replayed - entered), "ms", at_most=100)
    yield Figure("The same, with waking and loading", 1000 * (replayed - sent), "ms")
