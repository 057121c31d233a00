"""Ends of passages that bring more writes with them: hooks, and the next run."""

from __future__ import annotations

from ..db.session import Session
from ..engine.changes import Change, Continue, Finish
from ..models import WorkflowInstance
from ..models.hooks import queue_hooks
from ..registry import registry
from ..status import FINISHED, Status
from .committing import commit


def has_sequel(change: Change) -> bool:
    if isinstance(change.ending, Finish):
        return bool(registry.hooks["terminal"] or change.claim.definition.hook)
    return isinstance(change.ending, Continue)


def finish(session: Session, change: Change) -> None:
    """Commit the change and its sequel together, on the calling thread's own connection."""
    claim, ending = change.claim, change.ending
    row = WorkflowInstance.objects.filter(pk=claim.pk)
    with session.atomic():
        commit(session, [change], wait=True)
        if claim.lost:
            return
        if isinstance(ending, Continue):
            if not claim.cancel_requested:
                highest = registry.get(claim.definition.name)
                row.continue_as_new(ending.params_json, highest.version)
        elif claim.definition.hook:
            row.filter(status=Status.COMPLETE).delete()
        else:
            queue_hooks("terminal", row.filter(status__in=FINISHED))
