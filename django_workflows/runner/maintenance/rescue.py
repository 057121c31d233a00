"""Freeing the instances of runners that have died."""

from __future__ import annotations

import logging

from django.db.models import F

from ...conf import settings
from ...db.notify import wake_runners
from ...db.session import Session
from ...engine.log import logger
from ...errors import RunnerCrashed
from ...models import WorkflowInstance, WorkflowRunner
from ...models.ending import DISOWNED, end, error_columns
from ...models.instance import InstanceQuerySet
from ...status import Status
from ...store.claiming import lock_free


def rescue(session: Session, rescuer: WorkflowRunner) -> int:
    """Free what dead runners held. Gives the number of instances."""
    # Not as of now: had the server stalled since the rescuer's beat, all would look dead.
    others = WorkflowRunner.objects.exclude(pk=rescuer.pk)
    # Owners first: a runner that joins between the two reads must not look dead.
    owners = WorkflowInstance.objects.filter(runner_id__isnull=False)
    known = {*owners.values_list("runner_id", flat=True).distinct()}
    names = dict(others.values_list("pk", "application_name"))
    alive = {rescuer.pk, *others.alive(rescuer.heartbeat_at).values_list("pk", flat=True)}
    freed = 0
    for runner_id in filter(None, known.union(names) - alive):
        # A frozen runner may hold locks on its instances, or on rows that their steps need.
        session.backend.end_transactions(session, names.get(runner_id, ""))
        row, owned = others.filter(pk=runner_id), owners.filter(runner_id=runner_id)
        with session.atomic():
            is_locked = not row.select_for_update(skip_locked=True) and row.exists()
            if is_locked or row.alive(rescuer.heartbeat_at).exists():
                continue
            count = _count_crash(session, lock_free(owned))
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


def _count_crash(session: Session, rows: InstanceQuerySet) -> int:
    """Free the instances. Count a crash for those that were running, and act on repeats."""
    limit = settings().MAX_CRASHES
    suspicious = max(limit - 1, 1)
    running = rows.filter(status=Status.ACTIVE)
    # Instances that merely ran beside the culprit died too, so only a lone suspect is ended.
    suspects = (
        running if limit == 1 and running.count() == 1 else running.filter(crashes__gte=suspicious)
    )
    pks = list(suspects.values_list("pk", flat=True)[:2])
    culprits = rows.filter(pk__in=pks if len(pks) == 1 else [])
    running.update(crashes=F("crashes") + 1)
    count = rows.update(**DISOWNED)
    for culprit in culprits:
        error = RunnerCrashed(
            f"Runners died {culprit.crashes} time(s) in a row while running {culprit}. Look for a "
            "step that exits the process or runs out of memory, then retry the instance."
        )
        logger.error("%s", error)
        # No step has failed, so a retry has none to reopen, and only runs the instance again.
        outcome = error_columns(error) | {"failed_steps": "[]"}
        end(rows.filter(pk=culprit.pk), Status.ERRORED, session.now(), **outcome)
    running.filter(crashes__gte=suspicious).update(quarantined=True)
    return count
