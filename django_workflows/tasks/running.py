"""The one-step workflows that run tasks."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from asgiref.sync import sync_to_async
from django.tasks import TaskContext, TaskResult, TaskResultStatus
from django.tasks.base import TaskError
from django.tasks.signals import task_finished, task_started
from django.utils import timezone
from django.utils.json import normalize_json

from ..engine.steps.api import AsyncSteps, Steps
from ..engine.steps.transaction import current_tx
from ..engine.trigger import Trigger
from ..errors import UnstorableValue
from ..serialization.codec import encode
from ..serialization.exceptions import format_traceback
from .calls import WORKER, Call, amend


def run_task(event: Trigger[Call], step: Steps) -> Any:
    return step.do("run", _attempt, event)


async def run_async_task(event: Trigger[Call], step: AsyncSteps) -> Any:
    return await step.do("run", _async_attempt, event)


def _attempt(event: Trigger[Call]) -> Any:
    result = _begin(event)
    with _announcing_failure(result):
        value = _storable(result.task.call(*_arguments(result), **result.kwargs))
    _succeed(result, value)
    return value


async def _async_attempt(event: Trigger[Call]) -> Any:
    result = await sync_to_async(_begin)(event)
    with _announcing_failure(result):
        value = _storable(await result.task.acall(*_arguments(result), **result.kwargs))
    await sync_to_async(_succeed)(result, value)
    return value


def _begin(event: Trigger[Call]) -> TaskResult[..., Any]:
    call, attempt, now = event.payload, current_tx().attempt, timezone.now()
    result = call.result(call.task(), event.instance_id, event.created_at)
    if attempt > 1:
        result.refresh()
    amend(
        result,
        status=TaskResultStatus.RUNNING,
        started_at=result.started_at or now,
        last_attempted_at=now,
        worker_ids=[WORKER] * attempt,
    )
    task_started.send_robust(type(result.task.get_backend()), task_result=result)
    return result


def _arguments(result: TaskResult[..., Any]) -> list[Any]:
    context: list[Any] = [TaskContext(task_result=result)] if result.task.takes_context else []
    return [*context, *result.args]


def _storable(value: Any) -> Any:
    """Refused before anyone hears of success, and in a way that no retry repeats the work for."""
    try:
        value = normalize_json(value)
    except (TypeError, ValueError) as error:
        raise UnstorableValue(f"A task must return JSON data. {error}") from error
    encode(value, "result")
    return value


@contextmanager
def _announcing_failure(result: TaskResult[..., Any]) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        path = f"{type(error).__module__}.{type(error).__qualname__}"
        result.errors.append(
            TaskError(exception_class_path=path, traceback=format_traceback(error))
        )
        current_tx().on_terminal_error(_finish, result, TaskResultStatus.FAILED)
        raise


def _succeed(result: TaskResult[..., Any], value: Any) -> None:
    _finish(amend(result, _return_value=value), TaskResultStatus.SUCCESSFUL)


def _finish(result: TaskResult[..., Any], status: TaskResultStatus) -> None:
    amend(result, status=status, finished_at=timezone.now())
    task_finished.send_robust(type(result.task.get_backend()), task_result=result)
