"""What a runner costs while 10,000 instances sleep."""

from __future__ import annotations

import time
from collections.abc import Iterator

import psutil

from django_workflows import Steps, Trigger, workflow
from django_workflows.models import WorkflowInstance

from . import Figure, runner

SLEEPERS = 10_000
IDLE_SECONDS = 5


@workflow("overnight")
def overnight(event: Trigger[None], step: Steps) -> None:
    step.sleep("night", "8 hours")


def run() -> Iterator[Figure]:
    overnight.start_batch([{"id": number} for number in range(SLEEPERS)])
    with runner() as running:
        running.wait_for(WorkflowInstance.objects.filter(status="waiting").count, SLEEPERS)
        process = psutil.Process(running.process.pid)
        time.sleep(1)
        yield Figure("Idle CPU", process.cpu_percent(IDLE_SECONDS), "%", at_most=1)
        yield Figure("Memory", process.memory_info().rss / 1e6, "MB", at_most=150)
        yield Figure("Threads", process.num_threads(), "threads")
