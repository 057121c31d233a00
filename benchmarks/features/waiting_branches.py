"""`step.map` over many items, all waiting at once, until the instance is suspended."""

from __future__ import annotations

import time
from collections.abc import Iterator
from functools import partial
from typing import Any

from django_workflows import AsyncSteps, Steps, Trigger, Workflow, workflow

from . import Figure, check
from ._fanning import LARGE, SMALL, growth, measure


@workflow("plain-waits")
def plain(event: Trigger[int], step: Steps) -> None:
    step.map("map", partial(_wait, step), range(event.payload), limit=event.payload)


@workflow("async-waits")
async def asynchronous(event: Trigger[int], step: AsyncSteps) -> None:
    await step.map("map", partial(_wait, step), range(event.payload), limit=event.payload)


def _wait(step: Steps | AsyncSteps, number: int) -> Any:
    return step.wait_for_event("reply", type="reply", key=number)


def _open(waiter: Workflow[int, None], size: int) -> None:
    instance, deadline = waiter.start(size), time.monotonic() + 20
    while instance.status == "active" and time.monotonic() < deadline:
        time.sleep(0.01)
        instance.refresh_from_db()
    check("Status", instance.status, "waiting")
    check("Open waits", instance.steps.filter(event_type="reply").count(), size)


def run() -> Iterator[Figure]:
    for label, waiter in [("Plain waits", plain), ("Async waits", asynchronous)]:
        small, large = (measure(partial(_open, waiter), size) for size in (SMALL, LARGE))
        yield from growth(label, small, large)
