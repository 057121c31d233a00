"""A runner's memory on a backlog of async instances with large params."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Iterator

from django_workflows import AsyncSteps, Trigger, workflow

from . import Figure, runner
from ._sizing import CALL_SECONDS, check_outputs, complete, peak_megabytes, start_copies

WORKFLOWS = 2000
BYTES = 1_000_000


@workflow("laden")
async def laden(event: Trigger[str], step: AsyncSteps) -> int:
    await step.do("call", asyncio.sleep, CALL_SECONDS)
    return len(event.payload)


def run() -> Iterator[Figure]:
    # The database compresses this text, which keeps the benchmark short. The runner cannot.
    start_copies(laden, "x" * BYTES, WORKFLOWS)
    began = time.perf_counter()
    with runner() as running:
        peak = peak_megabytes(running, complete.count, WORKFLOWS)
        seconds = time.perf_counter() - began
    check_outputs(BYTES)
    yield Figure(f"Most memory, {WORKFLOWS:,} instances with 1 MB params", peak, "MB", at_most=500)
    yield Figure("Time to finish them, start-up included", seconds, "s")
