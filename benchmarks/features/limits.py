"""What a `Limit` costs, and what a blocked tenant costs the others."""

from __future__ import annotations

from collections.abc import Iterator
from operator import itemgetter
from typing import Any

from django.db.models import Max, Min

from django_workflows import Limit, Steps, Trigger, Workflow, workflow
from django_workflows.models import WorkflowInstance

from ..processes import Worker
from . import Figure, check, multiply, runner

KEYS = 1000
WORKFLOWS = 5000
BLOCKED = 100_000


def serve(event: Trigger[Any], step: Steps) -> int:
    if event.payload["tenant"] == "blocked":
        step.wait_for_event("hold the slot", type="never")
    return step.do("work", int)


tenant = itemgetter("tenant")
free = workflow("free", queue="free")(serve)
limited = workflow("limited", concurrency=Limit(2, tenant))(serve)
holding = workflow("holding", concurrency=Limit(2, tenant, while_waiting=True))(serve)


def run() -> Iterator[Figure]:
    # On a queue of its own, where the runner knows of no limit.
    with runner("--queue=free") as running:
        _per_second(running, free)
        without = _per_second(running, free)
    with runner() as running:
        _per_second(running, limited)
        within = _per_second(running, limited)
        alone = _per_second(running, holding)
        *_, queued = holding.start_batch([{"params": {"tenant": "blocked"}}] * 3)
        running.wait_for(WorkflowInstance.objects.filter(status="waiting").count, 2)
        multiply(queued, BLOCKED - 1, instance_id="'blocked-' || n")
        beside = _per_second(running, holding)
    check("Still blocked", WorkflowInstance.objects.filter(started_at=None).count(), BLOCKED)
    yield Figure("One-step workflows, no limit", without, "per s")
    yield Figure(f"Limit(2) over {KEYS:,} keys", within, "per s")
    yield Figure("Throughput kept with limits", 100 * within / without, "%", at_least=50)
    yield Figure(f"Kept beside {BLOCKED:,} blocked", 100 * beside / alone, "%", at_least=80)


def _per_second(running: Worker, wf: Workflow[Any, int]) -> float:
    entries = [{"params": {"tenant": number % KEYS}} for number in range(WORKFLOWS)]
    keys = [each.pk for each in wf.start_batch(entries)]
    complete = WorkflowInstance.objects.filter(pk__range=(min(keys), max(keys)), status="complete")
    running.wait_for(complete.count, WORKFLOWS)
    span = complete.aggregate(began=Min("started_at"), ended=Max("completed_at"))
    seconds: float = (span["ended"] - span["began"]).total_seconds()
    return WORKFLOWS / seconds
