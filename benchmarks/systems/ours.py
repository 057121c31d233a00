"""django_workflows, through its public interface and its real runner."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from django_workflows import AsyncSteps, Steps, Trigger, workflow
from django_workflows.models import WorkflowInstance, WorkflowStep

from ..job import Job, Outcome, aperform, arun, perform, run
from ..processes import runner_arguments


@workflow("plain")
def plain(event: Trigger[Any], step: Steps) -> Any:
    job = event.payload
    do = step.atomic if job["work"] == "atomic row" else step.do
    return run(
        job,
        lambda index: do(f"step-{index}", perform, job, index),
        lambda: step.wait_for_event("wait", type="go").payload,
    )


@workflow("async")
async def asynchronous(event: Trigger[Any], step: AsyncSteps) -> Any:
    job = event.payload
    return await arun(job, lambda index: step.do(f"step-{index}", aperform, job, index))


@dataclass
class Driver:
    use_async: bool = False
    concurrency: int | None = None
    processes: int | None = None

    def install(self) -> None:
        self.workflow = asynchronous if self.use_async else plain

    def worker_arguments(self) -> list[str]:
        options = {"concurrency": self.concurrency, "processes": self.processes}
        return runner_arguments(*(f"--{name}={n}" for name, n in options.items() if n))

    def start(self, job: Job) -> None:
        self.workflow.start(job, id=job["number"])

    def start_batch(self, jobs: Sequence[Job]) -> None:
        self.workflow.start_batch([{"id": job["number"], "params": job} for job in jobs])

    def send(self, job: Job, payload: Any) -> None:
        self.workflow.send_event(job["number"], "go", payload)

    def count_started(self) -> int:
        return WorkflowInstance.objects.count()

    def count_finished(self) -> int:
        return WorkflowInstance.objects.filter(status__in=["complete", "errored"]).count()

    def count_steps(self) -> int:
        return WorkflowStep.objects.filter(status="completed").count()

    def outcomes(self) -> list[Outcome]:
        return [each.output for each in WorkflowInstance.objects.filter(status="complete")]
