"""Which step each instance is at. The admin, the HTTP API and the command all ask here."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime
from functools import cached_property, reduce
from operator import or_
from typing import NamedTuple

from django.db.models import Case, Count, F, OuterRef, Q, QuerySet, Subquery, When, Window
from django.db.models.functions import RowNumber

from ..engine.keys import parse_key
from ..models import WorkflowInstance, WorkflowRunner, WorkflowStep
from ..models.tables import caller_session
from ..status import CALLBACK_KINDS, OPEN_STEP, StepKind, StepStatus
from ..values.instants import as_aware, to_datetime

CHILD_KINDS = (StepKind.INVOKE, StepKind.INVOKE_MANY)

# Of several open steps, a reader most wants to hear of the first in this order. Groups, and
# callbacks that only wait for the steps inside them, have no rank.
_RANK = Case(
    When(kind__in=CALLBACK_KINDS, wake_at__isnull=False, then=1),
    When(kind=StepKind.EVENT, then=2),
    When(kind__in=CHILD_KINDS, then=3),
    When(wake_at__isnull=False, then=4),
    When(status=StepStatus.RUNNING, then=5),
)


class Position(NamedTuple):
    step: WorkflowStep
    others: int = 0
    """How many more steps are running, or if this one waits, are waiting."""


def steps_of(instance: WorkflowInstance) -> QuerySet[WorkflowStep]:
    """Naming the run lets the index on (instance, run, number) give them in order."""
    return instance.steps.filter(run=instance.run_generation)


def failed_numbers(instance: WorkflowInstance) -> list[int]:
    """The steps that a retry would reopen. The innermost has the highest number."""
    numbers: list[int] = json.loads(instance.failed_steps or "[]")
    return numbers


class Snapshot:
    """Reads about all these instances in a fixed number of queries, each when first needed."""

    def __init__(self, instances: Iterable[WorkflowInstance]) -> None:
        self._instances = list(instances)

    @cached_property
    def now(self) -> datetime:
        return caller_session().now()

    @cached_property
    def runners(self) -> dict[int, WorkflowRunner]:
        return {runner.pk: runner for runner in WorkflowRunner.objects.alive(self.now)}

    def runner(self, instance: WorkflowInstance) -> WorkflowRunner | None:
        """The runner that holds the instance, if that is alive."""
        return self.runners.get(instance.runner_id) if instance.runner_id else None

    def position(self, instance: WorkflowInstance) -> Position | None:
        """The step that is running, or else waited at, or else failed at, or else the last."""
        return self._positions.get(instance.pk)

    def running(self, instance: WorkflowInstance) -> list[WorkflowStep]:
        """The callbacks that are running now, oldest first. One with no row has no `pk`."""
        return self._running.get(instance.pk, [])

    def correct(self, instance: WorkflowInstance, steps: Iterable[WorkflowStep]) -> None:
        """Set the `status` of these open steps, in memory, to what is true now.

        A row still says `running` after its runner has died, though the step then waits for
        another. And it still says `waiting` during a retry of an atomic step.
        """
        running = {step.key: step for step in self.running(instance)}
        for step in steps:
            if step.status in OPEN_STEP and step.key in running:
                step.status, step.started_at = StepStatus.RUNNING, running[step.key].started_at
            elif step.status == StepStatus.RUNNING and not self.runner(instance):
                step.status = StepStatus.WAITING

    @cached_property
    def _running(self) -> dict[int, list[WorkflowStep]]:
        held = {each.pk: runner for each in self._instances if (runner := self.runner(each))}
        if not held:
            return {}
        # An atomic step's writes show only when it ends, so only heartbeats tell of it.
        reported = {
            (pk, key): (attempt, to_datetime(began))
            for pk, runner in held.items()
            for key, attempt, began in runner.activity.get(str(pk), [])
        }
        wanted = Q(status=StepStatus.RUNNING) | Q(key__in={key for _pk, key in reported})
        rows = {(row.instance_id, row.key): row for row in _steps(wanted, instance__in=list(held))}
        for (pk, key), (attempt, began) in reported.items():
            blank = WorkflowStep(instance_id=pk, key=key, kind=parse_key(key).kind)
            blank.status, blank.attempts, blank.created_at = StepStatus.WAITING, attempt - 1, began
            step = rows.setdefault((pk, key), blank)
            # A heartbeat can be a second old, and the row may know that the attempt has ended.
            if step.status == StepStatus.WAITING and step.attempts < attempt:
                step.status, step.started_at = StepStatus.RUNNING, began
        running = defaultdict(list)
        for step in sorted(rows.values(), key=lambda s: as_aware(s.started_at or s.created_at)):
            if step.status == StepStatus.RUNNING:
                running[step.instance_id].append(step)
        return running

    @cached_property
    def _positions(self) -> dict[int, Position]:
        found = {pk: Position(steps[-1], len(steps) - 1) for pk, steps in self._running.items()}
        for search in (_waiting, _failed, _last):
            if left := [each for each in self._instances if each.pk not in found]:
                found |= {position.step.instance_id: position for position in search(left)}
        for instance in self._instances:
            if instance.pk in found:
                self.correct(instance, [found[instance.pk].step])
        return found


def _steps(*conditions: Q, **filters: object) -> QuerySet[WorkflowStep]:
    rows = WorkflowStep.objects.filter(*conditions, **filters)
    return rows.defer("result_json", "failures_json").order_by()


def _waiting(instances: list[WorkflowInstance]) -> list[Position]:
    pks = [each.pk for each in instances if not each.is_finished]
    if not pks:
        return []
    order = [F(name).asc(nulls_last=True) for name in ("rank", "wake_at", "number")]
    waits = Count("pk", filter=Q(status=StepStatus.WAITING))
    foremost = (
        _steps(instance__in=pks, status__in=OPEN_STEP)
        .alias(rank=_RANK)
        .filter(rank__isnull=False)
        .annotate(place=Window(RowNumber(), "instance", order), waits=Window(waits, "instance"))
        .filter(place=1)
    )
    return [Position(step, max(step.waits - 1, 0)) for step in foremost]


def _failed(instances: list[WorkflowInstance]) -> list[Position]:
    innermost = [
        Q(instance=each.pk, run=each.run_generation, number=max(numbers))
        for each in instances
        if (numbers := failed_numbers(each))
    ]
    return [Position(step) for step in _steps(reduce(or_, innermost))] if innermost else []


def _last(instances: list[WorkflowInstance]) -> list[Position]:
    latest = WorkflowStep.objects.filter(instance=OuterRef("pk")).order_by("-run", "-number")
    owners = WorkflowInstance.objects.filter(pk__in=[each.pk for each in instances])
    pks = owners.values(last=Subquery(latest.values("pk")[:1]))
    return [Position(step) for step in _steps(pk__in=pks)]
