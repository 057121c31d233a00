"""Pausing, cancelling, restarting and the like, for any number of instances.

Each method skips the instances that it does not apply to, and gives the number changed. Raising a
row's `token` takes it from its runner, whose later commits then fail the fence.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any

from django.db import transaction
from django.db.models import Case, Exists, F, OuterRef, Q, Value, When

from ..db.fields import InstantField
from ..db.notify import wake_runners
from ..engine.records import CANCELLED
from ..errors import FailedStepNotRetryable
from ..registry import registry
from ..values.durations import Duration, parse_duration
from ..values.twins import alters_data, async_twin
from .history import WorkflowEmission, WorkflowEvent, WorkflowStep
from .hooks import announce
from .lanes import UNSEATED, assign_lanes
from .plumbing import ChildLink, Wake
from .status import UNFINISHED
from .tables import PrimaryQuerySet, caller_session

if TYPE_CHECKING:
    from .instance import WorkflowInstance  # noqa: F401 - named in the base class.

_AT_ONCE = 500
_EVENT_IDS_KEPT = timedelta(days=7)
"""A sender may repeat an event that an earlier run of an endless workflow has consumed."""
_DISOWNED: dict[str, Any] = {"runner_id": None, "token": F("token") + 1, "crashes": 0}
_NO_LANE = dict.fromkeys(["limit_key", "admission"])
_NO_OUTCOME = dict.fromkeys(
    [
        "output_json",
        "error_json",
        "error_name",
        "traceback",
        "failed_steps",
        "unreached_json",
        "completed_at",
    ]
)


class InstanceQuerySet(PrimaryQuerySet["WorkflowInstance"]):
    @alters_data
    def pause(self) -> int:
        def apply(rows: InstanceQuerySet, now: datetime) -> int:
            return rows.update(status="paused", updated_at=now)

        return self._change(Q(status__in=["active", "waiting"]), apply)

    @alters_data
    def resume(self) -> int:
        def apply(rows: InstanceQuerySet, now: datetime) -> int:
            not_yet = Q(started_at=None) & (Q(due_at=None) | Q(due_at__gt=now))
            early = rows.filter(not_yet).update(status="waiting", updated_at=now)
            return early + rows.filter(status="paused")._activate(now)

        return self._change(Q(status="paused"), apply)

    @alters_data
    def cancel(self) -> int:
        def apply(rows: InstanceQuerySet, now: datetime) -> int:
            # These have nothing to undo, and might wait for days for a slot in which to say so.
            queued = rows.filter(status__in=UNFINISHED, started_at=None, limit_key__isnull=False)
            if ended := queued.update(error_json=CANCELLED, error_name="Cancelled"):
                queued.terminate()
                rows = rows.exclude(status="terminated")
            rows.filter(status="errored").update(**_NO_OUTCOME, **_DISOWNED, **UNSEATED)
            rows._awaited_children(cancelled=False).cancel()
            # The wake tells a runner that holds the instance.
            rows._post(Wake.Kind.NEWS)
            return ended + rows._activate(now, cancel_requested=True)

        return self._change(Q(status__in=[*UNFINISHED, "errored"]), apply)

    @alters_data
    def terminate(self) -> int:
        def apply(rows: InstanceQuerySet, now: datetime) -> int:
            ending = {"status": "terminated", "due_at": None, "completed_at": now}
            changed = rows.update(**ending, **_DISOWNED, updated_at=now)
            rows._awaited_children().terminate()
            waits = WorkflowStep.objects.filter(instance__in=rows, status="waiting")
            waits.update(status="abandoned", updated_at=now)
            rows.filter(awaited=True)._post(Wake.Kind.ENDED)
            announce("terminal", rows)
            return changed

        return self._change(Q(status__in=UNFINISHED), apply)

    @alters_data
    def restart(self) -> int:
        def apply(rows: InstanceQuerySet, now: datetime) -> int:
            rows._move_to_highest_version()
            WorkflowEvent.objects.filter(instance__in=rows).delete()
            changed = rows._begin_again(now, state_json=None, started_at=None, **_NO_LANE)
            announce("restarted", rows)
            return changed

        return self._change(Q(), apply)

    @alters_data
    def retry_failed_step(self, delay: Duration | None = None) -> int:
        pause = timedelta(0) if delay is None else parse_duration(delay)

        def apply(rows: InstanceQuerySet, now: datetime) -> int:
            steps = {pk: text or "[]" for pk, text in rows.values_list("pk", "failed_steps")}
            parents = ChildLink.objects.filter(parent__in=rows).values_list("parent", flat=True)
            for pk in set(parents):
                if not self._retry_children(pk, json.loads(steps[pk]), delay):
                    del steps[pk]
            for numbers in set(steps.values()):
                pks = [pk for pk, each in steps.items() if each == numbers]
                failed = WorkflowStep.objects.filter(instance__in=pks, status="errored")
                _reopen(failed.filter(number__in=json.loads(numbers)), now, pause)
            return rows.filter(pk__in=list(steps)).update(
                **_NO_OUTCOME,
                **_DISOWNED,
                **UNSEATED,
                status="waiting" if pause else "active",
                due_at=now + pause,
                updated_at=now,
            )

        return self._change(Q(status="errored", failed_steps__isnull=False), apply)

    @alters_data
    def delete(self) -> tuple[int, dict[str, int]]:
        with caller_session().atomic():
            self._held_children().exclude(pk__in=self.values("pk")).terminate()
            self.filter(awaited=True)._post(Wake.Kind.ENDED)
            return super(InstanceQuerySet, self.only("pk")).delete()

    delete.queryset_only = True  # type: ignore[attr-defined]

    apause = async_twin(pause)
    aresume = async_twin(resume)
    acancel = async_twin(cancel)
    aterminate = async_twin(terminate)
    arestart = async_twin(restart)
    aretry_failed_step = async_twin(retry_failed_step)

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

    def _change(self, applies: Q, apply: Callable[[InstanceQuerySet, datetime], int]) -> int:
        """Lock the rows that a change applies to, some at a time and in order, and apply it."""
        session = caller_session()
        pks = sorted(self._among(self.values("pk")).filter(applies).values_list("pk", flat=True))
        changed = 0
        for start in range(0, len(pks), _AT_ONCE):
            with session.atomic():
                rows = self._among(pks[start : start + _AT_ONCE]).filter(applies).order_by("pk")
                if locked := list(rows.select_for_update(no_key=True).values_list("pk", flat=True)):
                    changed += apply(self._among(locked), session.now())
        if changed:
            wake_runners(session.connection)
        return changed

    def _among(self, pks: Any) -> InstanceQuerySet:
        return InstanceQuerySet(self.model).filter(pk__in=pks)

    def _activate(self, now: datetime, **values: Any) -> int:
        return self.update(status="active", due_at=now, updated_at=now, **values)

    def _post(self, kind: Wake.Kind) -> None:
        pks: Iterable[int] = self.values_list("pk", flat=True)
        Wake.objects.bulk_create([Wake(instance_pk=pk, kind=kind) for pk in pks], batch_size=1000)

    def _awaited_children(self, cancelled: bool | None = None) -> InstanceQuerySet:
        parents = self if cancelled is None else self.filter(cancel_requested=cancelled)
        is_open = WorkflowStep.objects.filter(
            instance=OuterRef("parent"),
            number=OuterRef("step_number"),
            status__in=["waiting", "errored"],
        )
        links = ChildLink.objects.filter(Exists(is_open), parent__in=parents)
        return self._among(links.values("child"))

    def _held_children(self) -> InstanceQuerySet:
        """Those that wait for their turn, which only their links can give them."""
        links = ChildLink.objects.filter(parent__in=self.values("pk"), state="held")
        return self._among(links.values("child"))

    def _move_to_highest_version(self) -> None:
        for name in set(self.values_list("workflow_name", flat=True)):
            if (highest := registry.find(name)) is None:
                continue
            older = self.filter(workflow_name=name, version__lt=highest.version)
            for instance in older.only("params_json") if highest.params.typed else ():
                params_json = highest.encode_params(instance.params)
                self._among([instance.pk]).update(params_json=params_json)
            older.update(version=highest.version)

    def _begin_again(self, now: datetime, **values: Any) -> int:
        self._awaited_children().terminate()
        self._held_children().terminate()
        ChildLink.objects.filter(parent__in=self).delete()
        WorkflowStep.objects.filter(instance__in=self).delete()
        WorkflowEmission.objects.filter(instance__in=self).delete()
        fresh = {"status": "active", "due_at": now, "updated_at": now, "cancel_requested": False}
        generation = F("run_generation") + 1
        changed = self.update(**_NO_OUTCOME | _DISOWNED | fresh | values, run_generation=generation)
        assign_lanes(self)
        return changed

    def _retry_children(self, parent: int, steps: list[int], delay: Duration | None) -> bool:
        """Revive every failed child of these steps, or none if one is past help."""
        links = ChildLink.objects.filter(parent=parent, step_number__in=steps)
        children = self._among(links.values("child"))
        try:
            with transaction.atomic(self.db):
                children.retry_failed_step(delay)
                unfinished = children.filter(status__in=UNFINISHED)
                revived = links.filter(child__in=unfinished, state="ended")
                for step, at_once in set(
                    revived.exclude(at_once=None).values_list("step_number", "at_once")
                ):
                    self._hold(revived.filter(step_number=step).order_by("position")[at_once:])
                # One that was revived earlier may end before this commits, and go unheard.
                self._among(revived.values("child"))._post(Wake.Kind.ENDED)
                revived.update(state="running")
                if links.exclude(child__in=children.filter(status__in=[*UNFINISHED, "complete"])):
                    raise FailedStepNotRetryable
        except FailedStepNotRetryable:
            return False
        return True

    def _hold(self, links: Any) -> None:
        """Have revived children wait for their turn again."""
        self._among(links.values("child")).update(status="waiting", due_at=None)
        ChildLink.objects.filter(pk__in=links.values("pk")).update(state="held")


def _reopen(steps: Any, now: datetime, pause: timedelta) -> None:
    """A callback gets one more attempt. A wait, with its timeout cleared, gets a new deadline."""
    is_callback = Q(max_attempts__isnull=False)
    steps.update(
        status="waiting",
        sequence=None,
        max_attempts=Case(When(is_callback, F("attempts") + 1)),
        timeout_ms=Case(When(is_callback, F("timeout_ms"))),
        wake_at=Case(When(is_callback, Value(now + pause, InstantField()))),
        updated_at=now,
    )
