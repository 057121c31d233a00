"""Deleting instances that ended long enough ago."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from time import monotonic

from django.db.models import Exists, OuterRef, Q

from ..conf import settings
from ..db.session import Session
from ..models import ChildLink, WorkflowInstance, WorkflowStep
from ..models.status import BEYOND_RECALL, FINISHED
from ..models.steering import InstanceQuerySet
from ..registry import registry

_BATCH_SECONDS = 0.05
_FIRST_BATCH = 50
_LARGEST_BATCH = 1000
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def ended_before(session: Session, age: timedelta) -> InstanceQuerySet:
    """The instances that ended more than `age` ago, and that nothing needs any more."""
    now = session.now()
    is_open = WorkflowStep.objects.filter(
        instance=OuterRef("parent"),
        number=OuterRef("step_number"),
        status__in=["waiting", "errored"],
    )
    awaiting = ChildLink.objects.filter(Exists(is_open), child=OuterRef("pk"))
    return WorkflowInstance.objects.filter(
        ~Exists(awaiting.exclude(parent__status__in=BEYOND_RECALL)),
        completed_at__lt=now - min(age, now - _EPOCH),
        status__in=FINISHED,
        runner_id=None,
    )


def prune(session: Session, doomed: InstanceQuerySet) -> Iterator[int]:
    """Delete them, oldest first, and yield the count after each short transaction."""
    size, rest = _FIRST_BATCH, doomed
    while batch := list(rest.order_by("completed_at").values_list("pk", "completed_at")[:size]):
        began = monotonic()
        with session.atomic():
            # FOR UPDATE, to skip an instance whose event a sender has yet to commit.
            rows = WorkflowInstance.objects.filter(pk__in=[pk for pk, _ in batch])
            locked = list(rows.select_for_update(skip_locked=True).values_list("pk", flat=True))
            # Asked again, because one may have been restarted or adopted before it was locked.
            still = list(doomed.filter(pk__in=locked).values_list("pk", flat=True))
            WorkflowInstance.objects.filter(pk__in=still).delete()
        elapsed = monotonic() - began
        yield len(still)
        skipped = {pk for pk, _ in batch}.difference(still)
        doomed = doomed.exclude(pk__in=skipped) if skipped else doomed
        rest = doomed.filter(completed_at__gte=batch[-1][1])
        # Histories differ in size, so the last batch's time is the guide to the next.
        size = min(size * 2, _LARGEST_BATCH) if elapsed < _BATCH_SECONDS else max(size // 2, 10)


def retention_policies() -> dict[timedelta, Q]:
    """The instances that each period applies to. Workflows that this code lacks are in none."""
    policies: dict[timedelta, Q] = defaultdict(Q)
    for name, versions in registry.versions.items():
        for version, definition in versions.items():
            kept = settings().RETENTION if definition.retention is None else definition.retention
            if kept is None:
                continue
            policies[kept] |= Q(workflow_name=name, version=version)
            if version == max(versions):
                retired = Q(workflow_name=name, version__lt=version) & ~Q(
                    version__in=list(versions)
                )
                policies[kept] |= retired
    return policies
