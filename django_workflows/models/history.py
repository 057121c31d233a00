"""What happened to an instance: its steps, its events and its live progress."""

from __future__ import annotations

import json
from typing import Any

from django.db import models
from django.db.models import Q
from django.utils.translation import gettext_lazy as _

from ..db.fields import InstantField
from ..engine.keys import KeyParts, parse_key
from ..serialization.codec import decode
from ..serialization.exceptions import describe_error
from ..status import StepStatus
from ..values.instants import to_datetime
from .tables import EMISSIONS, EVENTS, STEPS, PrimaryQuerySet

# ruff: noqa: DJ001 - NULL is "no value", which differs from every JSON text.


def stored_value(text: str | None) -> Any:
    return None if text is None else decode(text)


def stored_error(text: str | None) -> dict[str, str] | None:
    return None if text is None else describe_error(text)


class WorkflowStep(models.Model):
    """A step gets its row when it ends or has to wait, or once its callback has run for 100 ms."""

    # No constraint: every write holds the instance's lock, and the check would cost each step.
    instance = models.ForeignKey(
        "WorkflowInstance", models.CASCADE, "steps", db_constraint=False, db_index=False
    )
    run = models.IntegerField(help_text="The instance's run_generation.")
    number = models.IntegerField(help_text="The order in which steps were first reached.")
    sequence = models.IntegerField(
        null=True, help_text="The order in which workflow code sees outcomes."
    )
    key = models.TextField()
    kind = models.TextField(help_text="A StepKind.")
    task = models.TextField(
        null=True, help_text="The asyncio task that called it, such as 2.0. NULL in format 1."
    )
    occurrence = models.IntegerField(
        null=True, help_text="How often that task had used the step's name before, if at all."
    )
    status = models.CharField(max_length=10, choices=StepStatus)
    cancelled = models.BooleanField(db_default=False, help_text="Cancelled is raised at this step.")
    attempts = models.IntegerField()
    max_attempts = models.IntegerField(null=True)
    timeout_ms = models.BigIntegerField(null=True)
    wake_at = InstantField(null=True, help_text="A wait's deadline, or a callback's next attempt.")
    event_type = models.TextField(null=True)
    event_key = models.TextField(null=True)
    result_json = models.TextField(null=True)
    error_json = models.TextField(null=True)
    failures_json = models.TextField(null=True)
    created_at = InstantField()
    started_at = InstantField(null=True, help_text="When its latest attempt began.")
    ended_at = InstantField(null=True, help_text="When that attempt, or the wait, ended.")
    updated_at = InstantField()

    objects = PrimaryQuerySet.as_manager()

    class Meta:
        db_table = STEPS
        verbose_name = _("step")
        verbose_name_plural = _("steps")
        default_permissions = ()
        ordering = ["instance_id", "number"]
        constraints = [
            models.UniqueConstraint(
                fields=["instance", "run", "number"], name="workflows_step_once"
            )
        ]

    def __str__(self) -> str:
        return self.key

    @property
    def parts(self) -> KeyParts:
        return parse_key(self.key)

    @property
    def result(self) -> Any:
        return stored_value(self.result_json)

    @property
    def error(self) -> dict[str, str] | None:
        return stored_error(self.error_json)

    @property
    def failures(self) -> list[dict[str, Any]]:
        """Failed tries: `attempt`, `started_at`, `finished_at`, `name`, `message`, `traceback`."""
        return [
            failure | {moment: to_datetime(failure[moment]) for moment in _MOMENTS}
            for failure in json.loads(self.failures_json or "[]")
        ]


_MOMENTS = ("started_at", "finished_at")


class WorkflowEvent(models.Model):
    instance = models.ForeignKey("WorkflowInstance", models.CASCADE, "events", db_index=False)
    type = models.TextField()
    key = models.TextField(null=True)
    event_id = models.TextField(null=True, help_text="The sender's id, which makes repeats no-ops.")
    payload_json = models.TextField()
    consumed_by = models.TextField(null=True)
    created_at = InstantField()
    delivered_at = InstantField(null=True)

    objects = PrimaryQuerySet.as_manager()

    class Meta:
        db_table = EVENTS
        verbose_name = _("event")
        verbose_name_plural = _("events")
        default_permissions = ()
        ordering = ["id"]
        constraints = [
            models.UniqueConstraint(
                fields=["instance", "event_id"],
                condition=Q(event_id__isnull=False),
                name="workflows_event_once",
            )
        ]
        indexes = [
            models.Index(fields=["instance", "id"], name="workflows_event_history"),
            models.Index(
                fields=["instance", "type", "id"],
                condition=Q(consumed_by__isnull=True),
                name="workflows_event_pending",
            ),
            models.Index(
                fields=["instance", "type", "key", "id"],
                condition=Q(consumed_by__isnull=True, key__isnull=False),
                name="workflows_event_pending_key",
            ),
        ]

    def __str__(self) -> str:
        return self.type

    @property
    def payload(self) -> Any:
        return decode(self.payload_json)


class WorkflowEmission(models.Model):
    """One `tx.emit()`."""

    instance = models.ForeignKey(
        "WorkflowInstance", models.CASCADE, "emissions", db_constraint=False, db_index=False
    )
    step_key = models.TextField()
    attempt = models.IntegerField()
    sequence = models.IntegerField(help_text="Its place within the attempt, from 0.")
    payload_json = models.TextField()
    created_at = InstantField()

    objects = PrimaryQuerySet.as_manager()

    class Meta:
        db_table = EMISSIONS
        default_permissions = ()
        ordering = ["id"]
        indexes = [models.Index(fields=["instance", "id"], name="workflows_emission_order")]

    def __str__(self) -> str:
        return f"{self.step_key} #{self.sequence}"

    @property
    def payload(self) -> Any:
        return decode(self.payload_json)
