"""One sentence on what an instance is doing now."""

from __future__ import annotations

from datetime import datetime, timedelta
from typing import NamedTuple

from django.utils import timezone
from django.utils.formats import date_format
from django.utils.text import Truncator
from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from ..models import WorkflowInstance, WorkflowStep
from ..status import CALLBACK_KINDS, Admission, Status, StepKind, StepStatus
from ..values.durations import format_duration
from ..values.instants import as_aware
from .snapshot import CHILD_KINDS, Snapshot, failed_numbers


class Summary(NamedTuple):
    sentence: str
    step_key: str | None = None
    stuck: bool = False
    """No live runner could take it further."""


def summarize(instance: WorkflowInstance) -> Summary:
    return Summarizer([instance]).summarize(instance)


class Summarizer(Snapshot):
    def summarize(self, instance: WorkflowInstance) -> Summary:
        step, others = self.position(instance) or (None, 0)
        key = step.key if step else None
        if instance.is_finished:
            return Summary(_ending(instance, step), key)
        if instance.status == Status.PAUSED:
            return Summary(_("Paused: no step starts until it is resumed."), key)
        doing = self._doing(instance, step, others)
        if instance.cancel_requested:
            doing = _("%(doing)s, while being cancelled") % {"doing": doing}
        if obstacle := self._obstacle(instance):
            sentence = _("%(doing)s, but %(obstacle)s.") % {"doing": doing, "obstacle": obstacle}
            return Summary(sentence, key, stuck=True)
        return Summary(_("%(doing)s.") % {"doing": doing}, key)

    def _doing(self, instance: WorkflowInstance, step: WorkflowStep | None, others: int) -> str:
        if step and step.status == StepStatus.RUNNING:
            return _among(self._running_for(step), others)
        if instance.status == Status.ACTIVE and not self.runner(instance):
            text = _("Ready to run for %(duration)s")
            if instance.admission not in (None, Admission.HOLDS_SLOT):
                text = _("Queued for %(duration)s under its workflow's limits")
            return text % {"duration": _span(instance.due_at or instance.updated_at, self.now)}
        if step and step.status == StepStatus.WAITING and (waiting := self._waiting_for(step)):
            return _among(waiting, others)
        if instance.status == Status.ACTIVE:
            return _("Running")
        if instance.due_at:
            # A delayed start, or an asyncio sleep, which need not have a row until it ends.
            return _("Due to run %(when)s") % {"when": self._soon(instance.due_at)}
        return _("Waiting for its turn")

    def _running_for(self, step: WorkflowStep) -> str:
        facts = {
            "step": step.parts.name,
            "attempt": step.attempts + 1,
            "duration": _span(step.started_at or step.created_at, self.now),
        }
        if step.attempts:
            return _("Running attempt %(attempt)d of “%(step)s” for %(duration)s") % facts
        return _("Running “%(step)s” for %(duration)s") % facts

    def _waiting_for(self, step: WorkflowStep) -> str | None:
        facts: dict[str, object] = {"step": step.parts.name, "event": step.event_type}
        if step.event_key is not None:
            facts["event"] = f"{step.event_type} ({step.event_key})"
        if step.kind in CHILD_KINDS:
            return _("Waiting for the children of “%(step)s”") % facts
        if step.wake_at is None:
            return _("Waiting for %(event)s") % facts if step.kind == StepKind.EVENT else None
        if step.kind in CALLBACK_KINDS:
            facts |= {"next": step.attempts + 1, "of": step.max_attempts}
            facts["when"] = self._soon(step.wake_at)
            return _("Retrying “%(step)s”: attempt %(next)d of %(of)d %(when)s") % facts
        facts["time"] = self._clock(step.wake_at)
        if step.kind == StepKind.EVENT:
            return _("Waiting for %(event)s until %(time)s") % facts
        if step.kind == StepKind.TIMER:
            return _("Waiting for an asyncio timer until %(time)s") % facts
        return _("Sleeping in “%(step)s” until %(time)s") % facts

    def _obstacle(self, instance: WorkflowInstance) -> str | None:
        if not self.runners:
            return _("no runner is alive")
        wanted = [instance.workflow_name, instance.version]
        able = [runner for runner in self.runners.values() if wanted in runner.workflows]
        if not able:
            return _("no live runner has version %(version)d") % {"version": instance.version}
        holder = self.runner(instance)
        if holder.is_stalled if holder else all(runner.is_stalled for runner in able):
            return _("its runner is stalled")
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


def _ending(instance: WorkflowInstance, step: WorkflowStep | None) -> str:
    began = instance.started_at or instance.created_at
    took = {"duration": _span(began, instance.completed_at or instance.updated_at)}
    if instance.status == Status.COMPLETE:
        return _("Completed in %(duration)s.") % took
    if instance.status == Status.TERMINATED and instance.error_name == "Cancelled":
        return _("Cancelled after %(duration)s.") % took
    if instance.status == Status.TERMINATED:
        return _("Terminated after %(duration)s.") % took
    error = ": ".join(filter(None, (instance.error or {}).values()))
    facts = {"error": Truncator(" ".join(error.split())).chars(160)}
    if step and step.number in failed_numbers(instance):
        return _("Failed at “%(step)s” with %(error)s") % (facts | {"step": step.parts.name})
    return _("Failed with %(error)s") % facts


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
