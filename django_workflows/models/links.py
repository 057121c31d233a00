"""Which children a parent's steps await."""

from __future__ import annotations

from django.db import models
from django.db.models import Exists, OuterRef

from ..status import OPEN_STEP, StepStatus
from .history import WorkflowStep
from .tables import LINKS, PrimaryQuerySet


class LinkQuerySet(PrimaryQuerySet["ChildLink"]):
    def awaiting(self) -> LinkQuerySet:
        """Those whose step is open, or has failed and would need its children for a retry."""
        steps = WorkflowStep.objects.filter(
            instance=OuterRef("parent"),
            number=OuterRef("step_number"),
            status__in=[*OPEN_STEP, StepStatus.ERRORED],
        )
        return self.filter(Exists(steps))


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

    objects = LinkQuerySet.as_manager()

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
