"""Freeing the instances of runners that have died."""

from __future__ import annotations

import logging
from collections.abc import Collection

from django.db.models import F

from ..conf import settings
from ..db.lines import end_transactions
from ..db.notify import wake_runners
from ..db.session import Session
from ..engine.log import logger
from ..errors import RunnerCrashed
from ..models import Wake, WorkflowInstance, WorkflowRunner
from ..models.hooks import announce
from ..models.runner import QUARANTINE
from ..models.steering import InstanceQuerySet
from ..values.failures import encode_error


def rescue(session: Session, rescuer: WorkflowRunner) -> int:
    """Free what dead runners held. Gives the number of instances."""
    # Not as of now: had the server stalled since the rescuer's beat, all would look dead.
    others = WorkflowRunner.objects.exclude(pk=rescuer.pk)
    # Owners first: a runner that joins between the two reads must not look dead.
    owners = WorkflowInstance.objects.filter(runner_id__gt=QUARANTINE)
    known = {*owners.values_list("runner_id", flat=True).distinct()}
    names = dict(others.values_list("pk", "application_name"))
    alive = {rescuer.pk, *others.alive(rescuer.heartbeat_at).values_list("pk", flat=True)}
    freed = 0
    for runner_id in filter(None, known.union(names) - alive):
        # A frozen runner may hold locks on its instances, or on rows that their steps need.
        end_transactions(session, names.get(runner_id, ""))
        row, owned = others.filter(pk=runner_id), owners.filter(runner_id=runner_id)
        with session.atomic():
            is_locked = not row.select_for_update(skip_locked=True) and row.exists()
            if is_locked or row.alive(rescuer.heartbeat_at).exists():
                continue
            count = _blame(session, _lock(owned))
            if not owned.exists():
                row.delete()
            elif not count:
                continue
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
    suspicious = max(limit - 1, 1)
    running = rows.filter(status="active")
    # The last strike needs a lone suspect, since what was merely beside the culprit died too.
    suspects = (
        running if limit == 1 and running.count() == 1 else running.filter(crashes__gte=suspicious)
    )
    pks = list(suspects.values_list("pk", flat=True)[:2])
    culprits = rows.filter(pk__in=pks if len(pks) == 1 else [])
    running.update(crashes=F("crashes") + 1)
    count = rows.update(runner_id=None, token=F("token") + 1)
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
    running.filter(crashes__gte=suspicious).update(runner_id=QUARANTINE)
    return count
