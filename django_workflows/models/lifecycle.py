"""What a `Workflow` does to the tables."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import cache
from typing import Any, Literal

from django.db.models import NOT_PROVIDED

from ..errors import InvalidInput
from ..registry import Definition, Draft
from ..status import Status
from ..values.instants import to_datetime
from .instance import WorkflowInstance
from .sending import send_event
from .starting import insert_instances, status_of
from .tables import caller_session

__all__ = ["create", "find", "restart_or_create", "send_event"]


def create(definition: Definition, drafts: Sequence[Draft]) -> list[WorkflowInstance]:
    """Store the drafts whose ids are free, and give them in order."""
    session = caller_session()
    inserted = insert_instances(session, definition, drafts)
    created = []
    for draft in drafts:
        if row := inserted.pop(draft.instance_id, None):
            now = to_datetime(row.created_at)
            values = _blank() | {
                "id": row.pk,
                "workflow_name": definition.name,
                "version": definition.version,
                "instance_id": draft.instance_id,
                "status": status_of(draft),
                "priority": draft.priority,
                "params_json": draft.params_json,
                "created_at": now,
                "updated_at": now,
                "due_at": to_datetime(row.created_at + draft.delay) if draft.delay else now,
            }
            if draft.partition is not None:
                values |= draft.partition._asdict()
            created.append(WorkflowInstance.from_db(session.alias, values, list(values.values())))
    return created


@cache
def _blank() -> dict[str, Any]:
    return {
        field.attname: None if field.db_default is NOT_PROVIDED else field.db_default
        for field in WorkflowInstance._meta.concrete_fields
    }


def find(name: str, instance_id: str) -> WorkflowInstance | None:
    found = WorkflowInstance.objects.filter(workflow_name=name, instance_id=instance_id)
    return next(iter(found), None)


def restart_or_create(
    definition: Definition,
    instance_id: str,
    params: Any,
    statuses: str | Collection[str],
    generation: int | None,
) -> tuple[Literal["created", "restarted", "unchanged"], WorkflowInstance, str | None]:
    # A restart uses the stored params, so those that are left out matter only to a new instance.
    draft = None if params is None else definition.draft(params, instance_id)
    wanted = {
        clean_status(each) for each in ([statuses] if isinstance(statuses, str) else statuses)
    }
    row = WorkflowInstance.objects.filter(
        workflow_name=definition.name, instance_id=instance_id
    ).select_for_update(no_key=True)
    with caller_session().atomic():
        while (instance := row.first()) is None:
            if created := create(definition, [draft or definition.draft(None, instance_id)]):
                return "created", created[0], None
        status = instance.status
        if status not in wanted or generation not in (None, instance.run_generation):
            return "unchanged", instance, status
        instance.restart()
        return "restarted", instance, status


def clean_status(text: object) -> str:
    status = str(text).strip().lower()
    if status not in Status.values:
        raise InvalidInput(f"{text!r} is not a status. Choose from: {', '.join(Status.values)}.")
    return status
