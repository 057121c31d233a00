"""The backend. Each of its queues has two workflows: one for plain tasks, one for async ones."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import timedelta
from inspect import iscoroutinefunction
from typing import Annotated, Any
from urllib.parse import quote

from django.core.checks import CheckMessage, Warning
from django.core.exceptions import ImproperlyConfigured
from django.tasks import Task, TaskResult, task_backends
from django.tasks.backends.base import BaseTaskBackend
from django.tasks.exceptions import TaskResultDoesNotExist
from django.tasks.signals import task_enqueued
from django.utils.json import normalize_json
from django.utils.module_loading import import_string
from pydantic import BeforeValidator

from ..definitions.decorator import define
from ..definitions.workflow import Workflow
from ..errors import InvalidInput
from ..models import WorkflowInstance
from ..models.tables import caller_session
from ..registry import DEFAULT_QUEUE
from ..values.instants import as_aware
from ..values.names import clean_instance_id
from .calls import Call, P, R, stored_result
from .running import run_async_task, run_task

_OPTIONS = {"RETRIES": "retries", "RETENTION": "retention"}


def _only_enqueued(params: Any) -> Any:
    # JSON from the HTTP API or the admin could otherwise name any function at all.
    if not isinstance(params, Call):
        raise ValueError("a task is started by its enqueue() method")
    return params


class WorkflowBackend(BaseTaskBackend):
    supports_defer = True
    supports_async_task = True
    supports_get_result = True
    supports_priority = True

    def __init__(self, alias: str, params: dict[str, Any]) -> None:
        super().__init__(alias, params)
        if unknown := self.options.keys() - _OPTIONS:
            raise ImproperlyConfigured(
                f"TASKS[{alias!r}] has the unknown option {min(unknown)!r}. The options are "
                f"{' and '.join(_OPTIONS)}."
            )
        self._prefix = f"tasks:{quote(alias, safe='')}:"
        try:
            self._workflows = {
                (queue, is_async): self._define(queue, is_async)
                for queue in self.queues or [DEFAULT_QUEUE]
                for is_async in (False, True)
            }
        except InvalidInput as error:
            raise ImproperlyConfigured(f"TASKS[{alias!r}] is invalid: {error}") from error

    def _define(self, queue: str, is_async: bool) -> Workflow[Call, Any]:
        return define(
            f"{self._prefix}{quote(queue, safe='')}{':async' if is_async else ''}",
            run_async_task if is_async else run_task,
            origin=f"TASKS[{self.alias!r}]",
            params=lambda: Annotated[Call, BeforeValidator(_only_enqueued)],
            queue=queue,
            **{_OPTIONS[name]: value for name, value in self.options.items()},
        )

    def enqueue(
        self, task: Task[P, R], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> TaskResult[P, R]:
        """Joins the caller's transaction."""
        self.validate_task(task)
        call = Call(
            path=task.module_path,
            args=normalize_json(args),
            kwargs=normalize_json(kwargs),
            backend=self.alias,
            queue_name=task.queue_name,
            priority=int(task.priority),
            run_after=task.run_after,
            takes_context=task.takes_context,
        )
        delay = None
        if task.run_after is not None:
            delay = max(as_aware(task.run_after) - caller_session().now(), timedelta(0))
        queue = task.queue_name if self.queues else DEFAULT_QUEUE
        workflow = self._workflows[queue, iscoroutinefunction(task.func)]
        instance = workflow.start(call, delay=delay, priority=call.priority)
        result = call.result(task, instance.instance_id, instance.created_at)
        task_enqueued.send(type(self), task_result=result)
        return result

    def get_result(self, result_id: str) -> TaskResult[..., Any]:
        try:
            instance = WorkflowInstance.objects.get(
                instance_id=clean_instance_id(result_id), workflow_name__startswith=self._prefix
            )
        except (InvalidInput, WorkflowInstance.DoesNotExist):
            raise TaskResultDoesNotExist(result_id) from None
        return stored_result(instance)

    def check(self, **kwargs: Any) -> list[CheckMessage]:
        if self.queues:
            return []
        return [
            Warning(
                f"TASKS[{self.alias!r}] has empty QUEUES, so all its tasks run in the queue "
                f"{DEFAULT_QUEUE!r}, whatever their queue_name.",
                hint="List the queues, so that `run_workflows --queue` can tell them apart.",
                id="django_workflows.W201",
            )
        ]


def register_backends() -> None:
    for alias, params in task_backends.settings.items():
        if issubclass(import_string(params["BACKEND"]), WorkflowBackend):
            task_backends[alias]
