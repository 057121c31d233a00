"""Freeing the instances of runners that have died."""

from __future__ import annotations

import logging
from collections.abc import Collection

from django.db.models import F

from ..conf import settings
from ..db.notify import wake_runners
from ..db.session import Session
from ..engine.log import logger
from ..errors import RunnerCrashed
from ..models import Wake, WorkflowInstance, WorkflowRunner
from ..models.hooks import announce
from ..models.runner import QUARANTINE
from ..models.steering import InstanceQuerySet
from ..values.failures import encode_error


def rescue(session: Session, own_id: int) -> int:
    """Free what dead runners held. Gives the number of instances."""
    # Owners first: a runner that joins between the two reads must not look dead.
    owners = WorkflowInstance.objects.filter(runner_id__gt=QUARANTINE)
    known = {*owners.values_list("runner_id", flat=True).distinct()}
    known |= {*WorkflowRunner.objects.values_list("pk", flat=True)}
    dead = known - {own_id, *WorkflowRunner.objects.alive().values_list("pk", flat=True)}
    freed = 0
    for runner_id in filter(None, dead):
        with session.atomic():
            count = _blame(session, _lock(owners.filter(runner_id=runner_id)))
            WorkflowRunner.objects.filter(pk=runner_id).delete()
        logger.log(
            logging.WARNING if count else logging.INFO,
            "Runner %d stopped without a word. Freed its %d instance(s).",
            runner_id,
            count,
        )
        freed += count
    if freed:
        wake_runners(session.connection)
    return freed


def release(session: Session, runner_id: int, pks: Collection[int] | None = None) -> None:
    """Hand back a live runner's instances, or those of them in `pks`, counting no crash."""
    owned = WorkflowInstance.objects.filter(runner_id=runner_id)
    with session.atomic():
        rows = _lock(owned if pks is None else owned.filter(pk__in=pks))
        rows.update(runner_id=None, token=F("token") + 1)
    wake_runners(session.connection)


def _lock(rows: InstanceQuerySet) -> InstanceQuerySet:
    pks = rows.select_for_update(no_key=True, skip_locked=True).values_list("pk", flat=True)
    return WorkflowInstance.objects.filter(pk__in=list(pks))


def _blame(session: Session, rows: InstanceQuerySet) -> int:
    """Count a crash for each instance that was running, and set repeat suspects apart."""
    limit = settings().MAX_CRASHES
    running = rows.filter(status="active")
    was_alone = running.count() == 1
    running.update(crashes=F("crashes") + 1)
    count = rows.update(runner_id=None, token=F("token") + 1)
    # The last strike counts only for an instance that had been set apart, or was alone.
    culprits = _lock(running.filter(crashes__gte=limit if was_alone else max(limit, 2)))
    for culprit in culprits:
        error = RunnerCrashed(
            f"Runners died {culprit.crashes} time(s) in a row while running {culprit}. Look for a "
            "step that exits the process or runs out of memory, then retry the instance."
        )
        logger.error("%s", error)
        now = session.now()
        rows.filter(pk=culprit.pk).update(
            status="errored",
            error_json=encode_error(error),
            error_name=type(error).__name__,
            failed_steps="[]",
            due_at=None,
            completed_at=now,
            updated_at=now,
        )
        if culprit.awaited:
            Wake.objects.create(instance_pk=culprit.pk, kind=Wake.Kind.ENDED)
    announce("terminal", culprits)
    running.filter(crashes__gte=max(limit - 1, 1)).update(runner_id=QUARANTINE)
    return count
