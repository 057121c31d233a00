"""Queueing `@on_terminal` and `@on_restarted` calls, each as an instance of a small workflow."""

from __future__ import annotations

import json
from collections.abc import Collection
from typing import Any

from django.db.models import QuerySet

from ..registry import Draft, HookKind, registry
from .starting import insert_instances
from .tables import caller_session


def queue_hooks(kind: HookKind, instances: QuerySet[Any]) -> None:
    """Call this in the transaction that made the transition."""
    hooks: Collection[str] = registry.hooks[kind]
    if not hooks:
        return
    own = [name for each in registry.hooks.values() for name in each]
    drafts = [_draft(each) for each in instances.exclude(workflow_name__in=own)]
    for definition in registry.hooks[kind].values() if drafts else ():
        insert_instances(caller_session(), definition, drafts)


def _draft(instance: Any) -> Draft:
    facts = {
        "workflow_name": instance.workflow_name,
        "instance_id": instance.instance_id,
        "run_generation": instance.run_generation,
        "status": instance.status,
        "error": instance.error,
    }
    # Spliced, because an output at the size limit must still fit.
    params = f'{json.dumps(facts)[:-1]}, "output": {instance.output_json or "null"}}}'
    return Draft(
        f"{instance.pk}-{instance.token}", params, priority=0, context_json=instance.context_json
    )
