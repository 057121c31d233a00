"""Ends of passages that bring more writes with them: hooks, and the next generation."""

from __future__ import annotations

from ..db.session import Session
from ..engine.records import Change
from ..models import WorkflowInstance
from ..models.hooks import announce
from ..models.status import FINISHED
from ..registry import registry
from .committing import commit


def has_sequel(change: Change) -> bool:
    update = change.update or {}
    if "next_params_json" in update:
        return True
    return update.get("status") in FINISHED and bool(
        registry.hooks["terminal"] or change.claim.definition.hook
    )


def finish(session: Session, change: Change) -> None:
    """Commit the change and its sequel together, on the calling thread's own connection."""
    claim, update = change.claim, change.update or {}
    row = WorkflowInstance.objects.filter(pk=claim.pk)
    with session.atomic():
        commit(session, [change], wait=True)
        if claim.lost:
            return
        if "next_params_json" in update:
            if not claim.cancel_requested:
                highest = registry.get(claim.definition.name)
                row.continue_as_new(update["next_params_json"], highest.version)
        elif claim.definition.hook:
            row.filter(status="complete").delete()
        else:
            announce("terminal", row.filter(status__in=FINISHED))
