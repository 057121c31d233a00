"""Pausing, cancelling, restarting and the like, for any number of instances.

Each method skips the instances that it does not apply to, and gives the number changed. A new
operation needs a line in `APPLIES_TO`, a method here, and one on `WorkflowInstance`.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, Self

from django.db import transaction
from django.db.models import Case, F, Q, Value, When

from ..async_methods import alters_data, async_method
from ..db.fields import InstantField
from ..db.notify import wake_runners
from ..engine.records import CANCELLED
from ..errors import FailedStepNotRetryable
from ..registry import registry
from ..serialization.codec import decode
from ..status import CALLBACK_KINDS, FINISHED, OPEN_STEP, UNFINISHED, Status, StepStatus
from ..values.durations import Duration, parse_duration
from .ending import DISOWNED, NO_OUTCOME, end, wake_parents
from .history import WorkflowEmission, WorkflowEvent, WorkflowStep
from .hooks import queue_hooks
from .links import ChildLink
from .notices import changing
from .partitions import NO_PARTITION, RELEASE_SLOT, assign_partitions
from .tables import M, PrimaryQuerySet, caller_session
from .wakes import Wake, post_wakes

_AT_ONCE = 500
_EVENT_IDS_KEPT = timedelta(days=7)
"""A sender may repeat an event that an earlier run of an endless workflow has consumed."""
_RESET: dict[str, Any] = {**DISOWNED, **NO_OUTCOME, "crashes": 0}
"""For an instance that goes on after it had ended, or begins again."""


@dataclass(frozen=True)
class Precondition:
    """Which instances an operation applies to."""

    statuses: tuple[str, ...]
    needs: str | None = None
    """A column that must also have a value."""

    @property
    def q(self) -> Q:
        has_value = {f"{self.needs}__isnull": False} if self.needs else {}
        return Q(status__in=self.statuses, **has_value)

    def holds_for(self, instance: Any) -> bool:
        has_value = self.needs is None or getattr(instance, self.needs) is not None
        return instance.status in self.statuses and has_value


APPLIES_TO: Mapping[str, Precondition] = {
    "pause": Precondition((Status.ACTIVE, Status.WAITING)),
    "resume": Precondition((Status.PAUSED,)),
    "cancel": Precondition((*UNFINISHED, Status.ERRORED)),
    "terminate": Precondition(UNFINISHED),
    "restart": Precondition((*UNFINISHED, *FINISHED)),
    "retry_failed_step": Precondition((Status.ERRORED,), needs="failed_steps"),
    # For front ends only. Like Django's, `QuerySet.delete()` deletes whatever it is given.
    "delete": Precondition(FINISHED),
}
"""By the name of the method, which instances and their querysets both have."""


class Operations(PrimaryQuerySet[M]):
    """The methods of `InstanceQuerySet`. Generic, so that this module need not import its model."""

    @alters_data
    def pause(self) -> int:
        def apply(rows: Self, now: datetime) -> int:
            return rows.update(status=Status.PAUSED, updated_at=now)

        return self._change("pause", apply)

    @alters_data
    def resume(self) -> int:
        def apply(rows: Self, now: datetime) -> int:
            not_yet = Q(started_at=None) & (Q(due_at=None) | Q(due_at__gt=now))
            early = rows.filter(not_yet).update(status=Status.WAITING, updated_at=now)
            return early + rows.filter(status=Status.PAUSED)._activate(now)

        return self._change("resume", apply)

    @alters_data
    def cancel(self) -> int:
        def apply(rows: Self, now: datetime) -> int:
            # These have nothing to undo, and might wait for days for a slot in which to say so.
            queued = rows.filter(status__in=UNFINISHED, started_at=None, limit_key__isnull=False)
            if ended := queued.update(error_json=CANCELLED, error_name="Cancelled"):
                queued.terminate()
                rows = rows.exclude(status=Status.TERMINATED)
            rows.filter(status=Status.ERRORED).update(**_RESET, **RELEASE_SLOT)
            rows._awaited_children(cancelled=False).cancel()
            # The wake keeps a passage that has not heard of this from suspending.
            post_wakes(rows, Wake.Kind.WAKE_UP)
            return ended + rows._activate(now, cancel_requested=True)

        return self._change("cancel", apply)

    @alters_data
    def terminate(self) -> int:
        def apply(rows: Self, now: datetime) -> int:
            changed = end(rows, Status.TERMINATED, now, crashes=0)
            rows._awaited_children().terminate()
            steps = WorkflowStep.objects.filter(
                instance__in=rows.values("pk"), status__in=OPEN_STEP
            )
            steps.update(status=StepStatus.ABANDONED, ended_at=now, updated_at=now)
            return changed

        return self._change("terminate", apply)

    @alters_data
    def restart(self) -> int:
        def apply(rows: Self, now: datetime) -> int:
            rows._move_to_highest_version()
            WorkflowEvent.objects.filter(instance__in=rows.values("pk")).delete()
            changed = rows._begin_again(now, state_json=None, started_at=None, **NO_PARTITION)
            queue_hooks("restarted", rows)
            return changed

        return self._change("restart", apply)

    @alters_data
    def retry_failed_step(self, delay: Duration | None = None) -> int:
        pause = timedelta(0) if delay is None else parse_duration(delay)

        def apply(rows: Self, now: datetime) -> int:
            steps = {pk: text or "[]" for pk, text in rows.values_list("pk", "failed_steps")}
            parents = ChildLink.objects.filter(parent__in=rows.values("pk")).values_list(
                "parent", flat=True
            )
            for pk in set(parents):
                if not self._retry_children(pk, json.loads(steps[pk]), delay):
                    del steps[pk]
            for numbers in set(steps.values()):
                pks = [pk for pk, each in steps.items() if each == numbers]
                failed = WorkflowStep.objects.filter(instance__in=pks, status=StepStatus.ERRORED)
                _reopen(failed.filter(number__in=json.loads(numbers)), now, pause)
            return rows.filter(pk__in=list(steps)).update(
                **_RESET,
                **RELEASE_SLOT,
                status=Status.WAITING if pause else Status.ACTIVE,
                due_at=now + pause,
                updated_at=now,
            )

        return self._change("retry_failed_step", apply)

    @alters_data
    def delete(self) -> tuple[int, dict[str, int]]:
        with caller_session().atomic(), changing(self._among(self.values("pk"))):
            self._held_children().exclude(pk__in=self.values("pk")).terminate()
            wake_parents(self)
            return super(Operations, self.only("pk")).delete()

    delete.queryset_only = True  # type: ignore[attr-defined]

    apause = async_method(pause)
    aresume = async_method(resume)
    acancel = async_method(cancel)
    aterminate = async_method(terminate)
    arestart = async_method(restart)
    aretry_failed_step = async_method(retry_failed_step)

    def continue_as_new(self, params_json: str, version: int) -> None:
        """For the runner that holds these instances."""
        now = caller_session().now()
        consumed = WorkflowEvent.objects.filter(instance__in=self, consumed_by__isnull=False)
        consumed.filter(Q(event_id=None) | Q(created_at__lt=now - _EVENT_IDS_KEPT)).delete()
        self._begin_again(
            now,
            params_json=params_json,
            version=version,
            status=F("status"),
            cancel_requested=F("cancel_requested"),
        )

    continue_as_new.queryset_only = True  # type: ignore[attr-defined]

    def _change(self, operation: str, apply: Callable[[Self, datetime], int]) -> int:
        """Lock the rows that an operation applies to, some at a time and in order, and apply it."""
        session, applies = caller_session(), APPLIES_TO[operation].q
        pks = sorted(self._among(self.values("pk")).filter(applies).values_list("pk", flat=True))
        changed = 0
        for start in range(0, len(pks), _AT_ONCE):
            rows = self._among(pks[start : start + _AT_ONCE]).filter(applies)
            with session.atomic(), changing(rows) as locked:
                if locked:
                    changed += apply(self._among(locked), session.now())
        if changed:
            wake_runners(session.connection)
        return changed

    def _among(self, pks: Any) -> Self:
        return type(self)(self.model).filter(pk__in=pks)

    def _activate(self, now: datetime, **values: Any) -> int:
        return self.update(status=Status.ACTIVE, due_at=now, updated_at=now, **values)

    def _awaited_children(self, cancelled: bool | None = None) -> Self:
        parents = self if cancelled is None else self.filter(cancel_requested=cancelled)
        links = ChildLink.objects.filter(parent__in=parents.values("pk")).awaiting()
        return self._among(links.values("child"))

    def _held_children(self) -> Self:
        """Those that `limit=` holds back. Only their links can start them."""
        links = ChildLink.objects.filter(parent__in=self.values("pk"), state=ChildLink.State.HELD)
        return self._among(links.values("child"))

    def _move_to_highest_version(self) -> None:
        for name in set(self.values_list("workflow_name", flat=True)):
            if (highest := registry.find(name)) is None:
                continue
            older = self.filter(workflow_name=name, version__lt=highest.version)
            for pk, text in older.values_list("pk", "params_json") if highest.params.typed else ():
                params_json = highest.encode_params(decode(text))
                self._among([pk]).update(params_json=params_json)
            older.update(version=highest.version)

    def _begin_again(self, now: datetime, **values: Any) -> int:
        self._awaited_children().terminate()
        self._held_children().terminate()
        ChildLink.objects.filter(parent__in=self).delete()
        WorkflowStep.objects.filter(instance__in=self).delete()
        WorkflowEmission.objects.filter(instance__in=self).delete()
        fresh = {
            "status": Status.ACTIVE,
            "due_at": now,
            "updated_at": now,
            "cancel_requested": False,
        }
        generation = F("run_generation") + 1
        changed = self.update(**_RESET | fresh | values, run_generation=generation)
        assign_partitions(self)
        return changed

    def _retry_children(self, parent: int, steps: list[int], delay: Duration | None) -> bool:
        """Revive every failed child of these steps, or none if one is past help."""
        links = ChildLink.objects.filter(parent=parent, step_number__in=steps)
        children = self._among(links.values("child"))
        try:
            with transaction.atomic(self.db):
                children.retry_failed_step(delay)
                unfinished = children.filter(status__in=UNFINISHED)
                revived = links.filter(child__in=unfinished, state=ChildLink.State.ENDED)
                for step, at_once in set(
                    revived.exclude(at_once=None).values_list("step_number", "at_once")
                ):
                    self._hold(revived.filter(step_number=step).order_by("position")[at_once:])
                # One that was revived earlier may end before this commits, and go unheard.
                post_wakes(self._among(revived.values("child")), Wake.Kind.ENDED)
                revived.update(state=ChildLink.State.RUNNING)
                if links.exclude(
                    child__in=children.filter(status__in=[*UNFINISHED, Status.COMPLETE])
                ):
                    raise FailedStepNotRetryable
        except FailedStepNotRetryable:
            return False
        return True

    def _hold(self, links: Any) -> None:
        """Have revived children wait for their siblings again."""
        self._among(links.values("child")).update(status=Status.WAITING, due_at=None)
        ChildLink.objects.filter(pk__in=links.values("pk")).update(state=ChildLink.State.HELD)


def _reopen(steps: Any, now: datetime, pause: timedelta) -> None:
    """A callback gets one more attempt. A wait, with its timeout cleared, gets a new deadline."""
    is_callback = Q(kind__in=CALLBACK_KINDS)
    steps.update(
        status=StepStatus.WAITING,
        ended_at=None,
        sequence=None,
        max_attempts=Case(When(is_callback, F("attempts") + 1)),
        timeout_ms=Case(When(is_callback, F("timeout_ms"))),
        wake_at=Case(When(is_callback, Value(now + pause, InstantField()))),
        updated_at=now,
    )
