"""Steps as rows of bars on one time axis."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from django.utils.timezone import get_current_timezone
from django.utils.translation import gettext_lazy as _

from ..engine.keys import NEST, UNDO, ancestors, parse_key
from ..models import WorkflowEvent, WorkflowInstance, WorkflowStep
from ..status import CALLBACK_KINDS, OPEN_STEP, StepKind, StepStatus
from ..values.instants import as_aware
from .axis import Axis, Span, elapsed
from .stored import Shown

_DEEPEST = 6
_LAST_FAILURES_TOLD = 4
_TAGS: dict[str, object] = {
    StepKind.DO: "",
    StepKind.SLEEP: _("sleep"),
    StepKind.EVENT: _("event"),
    StepKind.INVOKE: _("child"),
    StepKind.INVOKE_MANY: _("children"),
    StepKind.START: _("child"),
    StepKind.UNDO: _("undo"),
}
_WAITS = (StepKind.SLEEP, StepKind.EVENT, StepKind.TIMER, StepKind.RESTART, StepKind.TIMEOUT)
_GROUPS = (StepKind.ALL, StepKind.MAP, StepKind.RACE, StepKind.ANY)
_STATUSES = {**dict(StepStatus.choices), "retrying": _("Retrying"), "cancelled": _("Cancelled")}


def _seconds(moment: datetime) -> float:
    return as_aware(moment).timestamp()


@dataclass
class Row:
    step: WorkflowStep
    result: Shown | None = None
    bars: list[tuple[str, Span]] = field(default_factory=list)
    duration: str = ""
    reached: str = ""

    def __post_init__(self) -> None:
        self.key, kind = self.step.key, self.step.kind
        self.name = self.key.rpartition(NEST)[2].partition(":")[2]
        self.tag = _TAGS.get(kind, kind)
        self.is_callback = kind in CALLBACK_KINDS
        self.shape = "wait" if kind in _WAITS else "group" if kind in _GROUPS else "work"
        # An undo is keyed under its step, but runs after everything else.
        self.around = [] if UNDO in self.key else ancestors(self.key)[::-1]
        branches = [each.name for each in map(parse_key, self.around) if each.kind == "branch"]
        self.branch = ".".join(branches)
        self.depth = min(len(self.around) - len(branches), _DEEPEST)
        self.failures: list[dict[str, Any]] = self.step.failures
        self.told_failures = self.failures[:1] + self.failures[1:][-_LAST_FAILURES_TOLD:]
        seen = set()
        for failure in self.told_failures:
            failure["repeated"] = failure["traceback"] in seen
            seen.add(failure["traceback"])

    @property
    def status(self) -> str:
        step = self.step
        if step.status == StepStatus.WAITING and self.is_callback and step.wake_at:
            return "retrying"
        return "cancelled" if step.status == StepStatus.ERRORED and step.cancelled else step.status

    @property
    def status_label(self) -> object:
        return _STATUSES[self.status]

    @property
    def attempts(self) -> int:
        """A row counts only those that have ended."""
        return self.step.attempts + (self.step.status == StepStatus.RUNNING)

    def stretches(self, now: float) -> Iterator[tuple[str, float, float]]:
        """What to draw, back to front: a style, a start and an end. The first spans the rest."""
        step, style = self.step, f"{self.shape} {self.status}"
        end = now if step.status in OPEN_STEP else _seconds(step.ended_at or step.updated_at)
        if self.failures and step.status == StepStatus.ERRORED:
            end = _seconds(self.failures[-1]["finished_at"])
        has_retried = self.failures and self.is_callback
        yield "backoff" if has_retried else style, _seconds(step.created_at), end
        for failure in self.failures:
            yield "work errored", _seconds(failure["started_at"]), _seconds(failure["finished_at"])
        if has_retried and step.status in (StepStatus.RUNNING, StepStatus.COMPLETED):
            # Rows that version 0.1 wrote do not say when their last attempt began.
            yield style, _seconds(step.started_at) if step.started_at else end, end


class Timeline:
    def __init__(
        self,
        instance: WorkflowInstance,
        rows: list[Row],
        events: Sequence[WorkflowEvent],
        now: datetime,
    ) -> None:
        end = _seconds(instance.completed_at or now)
        stretches = [list(row.stretches(end)) for row in rows]
        moments = [moment for each in stretches for _style, *ends in each for moment in ends]
        axis = Axis(moments or [end])
        zone = get_current_timezone()
        for row, drawn in zip(rows, stretches, strict=True):
            row.bars = [(style, axis.span(began, ended)) for style, began, ended in drawn]
            _style, began, ended = drawn[0]
            row.duration = elapsed(ended - began) if ended - began >= 0.001 else "< 1 ms"
            row.reached = f"{datetime.fromtimestamp(began, zone):%Y-%m-%d %H:%M:%S.%f}"[:-3]
        self.axis = axis
        self.length = elapsed(axis.times[-1] - axis.times[0])
        self.rows = _as_tree(rows)
        keys = {row.key for row in rows}
        # An event that was sent before the first step shown sits at the edge.
        self.events = [
            (event, axis.span(sent, sent).x)
            for event in events
            if axis.times[0] <= (sent := _seconds(event.created_at)) <= axis.times[-1]
            or event.consumed_by in keys
        ]


def _as_tree(rows: list[Row]) -> list[Row]:
    """Each step under those around it, and the steps of one branch together."""
    places: dict[str, int] = {}
    for row in rows:
        for key in (*row.around, row.key):
            parts = parse_key(key)
            is_branch = parts.kind == "branch" and parts.name.isdecimal()
            places.setdefault(key, int(parts.name) if is_branch else len(places))
    return sorted(rows, key=lambda row: [places[key] for key in (*row.around, row.key)])
