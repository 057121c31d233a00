"""`step.map` over many items, each with one step."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from django_workflows import AsyncSteps, Steps, Trigger, Workflow, workflow

from . import Figure, check
from ._fanning import LARGE, SMALL, growth, measure


@workflow("plain-map")
def plain(event: Trigger[int], step: Steps) -> bool:
    numbers = range(event.payload)
    return step.map("map", lambda n: step.do("copy", int, n), numbers) == list(numbers)


@workflow("async-map")
async def asynchronous(event: Trigger[int], step: AsyncSteps) -> bool:
    async def copy(number: int) -> int:
        return number

    numbers = range(event.payload)
    return await step.map("map", lambda n: step.do("copy", copy, n), numbers) == list(numbers)


def _map(mapper: Workflow[int, bool], size: int) -> None:
    check("Results in order", mapper.start(size).result(timeout=60), True)


def run() -> Iterator[Figure]:
    for label, mapper in [("Plain branches", plain), ("Async branches", asynchronous)]:
        small, large = (measure(partial(_map, mapper), size) for size in (SMALL, LARGE))
        yield from growth(label, small, large)
