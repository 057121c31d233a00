"""An enqueued task, as it is stored, and the `TaskResult` that shows it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, ParamSpec, TypeVar

from django.tasks import Task, TaskResult, TaskResultStatus
from django.tasks.base import TaskError
from django.utils.module_loading import import_string

from ..models import WorkflowInstance
from ..monitoring.snapshot import Snapshot
from ..status import OPEN_STEP, Status, StepStatus

P = ParamSpec("P")
R = TypeVar("R")

WORKER = "run_workflows"
_ENDED_FROM_OUTSIDE = "django_workflows.errors.WorkflowFailed"


@dataclass(frozen=True)
class Call:
    path: str
    args: Any
    kwargs: Any
    backend: str
    queue_name: str
    priority: int
    run_after: datetime | None
    takes_context: bool

    def task(self) -> Task[..., Any]:
        found = import_string(self.path)
        names = ("backend", "queue_name", "priority", "run_after", "takes_context")
        options = {name: getattr(self, name) for name in names}
        # After `later = task(function)`, the path leads to the bare function.
        if isinstance(found, Task):
            return replace(found, **options)
        return Task(func=found, **options)

    def result(self, task: Task[P, R], id: str, enqueued_at: datetime) -> TaskResult[P, R]:
        """As it is before any attempt."""
        return TaskResult(
            task=task,
            id=id,
            status=TaskResultStatus.READY,
            enqueued_at=enqueued_at,
            started_at=None,
            finished_at=None,
            last_attempted_at=None,
            args=self.args,
            kwargs=self.kwargs,
            backend=self.backend,
            errors=[],
            worker_ids=[],
        )


def amend(result: TaskResult[..., Any], **values: Any) -> TaskResult[..., Any]:
    """A result is frozen, and this is how Django's own backends change one."""
    for name, value in values.items():
        object.__setattr__(result, name, value)
    return result


def stored_result(instance: WorkflowInstance) -> TaskResult[..., Any]:
    call: Call = instance.params
    result = call.result(call.task(), instance.instance_id, instance.created_at)
    step = instance.steps.first()
    failures = step.failures if step else []
    errors = [_error(each["class"], each["traceback"]) for each in failures]
    attempts = step.attempts if step else 0
    if instance.status == Status.COMPLETE:
        amend(result, status=TaskResultStatus.SUCCESSFUL, _return_value=instance.output)
    elif instance.is_finished:
        amend(result, status=TaskResultStatus.FAILED)
        if step is None or step.status != StepStatus.ERRORED:
            cause = ": ".join(instance.error.values()) if instance.error else "It was terminated."
            errors.append(_error(_ENDED_FROM_OUTSIDE, instance.traceback or cause))
    elif Snapshot([instance]).runner(instance):
        amend(result, status=TaskResultStatus.RUNNING)
        attempts += step is None or step.status in OPEN_STEP
    began = instance.started_at if attempts else None
    latest = began
    if step and attempts > 1:
        # Rows that version 0.1 wrote have no `started_at`.
        has_failed = step.status == StepStatus.ERRORED
        latest = step.started_at or (failures[-1]["started_at"] if has_failed else step.updated_at)
    return amend(
        result,
        started_at=began,
        last_attempted_at=latest,
        finished_at=instance.completed_at,
        errors=errors,
        worker_ids=[WORKER] * attempts,
    )


def _error(path: str, traceback: str) -> TaskError:
    return TaskError(exception_class_path=path, traceback=traceback)
