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
from ..models.narration import Callback
from ..models.status import StepStatus
from ..values.instants import as_aware
from .axis import Axis, Span, elapsed
from .stored import Shown

_DEEPEST = 6
_LAST_FAILURES_TOLD = 4
_KINDS = {
    "sleep": _("sleep"),
    "waitForEvent": _("event"),
    "invoke": _("child"),
    "invokeMany": _("children"),
    "start": _("child"),
    "undo": _("undo"),
    "do": "",
}
_SHAPES = {
    **dict.fromkeys(["sleep", "waitForEvent", "timeout"], "wait"),
    **dict.fromkeys(["all", "race", "any"], "group"),
}
_STATUSES = {**dict(StepStatus.choices), "running": _("Running"), "retrying": _("Retrying")}


def _seconds(moment: datetime) -> float:
    return as_aware(moment).timestamp()


@dataclass
class Row:
    key: str
    step: WorkflowStep | None = None
    callback: Callback | None = None
    result: Shown | None = None
    bars: list[tuple[str, Span]] = field(default_factory=list)
    duration: str = ""
    reached: str = ""

    def __post_init__(self) -> None:
        parts = parse_key(self.key)
        self.name = self.key.rpartition(NEST)[2].partition(":")[2]
        self.kind = _KINDS.get(parts.kind, parts.kind)
        self.shape = _SHAPES.get(parts.kind, "work")
        # An undo is keyed under its step, but runs after everything else.
        self.around = [] if UNDO in self.key else ancestors(self.key)[::-1]
        branches = [each.name for each in map(parse_key, self.around) if each.kind == "branch"]
        self.branch = ".".join(branches)
        self.depth = min(len(self.around) - len(branches), _DEEPEST)
        self.failures: list[dict[str, Any]] = self.step.failures if self.step else []
        self.told_failures = self.failures[:1] + self.failures[1:][-_LAST_FAILURES_TOLD:]
        seen = set()
        for failure in self.told_failures:
            failure["repeated"] = failure["traceback"] in seen
            seen.add(failure["traceback"])

    @property
    def status(self) -> str:
        if self.step is None or self.callback:
            return "running"
        if self.step.status == "waiting" and self.step.max_attempts and self.step.wake_at:
            return "retrying"
        return self.step.status

    @property
    def status_label(self) -> object:
        return _STATUSES[self.status]

    @property
    def attempts(self) -> int:
        return self.callback.attempt if self.callback else self.step.attempts if self.step else 0

    def stretches(self, now: float) -> Iterator[tuple[str, float, float]]:
        """What to draw, back to front: a style, a start and an end. The first spans the rest."""
        if step := self.step:
            end = now if step.status == "waiting" else _seconds(step.updated_at)
            if self.failures and step.status == "errored":
                end = _seconds(self.failures[-1]["finished_at"])
            tried = self.failures and step.max_attempts
            style = "backoff" if tried else f"{self.shape} {self.status}"
            yield style, _seconds(step.created_at), end
            for failure in self.failures:
                began, ended = _seconds(failure["started_at"]), _seconds(failure["finished_at"])
                yield "work errored", began, ended
            if tried and step.status == "completed":
                # Only the end of a successful attempt is stored.
                yield "work completed", end, end
        if self.callback:
            yield "work running", _seconds(self.callback.started_at), now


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


def add_running(rows: list[Row], callbacks: Sequence[Callback], unrecorded: set[str]) -> None:
    """Mark the rows whose callbacks are running, and add those that have no record yet."""
    by_key = {row.key: row for row in rows}
    for callback in callbacks:
        row = by_key.get(callback.key)
        if callback.key in unrecorded:
            rows.append(Row(callback.key, callback=callback))
        elif row and row.step and row.step.status == "waiting":
            row.callback = callback if callback.attempt > row.step.attempts else None


def _as_tree(rows: list[Row]) -> list[Row]:
    """Each step under those around it, and the steps of one branch together."""
    places: dict[str, int] = {}
    for row in rows:
        for key in (*row.around, row.key):
            parts = parse_key(key)
            is_branch = parts.kind == "branch" and parts.name.isdecimal()
            places.setdefault(key, int(parts.name) if is_branch else len(places))
    return sorted(rows, key=lambda row: [places[key] for key in (*row.around, row.key)])
