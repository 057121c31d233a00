"""One run of a workflow, and what callers can ask of it."""

from __future__ import annotations

import json
from typing import Any

from django.db import models
from django.db.models import F, Q, Value
from django.utils.translation import gettext_lazy as _

from ..async_methods import alters_data, async_method
from ..db.fields import InstantField
from ..errors import FailedStepNotRetryable, InstanceNotErrored, InstanceNotFound, InstanceTerminal
from ..status import FINISHED, Admission, Status
from ..values.durations import Duration
from . import results
from .history import stored_error, stored_value
from .operations import APPLIES_TO, Operations
from .sending import send_event
from .tables import INSTANCES, database_alias

# ruff: noqa: DJ001 - NULL is "no value", which differs from every JSON text.

# Given a bare False, Django versions write different SQL, and SQLite matches an index by its text.
_READY = Q(status=Status.ACTIVE.value, runner_id__isnull=True, quarantined=Value(False))


class InstanceQuerySet(Operations["WorkflowInstance"]):
    def ready(self) -> InstanceQuerySet:
        """Those that any runner may claim now, as far as their limits allow."""
        return self.filter(_READY)


class WorkflowInstance(models.Model):
    workflow_name = models.CharField(_("workflow"), max_length=255)
    instance_id = models.CharField(_("id"), max_length=255)
    version = models.IntegerField(_("version"))
    status = models.CharField(_("status"), max_length=10, choices=Status)
    run_generation = models.IntegerField(_("run"), db_default=1)
    priority = models.IntegerField(_("priority"), db_default=0)

    params_json = models.TextField()
    state_json = models.TextField(null=True)
    output_json = models.TextField(null=True)
    error_json = models.TextField(null=True)
    error_name = models.TextField(_("error"), null=True)
    traceback = models.TextField(null=True)
    failed_steps = models.TextField(
        null=True, help_text="JSON: the steps to retry. NULL if a retry cannot help."
    )
    unreached_json = models.TextField(
        null=True, help_text="Recorded steps that the code no longer came by."
    )

    created_at = InstantField(_("created"))
    updated_at = InstantField(_("updated"))
    started_at = InstantField(_("started"), null=True)
    completed_at = InstantField(_("ended"), null=True)
    scheduled_for = InstantField(null=True)
    due_at = InstantField(null=True, help_text="Active: due since. Waiting: the next deadline.")

    parent = models.ForeignKey(
        "self", models.DO_NOTHING, "children", null=True, db_constraint=False, db_index=False
    )
    awaited = models.BooleanField(db_default=False, help_text="A parent must hear of its end.")
    cancel_requested = models.BooleanField(db_default=False)

    limit_key = models.TextField(null=True, help_text="NULL without a Limit or a Rate.")
    admission = models.TextField(null=True, choices=Admission)
    rate_key = models.TextField(db_default="", help_text="Empty unless its Rate has a key.")
    context_json = models.TextField(null=True, help_text="Its providers' values at the start.")
    traceparent = models.TextField(null=True, help_text="The span in which it was started.")

    runner_id = models.BigIntegerField(null=True)
    token = models.BigIntegerField(db_default=0, help_text="Goes up whenever the owner changes.")
    wakes = models.BigIntegerField(db_default=0, help_text="Goes up with each wake-up.")
    crashes = models.IntegerField(db_default=0)
    quarantined = models.BooleanField(
        db_default=False, help_text="It was running at several crashes, so it is claimed apart."
    )

    objects = InstanceQuerySet.as_manager()

    class Meta:
        db_table = INSTANCES
        verbose_name = _("workflow instance")
        verbose_name_plural = _("workflow instances")
        permissions = [("signal_workflowinstance", "Can send events to workflow instance")]
        constraints = [
            models.UniqueConstraint(
                fields=["instance_id", "workflow_name"], name="workflows_instance_once"
            ),
            models.CheckConstraint(
                condition=Q(quarantined=False) | Q(crashes__gt=0, runner_id__isnull=True),
                name="workflows_quarantine_has_cause",
            ),
        ]
        indexes = [
            models.Index(
                fields=["workflow_name", "version", "-priority", "due_at"],
                condition=_READY,
                name="workflows_ready",
            ),
            # Ordered by an expression, so that no plan can take workflows_ready in its place.
            models.Index(
                *("workflow_name", "version", "limit_key", "admission", "rate_key"),
                *(0 - F("priority"), "due_at"),
                condition=_READY & Q(limit_key__isnull=False),
                name="workflows_partitions",
            ),
            models.Index(
                fields=["workflow_name", "version", "-priority", "due_at"],
                condition=Q(quarantined=Value(True)),
                name="workflows_quarantined",
            ),
            models.Index(
                fields=["workflow_name", "limit_key"],
                condition=Q(admission=Admission.HOLDS_SLOT.value, completed_at__isnull=True),
                name="workflows_holders",
            ),
            models.Index(
                fields=["due_at"],
                condition=Q(status=Status.WAITING.value, due_at__isnull=False),
                name="workflows_timers",
            ),
            models.Index(
                fields=["runner_id"], condition=Q(runner_id__isnull=False), name="workflows_owned"
            ),
            # The condition always holds. It hides the index from queries without a status, whose
            # plans, made while the table is small, would otherwise read all of it.
            models.Index(
                fields=["status", "workflow_name", "id"],
                condition=Q(status__isnull=False),
                name="workflows_listing",
            ),
            models.Index(
                fields=["completed_at"],
                condition=Q(completed_at__isnull=False),
                name="workflows_ended",
            ),
            models.Index(
                fields=["parent", "id"],
                condition=Q(parent__isnull=False),
                name="workflows_children",
            ),
        ]

    def __str__(self) -> str:
        return f"{self.workflow_name}/{self.instance_id}"

    @property
    def params(self) -> Any:
        return stored_value(self.params_json)

    @property
    def state(self) -> Any:
        return stored_value(self.state_json)

    @property
    def output(self) -> Any:
        return stored_value(self.output_json)

    @property
    def error(self) -> dict[str, str] | None:
        return stored_error(self.error_json)

    @property
    def unreached_steps(self) -> list[str]:
        keys: list[str] = json.loads(self.unreached_json or "[]")
        return keys

    @property
    def is_finished(self) -> bool:
        return self.status in FINISHED

    def refresh_from_db(self, using: str | None = None, *args: Any, **kwargs: Any) -> None:
        super().refresh_from_db(using or database_alias(), *args, **kwargs)

    @alters_data
    def delete(self, *args: Any, **kwargs: Any) -> tuple[int, dict[str, int]]:
        return self._row.delete()

    @property
    def _row(self) -> InstanceQuerySet:
        return InstanceQuerySet(type(self)).filter(pk=self.pk)

    def reload(self) -> None:
        try:
            self.refresh_from_db()
        except self.DoesNotExist:
            raise InstanceNotFound(f"The instance {self} has been deleted.") from None

    @alters_data
    def send_event(
        self, type: str, payload: Any = None, *, key: object = None, event_id: object = None
    ) -> None:
        """Buffer an event for the instance's waits."""
        send_event(self.workflow_name, self.instance_id, type, payload, key, event_id)

    def result(self, timeout: float | None = None) -> Any:
        """The output, or `WorkflowFailed`, or `TimeoutError` after `timeout` seconds."""
        return results.wait_for(self, timeout)

    async def aresult(self, timeout: float | None = None) -> Any:
        return await results.await_for(self, timeout)

    @alters_data
    def pause(self) -> None:
        """Let a running step finish, and start no other."""
        self._apply("pause", "paused")

    @alters_data
    def resume(self) -> None:
        """Carry on after a pause."""
        self._apply("resume", "resumed")

    @alters_data
    def cancel(self) -> None:
        """Raise `Cancelled` in the workflow, and undo its steps."""
        self._apply("cancel", "cancelled")

    @alters_data
    def terminate(self) -> None:
        """End the instance at once, undoing nothing."""
        self._apply("terminate", "terminated")

    @alters_data
    def restart(self) -> None:
        """Begin again with the same params and an empty history, on the highest version."""
        self._row.restart()
        self.reload()

    @alters_data
    def retry_failed_step(self, delay: Duration | None = None) -> None:
        """Give the steps behind the instance's error one more attempt."""
        retried = self._row.retry_failed_step(delay)
        self.reload()
        if retried:
            return
        if self.status != Status.ERRORED:
            raise InstanceNotErrored(f"{self} is {self.status}. Only an errored one is retried.")
        raise FailedStepNotRetryable(
            f"{self} cannot be retried, because its steps have been undone or a child that it "
            "needs cannot go on. Restart it instead."
        )

    def _apply(self, operation: str, verb: str) -> None:
        """An unfinished instance that the operation does not apply to is left as it is."""
        changed = getattr(self._row, operation)()
        self.reload()
        if not changed and self.is_finished and not APPLIES_TO[operation].holds_for(self):
            raise InstanceTerminal(f"{self} is {self.status}, so it cannot be {verb}.")

    asend_event = async_method(send_event)
    apause = async_method(pause)
    aresume = async_method(resume)
    acancel = async_method(cancel)
    aterminate = async_method(terminate)
    arestart = async_method(restart)
    aretry_failed_step = async_method(retry_failed_step)
