"""What the `sizing-*` benchmarks share. Most stop by the clock, with work still due."""

from __future__ import annotations

import time
from bisect import bisect
from collections.abc import Callable, Iterator
from typing import Any

from django.core.management import call_command

from django_workflows import Workflow
from django_workflows.models import WorkflowInstance, WorkflowStep

from ..processes import Worker
from . import Figure, check, multiply, runner

STEPS = 10
CALL_SECONDS = 0.25
RAMP_SECONDS, STEADY_SECONDS = 3, 2

completed_steps = WorkflowStep.objects.filter(status="completed").order_by()
complete = WorkflowInstance.objects.filter(status="complete")


def start_copies(wf: Workflow[Any, Any], params: object, count: int) -> None:
    multiply(wf.start(params), count - 1, instance_id="'copy-' || n")


def check_outputs(expected: object) -> None:
    check("Errored", WorkflowInstance.objects.filter(status="errored").count(), 0)
    check("Outputs", {each.output for each in complete.only("output_json")}, {expected})


def check_work_is_left() -> None:
    is_left = WorkflowInstance.objects.filter(started_at=None).exists()
    check("The backlog outlasted the runner", is_left, True)


def step_times() -> list[float]:
    """When each step was completed, in order."""
    return sorted(at.timestamp() for at in completed_steps.values_list("updated_at", flat=True))


def rate(times: list[float], start: float, seconds: float) -> float:
    return (bisect(times, start + seconds) - bisect(times, start)) / seconds


def peak_megabytes(running: Worker, count: Callable[[], int], total: int) -> float:
    """Watch the runner's resident memory until `count()` reaches `total`."""
    samples = []

    def sample_and_count() -> int:
        samples.append(running.megabytes())
        return count()

    running.wait_for(sample_and_count, total, pause=0.05)
    return max(samples)


def against_fixed(wf: Workflow[Any, int], backlog: int, *choices: int) -> Iterator[Figure]:
    """Default settings beside each fixed `--concurrency`. The workflow must return `STEPS`."""
    default = _steady_rate(wf, backlog)
    yield Figure("Default settings", default, "steps/s")
    fixed = {n: _steady_rate(wf, backlog, f"--concurrency={n}") for n in choices}
    for threads, speed in fixed.items():
        yield Figure(f"--concurrency {threads}", speed, "steps/s")
    yield Figure("Default, of the best", 100 * default / max(fixed.values()), "%", at_least=90)


def _steady_rate(wf: Workflow[Any, int], backlog: int, *options: str) -> float:
    call_command("flush", interactive=False)
    start_copies(wf, None, backlog)
    with runner(*options) as running:
        began = running.wait_for(completed_steps.count, 1)
        time.sleep(RAMP_SECONDS + STEADY_SECONDS)
    check_outputs(STEPS)
    check_work_is_left()
    return rate(step_times(), began + RAMP_SECONDS, STEADY_SECONDS)
