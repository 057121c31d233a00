"""The rules of workflows, checked by reading each body. When in doubt, the check says nothing."""

from __future__ import annotations

from typing import Any

from django.core.checks import CheckMessage, Warning, register

from ...registry import registry
from ..configuration import TAG
from .analysis import read_workflow
from .sources import Sources


@register(TAG)
def check_rules(**kwargs: Any) -> list[CheckMessage]:
    sources = Sources()
    messages: dict[object, CheckMessage] = {}
    for definition in registry.all():
        for breach in read_workflow(definition.function, sources):
            # Versions and workflows may share code, which needs only one warning.
            messages.setdefault(
                breach,
                Warning(
                    f"{breach.path}:{breach.line}: The workflow {definition.name!r} "
                    f"{breach.rule.deed}: {breach.code}",
                    hint=breach.rule.remedy,
                    id=f"django_workflows.{breach.rule.id}",
                ),
            )
    return list(messages.values())
