"""Keys for steps that several tasks call under one name.

Repeats are numbered in the order of their calls, and replay gives the same order. Only a retry or
a deploy can change it. So each row also says which task called it, and a row goes to no other task
where that could be a swap:

- It was reached after a failure that has since been retried.
- Several tasks that run the same function share its name.

Any other row is matched by its key alone, so that a deploy may move a step into another task.

That presumes that a task's nth call means the same work after a retry. Workers that share a queue
break it, if one went on after its failure: now it is held up, and the others take its items.
"""

from __future__ import annotations

import re

from ...errors import WorkflowUsageError
from ...status import StepKind
from ..keys import repeated, split_repeat
from ..passage import Passage
from ..records import Record

_ORDINALS = re.compile(r":\d+")
_POOL = (
    "Several tasks share the step {!r}, and one went on calling it after it failed, so a retry "
    "could swap their results. Cancel or restart the instance, and name such steps by their items."
)


class TaskKeys:
    has_tasks = False
    """Whether any task but the first of its scope has called a step."""

    def __init__(self, passage: Passage) -> None:
        self._claim = passage.claim
        self._history = history = passage.history
        self._occurrences: dict[tuple[str, str], int] = {}
        self._next_repeat: dict[str, int] = {}
        self._own: dict[tuple[str, str, int], str] = {}
        """By label, task and occurrence, the keys of rows that belong to a task."""
        self._retried: set[str] = set()
        self._taken: set[str] = set()
        if history.records:
            self._load(list(history.records.values()))

    def _load(self, records: list[Record]) -> None:
        markers = [each for each in records if each.kind == StepKind.RESTART and each.started_at]
        shared = {split_repeat(each.key)[0] for each in records if each.occurrence is not None}
        for record in records if markers or shared else ():
            label, repeat = split_repeat(record.key)
            if any(_follows_failure(record, marker) for marker in markers):
                self._retried.add(record.key)
            if record.task is not None and (label in shared or record.key in self._retried):
                occurrence = repeat if record.occurrence is None else record.occurrence
                self._own[label, record.task, occurrence] = record.key
        if self._retried and not self._claim.cancel_requested:
            self._refuse_pools(records)

    def _refuse_pools(self, records: list[Record]) -> None:
        reopened: set[tuple[str, str | None]] = set()
        later: dict[str, set[str | None]] = {}
        for record in sorted(records, key=lambda each: each.number):
            label = split_repeat(record.key)[0]
            if record.failures_json and not record.has_outcome:
                reopened.add((label, record.task))
            elif record.key in self._retried and record.has_outcome:
                later.setdefault(label, set()).add(record.task)
        for label, task in reopened:
            if task in later.get(label, ()) and len(later[label]) > 1:
                self._claim.fail(WorkflowUsageError(_POOL.format(label)))

    def next_key(self, label: str, task: str) -> str:
        occurrence = self._occurrences.get((label, task), 0)
        self._occurrences[label, task] = occurrence + 1
        self.has_tasks |= bool(task)
        repeat = self._next_repeat.get(label, 0)
        key = repeated(label, repeat)
        if self._own:
            if (own := self._own.get((label, task, occurrence))) and own not in self._taken:
                self._taken.add(own)
                return own
            while key in self._taken or self._is_anothers(key, task):
                key = repeated(label, repeat := repeat + 1)
            self._taken.add(key)
        self._next_repeat[label] = repeat + 1
        if (task or occurrence != repeat) and key not in self._history.records:
            self._history.callers[key] = task, None if occurrence == repeat else occurrence
        return key

    def _is_anothers(self, key: str, task: str) -> bool:
        record = self._history.records.get(key)
        if record is None or record.task is None:
            return False
        label, repeat = split_repeat(key)
        occurrence = repeat if record.occurrence is None else record.occurrence
        if self._own.get((label, record.task, occurrence)) != key:
            return False
        return key in self._retried or _ORDINALS.sub("", record.task) == _ORDINALS.sub("", task)


def _follows_failure(record: Record, marker: Record) -> bool:
    return record.number < marker.number and record.created_at >= (marker.started_at or 0)
