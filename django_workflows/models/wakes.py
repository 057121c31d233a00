"""The rows by which anything wakes an instance without locking it."""

from __future__ import annotations

from typing import Any

from django.db import models

from .tables import WAKES, PrimaryQuerySet


class Wake(models.Model):
    """A reason to look at an instance. Senders only insert these; runners apply and delete them."""

    class Kind(models.TextChoices):
        # Web processes of the previous release still write this value during a deploy.
        WAKE_UP = "news", "Something that it may be waiting for has arrived"
        START = "start", "This held child may start"
        ENDED = "ended", "This awaited child has ended"

    instance_pk = models.BigIntegerField()
    kind = models.CharField(max_length=5, choices=Kind)

    objects = PrimaryQuerySet.as_manager()

    class Meta:
        db_table = WAKES
        default_permissions = ()

    def __str__(self) -> str:
        return f"{self.kind} for {self.instance_pk}"


def post_wakes(instances: models.QuerySet[Any], kind: Wake.Kind) -> None:
    pks = instances.values_list("pk", flat=True)
    Wake.objects.bulk_create([Wake(instance_pk=pk, kind=kind) for pk in pks], batch_size=1000)
