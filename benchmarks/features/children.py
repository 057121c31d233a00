"""Fanning out to children and joining them, beside as many independent instances."""

from __future__ import annotations

import time
from collections.abc import Iterator

from django_workflows import Steps, Trigger, workflow
from django_workflows.models import WorkflowInstance

from . import Figure, check
from ._fanning import LARGE, SMALL, double, growth, measure


@workflow("parent")
def parent(event: Trigger[int], step: Steps) -> bool:
    numbers = range(event.payload)
    return step.invoke_many("children", double, numbers) == [2 * number for number in numbers]


def _independent(size: int) -> None:
    entries = [{"id": f"alone-{number}", "params": number} for number in range(size)]
    started = double.start_batch(entries)
    _wait_until_all_end()
    done = WorkflowInstance.objects.filter(pk__gte=min(each.pk for each in started))
    check("Complete", done.filter(status="complete").count(), size)


def _children(size: int) -> None:
    instance = parent.start(size)
    _wait_until_all_end()
    check("Outputs in order", instance.result(timeout=0), True)


def _wait_until_all_end() -> None:
    deadline = time.monotonic() + 60
    while WorkflowInstance.objects.filter(status__in=["active", "waiting"]).exists():
        check("In time", time.monotonic() < deadline, True)
        time.sleep(0.02)


def run() -> Iterator[Figure]:
    alone = measure(_independent, LARGE)
    small, large = measure(_children, SMALL), measure(_children, LARGE)
    yield Figure(f"Independent instances, {LARGE:,}", LARGE / alone.seconds, "per s")
    yield from growth("Children", small, large)
    share = 100 * alone.seconds / large.seconds
    yield Figure("Children's speed, of the independent instances'", share, "%", at_least=70)
