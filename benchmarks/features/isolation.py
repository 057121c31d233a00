"""What `isolate=True` adds to a step."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator

from django.db import connection

from django_workflows import Steps, Trigger, workflow

from . import Figure, check, milliseconds, runner

STEPS = 300


def query() -> int:
    with connection.cursor() as cursor:
        cursor.execute("SELECT 1")
    return os.getpid()


FUNCTIONS: dict[str, Callable[[], int]] = {"empty": os.getpid, "query": query}


@workflow("isolation")
def repeat(event: Trigger[tuple[str, int, bool]], step: Steps) -> list[int]:
    name, count, isolate = event.payload
    return sorted({step.do("work", FUNCTIONS[name], isolate=isolate) for _ in range(count)})


def run() -> Iterator[Figure]:
    with runner() as running:

        def each(name: str, count: int, isolate: bool) -> float:
            def steps() -> None:
                pids = repeat.start((name, count, isolate)).result(timeout=60)
                check("Processes", len(pids), 1)
                check("In the runner", pids == [running.process.pid], not isolate)

            return milliseconds(steps) / count

        each("empty", 1, False)
        yield Figure("A step in the runner", each("empty", STEPS, False), "ms")
        yield Figure("The first isolated step", each("empty", 1, True), "ms")
        yield Figure("A warm isolated step", each("empty", STEPS, True), "ms", at_most=5)
        yield Figure("A warm isolated step that queries", each("query", STEPS, True), "ms")
