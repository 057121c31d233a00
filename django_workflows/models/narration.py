"""One sentence on what an instance is doing now."""

from __future__ import annotations

import json
from collections.abc import Iterable
from datetime import datetime, timedelta
from functools import reduce
from operator import or_
from typing import NamedTuple

from django.db.models import Case, Count, F, Q, When, Window
from django.db.models.functions import RowNumber
from django.utils import timezone
from django.utils.formats import date_format
from django.utils.text import Truncator
from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from ..engine.keys import parse_key
from ..registry import HOLDS_SLOT
from ..values.durations import format_duration
from ..values.instants import as_aware, to_datetime
from .history import WorkflowStep
from .instance import WorkflowInstance
from .runner import WorkflowRunner
from .tables import caller_session

_STEP_FIELDS = ("instance", "key", "attempts", "max_attempts", "wake_at", "event_type", "event_key")
# What a reader most wants to hear of comes first: a retry, an event, children, a sleep.
_INTEREST = Case(
    When(max_attempts__isnull=False, wake_at__isnull=False, then=1),
    When(event_type__isnull=False, then=2),
    When(max_attempts=None, attempts__gt=0, then=3),
    When(wake_at__isnull=False, then=4),
)


class Narration(NamedTuple):
    sentence: str
    step_key: str | None = None
    stuck: bool = False
    """No live runner could take it further."""


class Callback(NamedTuple):
    """A step's attempt that was running at its runner's last heartbeat."""

    key: str
    attempt: int
    started_at: datetime


def narrate(instance: WorkflowInstance) -> Narration:
    return Narrator([instance]).narrate(instance)


class Narrator:
    """Reads what it needs about all these instances in a fixed number of queries."""

    def __init__(self, instances: Iterable[WorkflowInstance]) -> None:
        instances = list(instances)
        self.now = caller_session().now()
        self.runners = {runner.pk: runner for runner in WorkflowRunner.objects.alive(self.now)}
        self._waits = _foremost_waits([each.pk for each in instances if not each.is_finished])
        self._failures = _failed_steps(instances)

    def callbacks(self, instance: WorkflowInstance) -> list[Callback]:
        runner = self.runners.get(instance.runner_id or 0)
        running = runner.activity.get(str(instance.pk), []) if runner else []
        callbacks = [Callback(key, attempt, to_datetime(at)) for key, attempt, at in running]
        return sorted(callbacks, key=lambda callback: callback.started_at)

    def narrate(self, instance: WorkflowInstance) -> Narration:
        if instance.is_finished:
            return self._ending(instance)
        if instance.status == "paused":
            step, _others = self._waits.get(instance.pk, (None, 0))
            return Narration(
                _("Paused: no step starts until it is resumed."), step.key if step else None
            )
        doing, key = self._doing(instance)
        if instance.cancel_requested:
            doing = _("%(doing)s, while being cancelled") % {"doing": doing}
        if obstacle := self._obstacle(instance):
            sentence = _("%(doing)s, but %(obstacle)s.") % {"doing": doing, "obstacle": obstacle}
            return Narration(sentence, key, stuck=True)
        return Narration(_("%(doing)s.") % {"doing": doing}, key)

    def _ending(self, instance: WorkflowInstance) -> Narration:
        began = instance.started_at or instance.created_at
        took = {"duration": _span(began, instance.completed_at or instance.updated_at)}
        if instance.status == "complete":
            return Narration(_("Completed in %(duration)s.") % took)
        if instance.status == "terminated" and instance.error_name == "Cancelled":
            return Narration(_("Cancelled after %(duration)s.") % took)
        if instance.status == "terminated":
            return Narration(_("Terminated after %(duration)s.") % took)
        error = ": ".join(filter(None, (instance.error or {}).values()))
        facts = {"error": Truncator(" ".join(error.split())).chars(160)}
        if key := self._failures.get(instance.pk):
            facts["step"] = parse_key(key).name
            return Narration(_("Failed at “%(step)s” with %(error)s") % facts, key)
        return Narration(_("Failed with %(error)s") % facts)

    def _doing(self, instance: WorkflowInstance) -> tuple[str, str | None]:
        step, others = self._waits.get(instance.pk, (None, 0))
        callbacks = [
            each
            for each in self.callbacks(instance)
            # The heartbeat may be older than the failure of that attempt.
            if not (step and step.key == each.key and step.attempts >= each.attempt)
        ]
        if callbacks:
            return _among(self._running(callbacks[-1]), len(callbacks) - 1), callbacks[-1].key
        if instance.status == "active" and instance.runner_id not in self.runners:
            waited = _span(instance.due_at or instance.updated_at, self.now)
            text = _("Ready to run for %(duration)s")
            if instance.admission not in (None, HOLDS_SLOT):
                text = _("Queued for %(duration)s under its workflow's limits")
            return text % {"duration": waited}, step.key if step else None
        if step:
            return _among(self._waiting(step), others), step.key
        if instance.status == "active":
            return _("Running"), None
        if instance.due_at:
            return _("Due to run %(when)s") % {"when": self._soon(instance.due_at)}, None
        return _("Waiting for its turn"), None

    def _running(self, callback: Callback) -> str:
        facts = {
            "step": parse_key(callback.key).name,
            "attempt": callback.attempt,
            "duration": _span(callback.started_at, self.now),
        }
        if callback.attempt > 1:
            return _("Running attempt %(attempt)d of “%(step)s” for %(duration)s") % facts
        return _("Running “%(step)s” for %(duration)s") % facts

    def _waiting(self, step: WorkflowStep) -> str:
        facts: dict[str, object] = {"step": step.parts.name, "event": step.event_type}
        if step.event_key is not None:
            facts["event"] = f"{step.event_type} ({step.event_key})"
        if step.wake_at is None:
            if step.event_type:
                return _("Waiting for %(event)s") % facts
            return _("Waiting for the children of “%(step)s”") % facts
        if step.max_attempts is not None:
            facts |= {"next": step.attempts + 1, "of": step.max_attempts}
            facts["when"] = self._soon(step.wake_at)
            return _("Retrying “%(step)s”: attempt %(next)d of %(of)d %(when)s") % facts
        facts["time"] = self._clock(step.wake_at)
        if step.event_type:
            return _("Waiting for %(event)s until %(time)s") % facts
        return _("Sleeping in “%(step)s” until %(time)s") % facts

    def _obstacle(self, instance: WorkflowInstance) -> str | None:
        if not self.runners:
            return _("no runner is alive")
        wanted = [instance.workflow_name, instance.version]
        if not any(wanted in runner.workflows for runner in self.runners.values()):
            return _("no live runner has version %(version)d") % {"version": instance.version}
        return None

    def _soon(self, moment: datetime) -> str:
        if as_aware(moment) <= self.now:
            return _("now")
        return _("in %(duration)s") % {"duration": _span(self.now, moment)}

    def _clock(self, moment: datetime) -> str:
        local = timezone.localtime(as_aware(moment))
        distance = abs(local - self.now)
        if distance < timedelta(hours=1):
            return date_format(local, "H:i:s")
        return date_format(local, "D H:i" if distance < timedelta(days=6) else "j M Y H:i")


def _span(start: datetime, end: datetime) -> str:
    seconds = max(as_aware(end).timestamp() - as_aware(start).timestamp(), 0)
    return format_duration(timedelta(seconds=round(seconds, 3 if seconds < 1 else 0)))


def _among(doing: str, others: int) -> str:
    if not others:
        return doing
    text = ngettext(
        "%(doing)s (+%(count)d other step)", "%(doing)s (+%(count)d other steps)", others
    )
    return text % {"doing": doing, "count": others}


def _foremost_waits(pks: list[int]) -> dict[int, tuple[WorkflowStep, int]]:
    """Each instance's most telling wait, and how many more it has."""
    waits = WorkflowStep.objects.filter(instance__in=pks, status="waiting").only(*_STEP_FIELDS)
    order = [F(name).asc(nulls_last=True) for name in ("interest", "wake_at", "number")]
    foremost = (
        waits.alias(interest=_INTEREST)
        .filter(interest__isnull=False)
        .annotate(
            place=Window(RowNumber(), "instance", order), waits=Window(Count("*"), "instance")
        )
        .filter(place=1)
        .order_by()
    )
    return {step.instance_id: (step, step.waits - 1) for step in foremost}


def _failed_steps(instances: list[WorkflowInstance]) -> dict[int, str]:
    """The key of the innermost step behind each instance's error."""
    blamed = [
        Q(instance=each.pk, number=max(numbers))
        for each in instances
        if (numbers := json.loads(each.failed_steps or "[]"))
    ]
    if not blamed:
        return {}
    return dict(WorkflowStep.objects.filter(reduce(or_, blamed)).values_list("instance", "key"))
