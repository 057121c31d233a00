"""What the runners share to keep to a workflow's `Limit` and `Rate`."""

from __future__ import annotations

from django.db import models

from ..db.fields import InstantField
from .tables import ADMISSION_COUNTERS, RATE_MARKS, PrimaryQuerySet


class AdmissionCounter(models.Model):
    """Counts a workflow's admissions, so that none is made from an outdated view of its slots."""

    workflow_name = models.CharField(max_length=255)
    count = models.BigIntegerField()

    objects = PrimaryQuerySet.as_manager()

    class Meta:
        db_table = ADMISSION_COUNTERS
        default_permissions = ()
        constraints = [
            models.UniqueConstraint(fields=["workflow_name"], name="workflows_admission_once")
        ]

    def __str__(self) -> str:
        return self.workflow_name


class RateMark(models.Model):
    """Instances that began together. They count against their rate even if they are deleted."""

    workflow_name = models.CharField(max_length=255)
    rate_key = models.TextField()
    count = models.IntegerField()
    expires_at = InstantField()

    objects = PrimaryQuerySet.as_manager()

    class Meta:
        db_table = RATE_MARKS
        default_permissions = ()
        indexes = [
            models.Index(
                fields=["workflow_name", "rate_key", "expires_at"], name="workflows_rate_window"
            )
        ]

    def __str__(self) -> str:
        return f"{self.count} of {self.workflow_name}"
