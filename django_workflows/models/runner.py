"""One row for each runner process."""

from __future__ import annotations

from datetime import datetime, timedelta
from functools import cached_property, partial

from django.db import models
from django.db.models import F
from django.utils.translation import gettext_lazy as _

from ..db.fields import InstantField
from ..status import Bottleneck
from .tables import RUNNERS, PrimaryQuerySet, caller_session


class RunnerQuerySet(PrimaryQuerySet["WorkflowRunner"]):
    def alive(self, at: datetime | None = None) -> RunnerQuerySet:
        """Those that keep their instances, even if `is_stalled`."""
        session = caller_session()
        if session.backend.has_liveness_locks:
            holds_lock = partial(session.backend.holds_liveness_lock, session.connection)
            return self.filter(pk__in=list(filter(holds_lock, self.values_list("pk", flat=True))))
        return self.filter(heartbeat_at__gte=(at or session.now()) - F("timeout"))


class WorkflowRunner(models.Model):
    host = models.TextField()
    pid = models.IntegerField()
    application_name = models.TextField(help_text="How its connections' names begin.")
    # No default in the database: a runner from before this column cannot insert its row, and so
    # fails before it claims anything.
    schema_version = models.IntegerField(
        default=2, help_text="The migration that its code expects."
    )
    concurrency = models.IntegerField(null=True, help_text="NULL if it sizes itself.")
    threads = models.IntegerField(db_default=0, help_text="Those that run users' code.")
    connections = models.IntegerField(db_default=0, help_text="To the workflows' database.")
    waiting_for = models.TextField(choices=Bottleneck, db_default=Bottleneck.WORK.value)
    workflows = models.JSONField(help_text="The [name, version] pairs that it runs.")
    activity = models.JSONField(
        default=dict,
        help_text="By instance pk, the [step key, attempt, start] of callbacks at the last beat.",
    )
    timeout = models.DurationField(default=timedelta(seconds=10))
    draining = models.BooleanField(default=False)
    started_at = InstantField()
    heartbeat_at = InstantField()

    objects = RunnerQuerySet.as_manager()

    class Meta:
        db_table = RUNNERS
        verbose_name = _("runner")
        verbose_name_plural = _("runners")
        default_permissions = ()

    def __str__(self) -> str:
        return f"{self.host}:{self.pid}"

    @cached_property
    def is_stalled(self) -> bool:
        """Its process exists, but is frozen. Without liveness locks, such a runner is not alive."""
        session = caller_session()
        silence = session.backend.liveness_lock_silence(session.connection, self.pk)
        return silence > self.timeout.total_seconds()
