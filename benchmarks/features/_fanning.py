"""Timing one run at two sizes, each on a runner of its own so that its memory can be read."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from operator import sub
from typing import NamedTuple

import psutil

from django_workflows import Steps, Trigger, workflow

from . import Figure, runner

SMALL, LARGE = 1000, 10_000


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float


@workflow("double")
def double(event: Trigger[int], step: Steps) -> int:
    return step.do("double", lambda: 2 * event.payload)


@contextmanager
def _warm_runner() -> Iterator[psutil.Process]:
    with runner() as running:
        for instance in double.start_batch([{"params": n} for n in range(200)]):
            instance.result(timeout=30)
        yield psutil.Process(running.process.pid)


def measure(work: Callable[[int], object], size: int) -> Cost:
    """Python keeps most memory that it frees, so the growth at the end is close to the peak."""
    with _warm_runner() as process:
        before = _so_far(process)
        work(size)
        return Cost(*map(sub, _so_far(process), before))


def _so_far(process: psutil.Process) -> Cost:
    return Cost(time.perf_counter(), sum(process.cpu_times()[:2]), process.memory_info().rss / 1e6)


def growth(label: str, small: Cost, large: Cost) -> Iterator[Figure]:
    sizes = f"{LARGE:,} over {SMALL:,}"
    yield Figure(f"{label}, {LARGE:,}", LARGE / large.seconds, "per s")
    yield Figure(f"{label}, time of {sizes}", large.seconds / small.seconds, "x", at_most=15)
    cpu = large.cpu_seconds / small.cpu_seconds
    yield Figure(f"{label}, runner's CPU for {sizes}", cpu, "x", at_most=15)
    yield Figure(f"{label}, memory added by {SMALL:,}", small.megabytes, "MB")
    yield Figure(f"{label}, memory added by {LARGE:,}", large.megabytes, "MB")
