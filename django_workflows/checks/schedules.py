"""Checks of the schedules."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from django.conf import settings
from django.core.checks import CheckMessage, Error, register

from ..errors import InvalidInput, WorkflowError, WorkflowNotFound
from ..registry import Schedule, registry
from ..values.cron import clean_expression, find_zone
from .configuration import TAG


@register(TAG)
def check_schedules(**kwargs: Any) -> list[CheckMessage]:
    messages: list[CheckMessage] = [
        Error(
            f"The schedule {schedule.name!r} cannot run. {problem}",
            hint=f"It is defined at {schedule.origin}.",
            id=f"django_workflows.{id}",
        )
        for schedule in registry.schedules.values()
        for id, problem in _problems(schedule)
    ]
    return messages + [
        Error(
            f"The schedule {first.name!r} is defined twice: at {first.origin} and at "
            f"{second.origin}.",
            hint="Give one of them another name.",
            id="django_workflows.E116",
        )
        for first, second in registry.schedule_clashes
    ]


def _problems(schedule: Schedule) -> Iterator[tuple[str, object]]:
    try:
        clean_expression(schedule.expression)
    except InvalidInput as error:
        yield "E111", error
    try:
        find_zone(schedule.timezone or settings.TIME_ZONE)
    except InvalidInput as error:
        yield "E112", error
    try:
        schedule.definition.encode_params(schedule.params)
    except WorkflowNotFound as error:
        yield "E113", error
    except WorkflowError as error:
        yield "E114", error
    if schedule.overlap not in ("allow", "skip"):
        yield "E115", f"Its overlap must be 'allow' or 'skip', not {schedule.overlap!r}."
