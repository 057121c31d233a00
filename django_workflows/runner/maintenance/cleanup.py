"""Deleting rows that have served their purpose."""

from __future__ import annotations

from datetime import timedelta

from django.db.models import Exists, OuterRef

from ...db.session import Session
from ...models import (
    Notice,
    RateMark,
    Wake,
    WorkflowEmission,
    WorkflowInstance,
    WorkflowRunner,
    WorkflowStep,
)
from ...status import OPEN_STEP

EMISSIONS_KEPT = timedelta(minutes=1)


def clean_up(session: Session) -> float:
    """Gives the seconds until it should run again."""
    cutoff = session.now() - EMISSIONS_KEPT
    old = WorkflowEmission.objects.filter(created_at__lt=cutoff).order_by()
    for pk in set(old.values_list("instance", flat=True).distinct()):
        spent = old.filter(instance=pk)
        if not WorkflowInstance.objects.filter(pk=pk, completed_at__lt=cutoff).exists():
            steps = WorkflowStep.objects.filter(instance=pk, updated_at__lt=cutoff)
            spent = spent.filter(step_key__in=steps.exclude(status__in=OPEN_STEP).values("key"))
        if spent.exists():
            with session.atomic():
                spent.delete()
    orphans = Wake.objects.exclude(kind=Wake.Kind.ENDED).exclude(
        Exists(WorkflowInstance.objects.filter(pk=OuterRef("instance_pk")))
    )
    unread = Notice.objects.exclude(runner_id__in=WorkflowRunner.objects.values("pk"))
    for useless in (orphans, unread, RateMark.objects.filter(expires_at__lt=cutoff)):
        if useless.exists():
            with session.atomic():
                useless.delete()
    return EMISSIONS_KEPT.total_seconds() / 4
