"""Where the tables are."""

from __future__ import annotations

from typing import TypeVar

from django.apps import apps
from django.db import connections, models, router

from ..db.session import Session
from ..internals.django import chosen_alias

INSTANCES = "django_workflows_instance"
STEPS = "django_workflows_step"
EVENTS = "django_workflows_event"
EMISSIONS = "django_workflows_emission"
WAKES = "django_workflows_wake"
NOTICES = "django_workflows_notice"
LINKS = "django_workflows_childlink"
ADMISSION_COUNTERS = "django_workflows_admissioncounter"
RATE_MARKS = "django_workflows_ratemark"
RUNNERS = "django_workflows_runner"
SCHEDULES = "django_workflows_schedule"

M = TypeVar("M", bound=models.Model)


def database_alias() -> str:
    """The router's write alias, used for reads too: a replica may be behind."""
    if not router.routers:
        return "default"
    return router.db_for_write(apps.get_model("django_workflows", "WorkflowInstance"))


def caller_session() -> Session:
    """This thread's own connection, so that writes join its transaction."""
    return Session(connections[database_alias()])


class PrimaryQuerySet(models.QuerySet[M]):
    @property
    def db(self) -> str:
        return chosen_alias(self) or database_alias()
