"""Everything on an instance's page."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from django.db.models import Model
from django.http import HttpRequest
from django.utils.translation import gettext as _

from ..engine.keys import parse_key
from ..models import WorkflowInstance, WorkflowStep
from ..monitoring.snapshot import failed_numbers, steps_of
from ..monitoring.summary import Summarizer
from ..status import OPEN_STEP, StepStatus
from .paging import Excerpt, query_with
from .stored import VALUE_COLUMNS, Shown, show, with_previews
from .timeline import Row, Timeline

if TYPE_CHECKING:
    from .base import BaseAdmin

STEPS_SHOWN = 100
_EMISSIONS_SHOWN = 8
_OTHERS_SHOWN = 20


def describe(admin: BaseAdmin, request: HttpRequest, instance: WorkflowInstance) -> dict[str, Any]:
    """The instance was read first, so if it has ended, all that is read here is final."""
    return _Detail(admin, request, instance).context()


class _Detail:
    def __init__(self, admin: BaseAdmin, request: HttpRequest, instance: WorkflowInstance) -> None:
        self.admin = admin
        self.request = request
        self.instance = instance
        self.scope = admin.get_queryset(request)
        self.children = Excerpt(
            request, "children", self.scope.filter(parent=instance.pk), "id", _OTHERS_SHOWN
        )
        self.summarizer = Summarizer([instance, *self.children.rows])
        self.values_url = admin.url("value", instance.pk, "kind", 0).removesuffix("kind/0/")

    def context(self) -> dict[str, Any]:
        admin, request, instance = self.admin, self.request, self.instance
        only_open = request.GET.get("only") == "open"
        history = with_previews(steps_of(instance), "result_json")
        if only_open:
            history = history.filter(status__in=[*OPEN_STEP, StepStatus.ERRORED])
        steps = Excerpt(request, "steps", history, "number", STEPS_SHOWN)
        events = self._with_payloads("events", _OTHERS_SHOWN)
        emissions = self._with_payloads("emissions", _EMISSIONS_SHOWN)
        for emission in emissions.rows:
            emission.step_name = parse_key(emission.step_key).name
        return {
            "title": str(instance),
            "original": instance,
            "instance": instance,
            "summary": self.summarizer.summarize(instance),
            "failure": self._last_failure(),
            "buttons": admin.buttons(request, instance),
            "log_url": admin.url("history", instance.pk),
            "list_url": admin.url("changelist"),
            "runner": self.summarizer.runner(instance),
            "parent": self._parent(),
            "values": self._values(),
            "values_url": self.values_url,
            "steps": steps,
            "only_open": only_open,
            "other_steps_url": query_with(request, only=None if only_open else "open", steps=None),
            "timeline": Timeline(instance, self._rows(steps), events.rows, self.summarizer.now),
            "events": events,
            "pending": instance.events.filter(consumed_by=None).count() if events.rows else 0,
            "emissions": emissions,
            "children": self.children,
            "child_rows": [
                (child, admin.url("change", child.pk), self.summarizer.summarize(child))
                for child in self.children.rows
                if admin.has_view_permission(request, child)
            ],
        }

    def _show(self, row: Model, column: str, kind: str) -> Shown | None:
        return show(row, column, f"{self.values_url}{kind}/{row.pk}/")

    def _values(self) -> list[tuple[str, str, Shown]]:
        rows = with_previews(WorkflowInstance.objects.only("pk"), *VALUE_COLUMNS)
        labels = {"output": _("Output"), "state": _("State"), "params": _("Params")}
        return [
            (kind, label, shown)
            for row in rows.filter(pk=self.instance.pk)
            for kind, label in labels.items()
            if (shown := self._show(row, f"{kind}_json", kind))
        ]

    def _with_payloads(self, kind: str, size: int) -> Excerpt:
        rows = with_previews(getattr(self.instance, kind).all(), "payload_json")
        excerpt = Excerpt(self.request, kind, rows, "id", size)
        for row in excerpt.rows:
            row.shown = self._show(row, "payload_json", kind)
        return excerpt

    def _rows(self, steps: Excerpt) -> list[Row]:
        self.summarizer.correct(self.instance, steps.rows)
        rows = [Row(step, self._show(step, "result_json", "steps")) for step in steps.rows]
        if steps.last == steps.total:
            shown = {step.key for step in steps.rows}
            running = self.summarizer.running(self.instance)[:STEPS_SHOWN]
            rows += [Row(step) for step in running if step.pk is None and step.key not in shown]
        return rows

    def _last_failure(self) -> dict[str, Any] | None:
        """Why the current step failed. The instance's own traceback ends at the step's call."""
        if (position := self.summarizer.position(self.instance)) is None:
            return None
        step = position.step
        # A step whose error the workflow has caught is no longer anyone's concern.
        if step.status not in OPEN_STEP and step.number not in failed_numbers(self.instance):
            return None
        stored = WorkflowStep.objects.filter(pk=step.pk).only("failures_json").first()
        return stored.failures[-1] if stored and stored.failures_json else None

    def _parent(self) -> tuple[WorkflowInstance, str] | None:
        pk = self.instance.parent_id
        parent = self.scope.filter(pk=pk).first() if pk else None
        if parent is None or not self.admin.has_view_permission(self.request, parent):
            return None
        return parent, self.admin.url("change", pk)
