"""Rows by which instances reach each other without locking each other."""

from __future__ import annotations

from django.db import models

from .tables import LINKS, WAKES, PrimaryQuerySet


class Wake(models.Model):
    """News for an instance. Senders only insert these; runners apply and delete them."""

    class Kind(models.TextChoices):
        NEWS = "news", "Something that it may be waiting for has arrived"
        START = "start", "It is this child's turn to start"
        ENDED = "ended", "This awaited child has ended"

    instance_pk = models.BigIntegerField()
    kind = models.CharField(max_length=5, choices=Kind)

    objects = PrimaryQuerySet.as_manager()

    class Meta:
        db_table = WAKES
        default_permissions = ()

    def __str__(self) -> str:
        return f"{self.kind} for {self.instance_pk}"


class ChildLink(models.Model):
    """A parent's step awaits a child."""

    class State(models.TextChoices):
        HELD = "held"
        RUNNING = "running"
        ENDED = "ended"

    parent = models.ForeignKey(
        "WorkflowInstance", models.CASCADE, "child_links", db_constraint=False, db_index=False
    )
    step_number = models.IntegerField()
    position = models.IntegerField()
    # The link outlives a deleted child, so that the parent still hears of it.
    child = models.ForeignKey(
        "WorkflowInstance", models.DO_NOTHING, "parent_links", db_constraint=False
    )
    state = models.CharField(max_length=7, choices=State)
    at_once = models.IntegerField(null=True, help_text="How many of the step's children may run.")

    objects = PrimaryQuerySet.as_manager()

    class Meta:
        db_table = LINKS
        default_permissions = ()
        indexes = [
            models.Index(
                fields=["parent", "step_number", "state", "position"], name="workflows_link_step"
            )
        ]

    def __str__(self) -> str:
        return f"{self.parent_id} awaits {self.child_id}"
