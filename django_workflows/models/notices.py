"""Telling a runner that an instance was paused, cancelled or taken away while it held it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.db import models

from ..db.notify import announce_notices
from .tables import NOTICES, PrimaryQuerySet, caller_session

# ruff: noqa: DJ001 - NULL is "no slot", and the empty key is one like any other.


class Notice(models.Model):
    """Someone has changed a claimed instance. The runner deletes this once the claim is over.

    A callback cannot be stopped. So where the change took the instance from its runner, the
    notice takes up the instance's slot for as long as it, and the runner's row, are there.
    """

    runner_id = models.BigIntegerField()
    instance_pk = models.BigIntegerField()
    token = models.BigIntegerField(help_text="That of the runner's claim.")
    workflow_name = models.CharField(max_length=255)
    limit_key = models.TextField(null=True, help_text="NULL unless it takes up a slot.")

    objects = PrimaryQuerySet.as_manager()

    class Meta:
        db_table = NOTICES
        default_permissions = ()
        indexes = [models.Index(fields=["runner_id"], name="workflows_notices")]

    def __str__(self) -> str:
        return f"{self.instance_pk} for runner {self.runner_id}"


@contextmanager
def changing(instances: models.QuerySet[Any]) -> Iterator[list[int]]:
    """Lock the instances and give their keys. After the block, tell the runners that held any."""
    locking = instances.order_by("pk").select_for_update(no_key=True)
    rows = locking.values_list("pk", "runner_id", "token", "workflow_name", "limit_key", named=True)
    claimed = {row.pk: row for row in rows if row.runner_id is not None}
    yield [row.pk for row in rows]
    if not claimed:
        return
    still_claimed = instances.model.objects.filter(pk__in=claimed, runner_id__isnull=False)
    kept = set(still_claimed.values_list("pk", flat=True))
    Notice.objects.bulk_create(
        Notice(
            runner_id=row.runner_id,
            instance_pk=pk,
            token=row.token,
            workflow_name=row.workflow_name,
            limit_key=None if pk in kept else row.limit_key,
        )
        for pk, row in claimed.items()
    )
    announce_notices(caller_session().connection)
