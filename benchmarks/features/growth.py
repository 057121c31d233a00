"""Throughput of one runner that started on empty tables, before and after they grow."""

from __future__ import annotations

from collections.abc import Iterator

from django_workflows.models import WorkflowInstance

from ..processes import Worker
from ..systems.ours import plain
from . import Figure, check, multiply, runner

ROWS = 1_000_000
WORKFLOWS = 1500
STEPS = 10


def run() -> Iterator[Figure]:
    waiting = plain.start({"number": 0, "steps": 1, "work": "event"})
    finished = plain.start({"number": 0, "steps": 1, "work": "nothing"})
    with runner() as running:
        running.wait_for(WorkflowInstance.objects.exclude(status="active").count, 2)
        before = _steps_per_second(running)
        multiply(waiting, ROWS // 2, instance_id="'waiting-' || n")
        multiply(finished, ROWS // 2, instance_id="'finished-' || n")
        multiply(finished.steps.get(), ROWS, number="n + 1", key="'do:copy-' || n")
        after = _steps_per_second(running)
    check("Instances", WorkflowInstance.objects.count(), ROWS + 2 * WORKFLOWS + 2)
    yield Figure("On empty tables", before, "steps/s")
    yield Figure(f"With {ROWS:,} instances and as many steps", after, "steps/s")
    yield Figure("Throughput kept", 100 * after / before, "%", at_least=90)


def _steps_per_second(running: Worker) -> float:
    job = {"number": 0, "steps": STEPS, "work": "nothing"}
    keys = [each.pk for each in plain.start_batch([{"params": job}] * WORKFLOWS)]
    complete = WorkflowInstance.objects.filter(pk__range=(min(keys), max(keys)), status="complete")
    ended = running.wait_for(complete.count, WORKFLOWS)
    outcomes = [each.output for each in complete]
    check("Workflows with the right output", sum(each["correct"] for each in outcomes), WORKFLOWS)
    began: float = min(each["began"] for each in outcomes)
    return WORKFLOWS * STEPS / (ended - began)
