"""Waiting for an instance to end."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Iterator
from math import inf
from typing import Any, Protocol

from asgiref.sync import sync_to_async
from django.db.models import QuerySet

from ..db import clock
from ..errors import InvalidDuration, WorkflowFailed, WorkflowUsageError
from ..status import UNFINISHED, Status
from .tables import caller_session


class _Instance(Protocol):
    """What is needed of `WorkflowInstance`, whose module imports this one."""

    pk: Any
    status: Any

    @property
    def is_finished(self) -> bool: ...
    @property
    def output(self) -> Any: ...
    @property
    def error(self) -> dict[str, str] | None: ...
    @property
    def _row(self) -> QuerySet[Any]: ...
    def reload(self) -> None: ...


def wait_for(instance: _Instance, timeout: float | None) -> Any:
    for pause in _pauses(instance, timeout):
        time.sleep(pause)
        if _has_ended(instance, timeout):
            break
    return _output(instance)


async def await_for(instance: _Instance, timeout: float | None) -> Any:
    for pause in _pauses(instance, timeout):
        await asyncio.sleep(pause)
        if await sync_to_async(_has_ended)(instance, timeout):
            break
    return _output(instance)


def _pauses(instance: _Instance, timeout: float | None) -> Iterator[float]:
    if timeout is not None and not isinstance(timeout, int | float):
        raise InvalidDuration(f"The timeout of result() is a number of seconds, not {timeout!r}.")
    started = time.monotonic()
    yield 0
    while (waited := time.monotonic() - started) < (limit := inf if timeout is None else timeout):
        # A tenth of the time so far: quick for quick workflows, and cheap for slow ones.
        yield min(max(waited / 10, 0.001), 0.5, limit - waited)
    raise TimeoutError(f"{instance} has not ended after {timeout} s.")


def _has_ended(instance: _Instance, timeout: float | None) -> bool:
    if clock.simulation is not None:
        clock.simulation.run_until(instance.pk, timeout)
    if not instance._row.filter(status__in=UNFINISHED).exists():
        instance.reload()
        return instance.is_finished
    if clock.simulation is not None:
        instance.reload()
        raise TimeoutError(f"{instance} is still {instance.status}, and the harness is idle.")
    if caller_session().connection.in_atomic_block:
        raise WorkflowUsageError(
            f"result() was called inside a transaction, where {instance} might never be seen to "
            "end. Call it after the commit; in a test, use django_workflows.testing.Harness."
        )
    return False


def _output(instance: _Instance) -> Any:
    if instance.status != Status.COMPLETE:
        raise WorkflowFailed.of(str(instance), instance.status, instance.error)
    return instance.output
