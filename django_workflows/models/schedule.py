"""How far each schedule has got. What it starts, and with which params, is in the code."""

from __future__ import annotations

from django.db import models
from django.db.models.functions import Left
from django.db.models.lookups import Exact
from django.utils.translation import gettext_lazy as _

from ..async_methods import alters_data, async_method
from ..db.fields import InstantField
from ..errors import WorkflowNotFound
from ..registry import registry
from ..values.cron import Cron
from ..values.instants import to_datetime
from .instance import InstanceQuerySet, WorkflowInstance
from .starting import insert_instances
from .tables import SCHEDULES, PrimaryQuerySet, caller_session, database_alias


class ScheduleQuerySet(PrimaryQuerySet["WorkflowSchedule"]):
    @alters_data
    def pause(self) -> int:
        """Start nothing more until resumed. Gives how many were running."""
        return self.filter(paused=False).update(paused=True, next_run_at=None)

    @alters_data
    def resume(self) -> int:
        """Go on from now: slots that fell in the pause never fire. Gives how many were paused."""
        session = caller_session()
        with session.atomic():
            rows = list(self.filter(paused=True).order_by("pk").select_for_update(no_key=True))
            for row in rows:
                slot = Cron(row.expression, row.zone).next_after(session.seconds_now())
                row._row.update(paused=False, next_run_at=to_datetime(slot))
        return len(rows)


class WorkflowSchedule(models.Model):
    """A runner adds the row when it first sees the schedule. Only people delete one."""

    name = models.CharField(_("name"), max_length=200, unique=True)
    expression = models.TextField(_("expression"))
    zone = models.TextField(_("time zone"))
    workflow_name = models.CharField(_("workflow"), max_length=255)
    paused = models.BooleanField(_("paused"), default=False)
    next_run_at = InstantField(_("next run"), null=True)
    last_run_at = InstantField(_("last run"), null=True)

    revisions = models.JSONField(
        default=list, help_text="Digests of its definitions so far. The last is in force."
    )
    seen_at = InstantField(
        _("last seen"), help_text="When a runner last had the definition that is in force."
    )

    objects = ScheduleQuerySet.as_manager()

    class Meta:
        db_table = SCHEDULES
        verbose_name = _("schedule")
        verbose_name_plural = _("schedules")
        default_permissions = ("view", "change", "delete")
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name

    @property
    def is_defined(self) -> bool:
        """Whether this process's code has the schedule."""
        return self.name in registry.schedules

    @property
    def instances(self) -> InstanceQuerySet:
        """The instances that it has started, as far as they are still kept."""
        prefix = f"{self.name}@"
        # Not startswith, which ignores case on SQLite.
        return WorkflowInstance.objects.filter(
            Exact(Left("instance_id", len(prefix)), prefix),
            workflow_name=self.workflow_name,
            scheduled_for__isnull=False,
        )

    @property
    def _row(self) -> ScheduleQuerySet:
        return ScheduleQuerySet(type(self)).filter(pk=self.pk)

    @alters_data
    def pause(self) -> None:
        """Start nothing more until resumed. Instances that have started go on."""
        self._row.pause()
        self.refresh_from_db(database_alias())

    @alters_data
    def resume(self) -> None:
        """Go on from now: slots that fell in the pause never fire."""
        self._row.resume()
        self.refresh_from_db(database_alias())

    @alters_data
    def run_now(self) -> WorkflowInstance:
        """Start one extra instance, even if paused or overlapping. The next slot stays."""
        if not self.is_defined:
            raise WorkflowNotFound(
                f"The schedule {self.name!r} is no longer in the code, so its params are unknown. "
                "Define it again, or delete it."
            )
        plan = registry.schedules[self.name]
        session = caller_session()
        with session.atomic():
            now = session.seconds_now()
            draft = plan.draft(now, by_hand=True)
            inserted = insert_instances(session, plan.definition, [draft], scheduled_for=now)
            self._row.update(last_run_at=to_datetime(now))
            self.last_run_at = to_datetime(now)
            return WorkflowInstance.objects.get(pk=inserted[draft.instance_id].pk)

    apause = async_method(pause)
    aresume = async_method(resume)
    arun_now = async_method(run_now)
