"""Applying a control to any number of instances: ask, act, log and report."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from django.contrib import messages
from django.contrib.admin.helpers import ACTION_CHECKBOX_NAME
from django.contrib.admin.models import CHANGE, LogEntry
from django.db.models import Max
from django.http import HttpRequest, HttpResponse
from django.utils.formats import number_format
from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from ..errors import WorkflowError
from ..models import WorkflowInstance
from ..models.operations import APPLIES_TO
from ..models.tables import caller_session
from ..monitoring.statistics import Instances
from .controls import DELETE, Control
from .paging import whole_number

if TYPE_CHECKING:
    from .base import BaseAdmin

_AT_ONCE = 500
_NAMED = 10
_ERRORS_SHOWN = 3
_FIELDS = ("workflow_name", "instance_id", "status", "failed_steps", "cancel_requested")


class ControlRequest:
    def __init__(
        self, admin: BaseAdmin, request: HttpRequest, control: Control, chosen: Instances
    ) -> None:
        self.admin = admin
        self.request = request
        self.control = control
        if newest := whole_number(request.POST.get("newest")):
            # Instances that arrived while the question was on screen were not agreed to.
            chosen = chosen.filter(pk__lte=newest)
        self.chosen = chosen.select_related(None).only(*_FIELDS)
        self.errors: list[str] = []

    def respond(self, back: str, subject: WorkflowInstance | None = None) -> HttpResponse | None:
        """The question, or None once the work is done. `subject` is given for a lone instance."""
        candidates = self.chosen.filter(APPLIES_TO[self.control.name].q)
        if self.control.asks_first and "post" not in self.request.POST and candidates.exists():
            return self._ask(candidates, back, subject)
        total = self.chosen.count()
        changed = sum(self._apply(pks) for pks in _batches(candidates))
        self._report(changed, total - changed, subject)
        return None

    def _ask(
        self, candidates: Instances, back: str, subject: WorkflowInstance | None
    ) -> HttpResponse:
        count = candidates.count()
        posted = self.request.POST
        carried = ("action", "select_across", ACTION_CHECKBOX_NAME)
        hidden = [(name, value) for name in carried for value in posted.getlist(name)]
        facts = {"verb": self.control.label, "what": subject or _instances(count)}
        context = {
            "title": _("%(verb)s %(what)s?") % facts,
            "original": subject or self.control.label,
            "control": self.control,
            "named": () if subject else candidates.order_by("-pk")[:_NAMED],
            "more": max(count - _NAMED, 0),
            "skipped": self.chosen.count() - count,
            "hidden": [*hidden, ("newest", str(candidates.aggregate(pk=Max("pk"))["pk"]))],
            "back": back,
        }
        return self.admin.page(self.request, "confirm", context)

    def _apply(self, pks: list[int]) -> int:
        try:
            with caller_session().atomic():
                return self._apply_and_log(pks)
        except WorkflowError as error:
            if len(pks) > 1:
                return sum(self._apply([pk]) for pk in pks)
            self.errors.append(f"{self.chosen.filter(pk=pks[0]).first()}: {error}")
            return 0

    def _apply_and_log(self, pks: list[int]) -> int:
        admin, request, control = self.admin, self.request, self.control
        rows = WorkflowInstance.objects.filter(pk__in=pks).order_by("pk")
        instances = [
            instance
            for instance in rows.select_for_update(no_key=True).only(*_FIELDS)
            if control.applies(instance) and admin.allows(request, control.permission, instance)
        ]
        # Afresh: given two lists of keys, PostgreSQL scans the whole table.
        rows = WorkflowInstance.objects.filter(pk__in=[instance.pk for instance in instances])
        if control is DELETE:
            admin.log_deletions(request, instances)  # type: ignore[arg-type]
            admin.delete_queryset(request, rows)
            return len(instances)
        if getattr(rows, control.name)() < len(instances):
            instances = [each for each in rows.only(*_FIELDS) if not control.applies(each)]
        assert request.user.pk is not None
        LogEntry.objects.log_actions(request.user.pk, instances, CHANGE, f"{control.done}.")
        return len(instances)

    def _report(self, changed: int, skipped: int, subject: WorkflowInstance | None) -> None:
        def say(text: str, level: int) -> None:
            self.admin.message_user(self.request, text, level)

        if changed:
            facts = {"done": self.control.done, "what": subject or _instances(changed)}
            say(_("%(done)s %(what)s.") % facts, messages.SUCCESS)
        for error in self.errors[:_ERRORS_SHOWN]:
            say(error, messages.ERROR)
        if skipped > 0 and not (subject and self.errors):
            facts = {"verb": self.control.label, "what": subject or _instances(skipped)}
            text = _("Left %(what)s unchanged: “%(verb)s” does not apply, or is not allowed.")
            say(text % facts, messages.WARNING)


def _batches(instances: Instances) -> Iterator[list[int]]:
    pks = sorted(set(instances.order_by().values_list("pk", flat=True)))
    for start in range(0, len(pks), _AT_ONCE):
        yield pks[start : start + _AT_ONCE]


def _instances(count: int) -> str:
    text = ngettext("%(count)s instance", "%(count)s instances", count)
    return text % {"count": number_format(count, force_grouping=True)}
