"""A runner's peak memory for one instance that keeps 1,000 results of 1 MB in a list."""

from __future__ import annotations

import os
import resource
import sys
from collections.abc import Iterator

from django_workflows import Steps, Trigger, workflow
from django_workflows.models import WorkflowStep

from . import Figure, check, runner

RESULTS = 1000
SIZE = 1_000_000


def page() -> str:
    # Text that compresses, so that the disk does not set the pace.
    return os.urandom(SIZE // 2000).hex() * 1000


def peak() -> int:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


@workflow("large-history")
def large_history(event: Trigger[None], step: Steps) -> tuple[int, int, int]:
    pages = [step.do("page", page) for _ in range(RESULTS)]
    first = step.do("first peak", peak)
    step.wait_for_event("wait", type="go")
    return sum(map(len, pages)), first, step.do("replay's peak", peak)


def run() -> Iterator[Figure]:
    instance = large_history.start()
    with runner("--burst") as running:
        running.wait_for(WorkflowStep.objects.count, RESULTS + 2)
        running.process.wait(30)
    instance.send_event("go")
    with runner():
        total, first, replay = instance.result(timeout=60)
    check("Size of the results", total, RESULTS * SIZE)
    yield Figure("Peak memory in the first run", first / total, "x the history", at_most=1.5)
    yield Figure("Peak memory on replay", replay / total, "x the history", at_most=1.5)
