"""Checks of the registered workflows."""

from __future__ import annotations

from typing import Any

from django.core.checks import CheckMessage, Error, register

from ..errors import WorkflowUsageError
from ..registry import registry
from .configuration import TAG


@register(TAG)
def check_names(**kwargs: Any) -> list[CheckMessage]:
    return [
        Error(
            f"Version {first.version} of the workflow {first.name!r} is defined twice: at "
            f"{first.origin} and at {second.origin}.",
            hint="Give one of them another name, or a higher version.",
            id="django_workflows.E006",
        )
        for first, second in registry.clashes
    ]


@register(TAG)
def check_annotations(**kwargs: Any) -> list[CheckMessage]:
    messages: list[CheckMessage] = []
    for definition in registry.all():
        for schema in (definition.params, definition.output, *definition.signals.values()):
            try:
                schema.prepare()
            except WorkflowUsageError as error:
                hint = f"The workflow {definition.name!r} is defined at {definition.origin}."
                messages.append(Error(str(error), hint, id="django_workflows.E007"))
    return messages
