"""Checks of declared workflows and their actions."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

from asgiref.sync import iscoroutinefunction
from django.core.checks import CheckMessage, Error, register

from ..definitions.actions import actions
from ..definitions.declared import Declaration
from ..definitions.declared_steps import Action
from ..definitions.decorator import origin_of
from ..engine.isolation.functions import path_of
from ..errors import WorkflowUsageError
from ..registry import registry
from .configuration import TAG


@register(TAG)
def check_declared_steps(**kwargs: Any) -> list[CheckMessage]:
    return [
        Error(
            f"The step {step_id!r} of the workflow {definition.name!r} cannot run. {problem}",
            hint=f"The workflow is declared at {definition.origin}.",
            id=f"django_workflows.{id}",
        )
        for definition in registry.all()
        if isinstance(definition.function, Declaration)
        for id, step_id, problem in _problems(definition.function)
    ]


@register(TAG)
def check_action_names(**kwargs: Any) -> list[CheckMessage]:
    return [
        Error(
            f"The action {name!r} is defined twice: at {origin_of(first)} and at "
            f"{origin_of(second)}.",
            hint="Give one of them another name.",
            id="django_workflows.E104",
        )
        for name, first, second in actions.clashes
    ]


def _problems(declaration: Declaration) -> Iterator[tuple[str, str, object]]:
    for step_id in declaration.repeated_ids:
        yield "E102", step_id, "Another step has the same id. Give each its own."
    for step in declaration.steps:
        if isinstance(step, Action):
            yield from _action_problems(step)


def _action_problems(step: Action) -> Iterator[tuple[str, str, object]]:
    for action in step.functions:
        try:
            function = actions.get(action)
        except WorkflowUsageError as error:
            yield "E101", step.id, error
            continue
        if step.atomic and iscoroutinefunction(function):
            problem = f"{actions.name_of(action)!r} is async, so it cannot run in a transaction."
            yield "E103", step.id, f"{problem} Make it a plain function, or pass atomic=False."
        if step.isolate and action is step.action:
            try:
                path_of(partial(function).func)
            except WorkflowUsageError as error:
                yield "E105", step.id, error
