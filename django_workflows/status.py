"""The states of instances and steps, and the kinds of step."""

from __future__ import annotations

from enum import StrEnum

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
    RUNNING = "running", _("Running")
    WAITING = "waiting", _("Waiting")
    COMPLETED = "completed", _("Completed")
    ERRORED = "errored", _("Errored")
    ABANDONED = "abandoned", _("Abandoned")


class StepKind(StrEnum):
    DO = "do"
    ATOMIC = "atomic"
    UNDO = "undo"
    SLEEP = "sleep"
    EVENT = "waitForEvent"
    NOW = "now"
    PATCH = "patch"
    ALL = "all"
    MAP = "map"
    RACE = "race"
    ANY = "any"
    START = "start"
    INVOKE = "invoke"
    INVOKE_MANY = "invokeMany"
    TIMER = "timer"
    """The clock of an async workflow reached a deadline."""
    RESTART = "restart"
    """Its open timers began anew."""
    TIMEOUT = "timeout"
    """An asyncio timeout expired, in a history of format 1."""


class Admission(models.TextChoices):
    """What its workflow's `Limit` and `Rate` ask of an instance before it may be claimed."""

    HOLDS_SLOT = "holds", "Nothing: it keeps its slot while it waits"
    NEEDS_RATE = "rate", "Room under the rate, and a slot"
    NEEDS_SLOT = "slot", "A slot"


CALLBACK_KINDS = (StepKind.DO, StepKind.ATOMIC, StepKind.UNDO)
CLOCK_KINDS = (StepKind.TIMER.value, StepKind.RESTART.value, StepKind.TIMEOUT.value)
"""Rows that the clock of an async workflow writes, and may change after they are completed."""
OPEN_STEP = (StepStatus.RUNNING, StepStatus.WAITING)

# Plain strings, so that each tuple reads as a list in SQL.
UNFINISHED = (Status.ACTIVE.value, Status.WAITING.value, Status.PAUSED.value)
FINISHED = (Status.COMPLETE.value, Status.ERRORED.value, Status.TERMINATED.value)
BEYOND_RECALL = (Status.COMPLETE.value, Status.TERMINATED.value)
"""Finished, and unlike an errored instance, never to go on."""


class Bottleneck(models.TextChoices):
    """What keeps a runner from doing more."""

    WORK = "work", _("work")
    THREADS = "threads", _("threads")
    PROCESSOR = "processor", _("the processor")
    CONNECTIONS = "connections", _("connections")
    MEMORY = "memory", _("memory")
    SERVICE = "service", _("failing or slowing steps")
