from __future__ import annotations

from django.db import models
from django.utils.translation import gettext_lazy as _


class Status(models.TextChoices):
    ACTIVE = "active", _("Active")
    WAITING = "waiting", _("Waiting")
    PAUSED = "paused", _("Paused")
    COMPLETE = "complete", _("Complete")
    ERRORED = "errored", _("Errored")
    TERMINATED = "terminated", _("Terminated")


class StepStatus(models.TextChoices):
    WAITING = "waiting", _("Waiting")
    COMPLETED = "completed", _("Completed")
    ERRORED = "errored", _("Errored")
    ABANDONED = "abandoned", _("Abandoned")


UNFINISHED = ("active", "waiting", "paused")
FINISHED = ("complete", "errored", "terminated")
BEYOND_RECALL = ("complete", "terminated")
"""Finished, and unlike an errored instance, never to go on."""
