"""The workflow that every system runs. Each supplies only its way to call a step or to wait."""

from __future__ import annotations

import asyncio
import random
import time
from collections.abc import Awaitable, Callable
from functools import cache
from typing import Any, Literal, TypedDict

from django.apps import apps

Work = Literal["nothing", "row", "atomic row", "io", "service", "1 KB", "100 KB", "event"]
SIZES = {"1 KB": 1_000, "100 KB": 100_000}
IO_SECONDS = 0.05
SERVICE_SECONDS = 0.25


class Job(TypedDict):
    number: int
    steps: int
    work: Work


class Outcome(TypedDict):
    number: int
    began: float
    ended: float
    correct: bool


@cache
def _text(size: int) -> str:
    # Random, or the database would compress it to nothing.
    return random.Random(0).randbytes(size // 2).hex()


def rows() -> Any:
    # Looked up late: this module is imported before Django is set up.
    return apps.get_app_config("project").get_model("Row")._default_manager


def expected(job: Job, index: int) -> int | str:
    return _text(SIZES[job["work"]]) if job["work"] in SIZES else job["number"] + index


def result(job: Job, index: int) -> Any:
    # The clock is read in a step, so that a replay cannot move the start.
    return expected(job, index) if index else time.time()


def perform(job: Job, index: int) -> Any:
    if job["work"] in ("row", "atomic row"):
        rows().create(number=job["number"], step=index)
    elif job["work"] == "io":
        time.sleep(IO_SECONDS)
    elif job["work"] == "service":
        row = rows().get(pk=job["number"])
        time.sleep(SERVICE_SECONDS)
        row.step += 1
        row.save()
    return result(job, index)


async def aperform(job: Job, index: int) -> Any:
    if job["work"] == "io":
        await asyncio.sleep(IO_SECONDS)
    elif job["work"] == "service":
        row = await rows().aget(pk=job["number"])
        await asyncio.sleep(SERVICE_SECONDS)
        row.step += 1
        await row.asave()
    return result(job, index)


def run(job: Job, step: Callable[[int], Any], wait: Callable[[], Any]) -> Outcome:
    results = [step(index) for index in range(job["steps"])]
    if job["work"] == "event":
        results.append(wait())
    return _outcome(job, results)


async def arun(job: Job, step: Callable[[int], Awaitable[Any]]) -> Outcome:
    return _outcome(job, [await step(index) for index in range(job["steps"])])


def _outcome(job: Job, results: list[Any]) -> Outcome:
    ended = time.time()
    return {
        "number": job["number"],
        "began": results[0] - (IO_SECONDS if job["work"] == "io" else 0),
        "ended": ended,
        "correct": all(value == expected(job, i) for i, value in enumerate(results) if i),
    }
