"""Firing schedules, with no leader.

Any runner may lock a schedule's row, start its due slots and move `next_run_at` on, all in one
transaction. So each slot starts one instance, whatever later becomes of that instance.

During a deploy, runners disagree about a schedule. The row lists the revisions that it has had, and
only runners with the last one fire it. A revision that the row has never had takes over at once.
An earlier one takes over only when no runner has had the last for a while, as after a rollback.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable
from itertools import islice
from math import inf

from django.conf import settings
from pydantic_core import to_json

from ...db.session import Session
from ...engine.log import logger
from ...errors import WorkflowError
from ...models import WorkflowSchedule
from ...models.starting import insert_instances
from ...registry import Schedule
from ...status import UNFINISHED
from ...values.cron import Cron
from ...values.instants import to_datetime, to_seconds

_SEEN_EVERY = 10.0
_ABANDONED_AFTER = 3 * _SEEN_EVERY
_REVISIONS_KEPT = 20
_SLOTS_AT_ONCE = 200


class CronScheduler:
    def __init__(self, schedules: Iterable[Schedule], on_start: Callable[[], object]) -> None:
        self._on_start = on_start
        self._entries: dict[str, _Entry] = {}
        for schedule in schedules:
            try:
                self._entries[schedule.name] = _Entry(schedule)
            except WorkflowError as error:
                logger.error("The schedule %r cannot run: %s", schedule.name, error)

    def fire_due(self, session: Session) -> float:
        """Gives the seconds until the next slot."""
        now = session.seconds_now()
        rows = {row.name: row for row in WorkflowSchedule.objects.filter(name__in=self._entries)}
        soonest, started = inf, 0
        for name, entry in self._entries.items():
            row = rows.get(name) or entry.add_row(session, now)
            while row is not None and entry.has_work(row, now):
                with session.atomic():
                    free = WorkflowSchedule.objects.select_for_update(skip_locked=True, no_key=True)
                    row = free.filter(name=name).first()
                    if row is not None and entry.has_work(row, now):
                        started += entry.work(session, row, now)
            if row is not None and entry.is_in_force(row):
                soonest = min(soonest, _next_slot(row))
        if started:
            self._on_start()
        return soonest - now


class _Entry:
    """One schedule, as this runner's code has it."""

    def __init__(self, schedule: Schedule) -> None:
        self.schedule = schedule
        self.definition = definition = schedule.definition
        self.cron = cron = Cron(schedule.expression, schedule.timezone or settings.TIME_ZONE)
        facts = [cron.expression, cron.zone.key, definition.name, definition.version]
        options = [schedule.params, schedule.overlap, schedule.catch_up]
        text = to_json([facts, options], serialize_unknown=True, bytes_mode="hex")
        self.revision = hashlib.sha256(text).hexdigest()[:16]

    def add_row(self, session: Session, now: float) -> WorkflowSchedule | None:
        row = WorkflowSchedule(name=self.schedule.name, seen_at=to_datetime(now))
        self._take_over(row, now)
        with session.atomic():
            WorkflowSchedule.objects.bulk_create([row], ignore_conflicts=True)
        return WorkflowSchedule.objects.filter(name=row.name).first()

    def is_in_force(self, row: WorkflowSchedule) -> bool:
        return bool(row.revisions[-1:] == [self.revision])

    def has_work(self, row: WorkflowSchedule, now: float) -> bool:
        unseen = now - to_seconds(row.seen_at)
        if self.is_in_force(row):
            return _next_slot(row) <= now or unseen >= _SEEN_EVERY
        return self.revision not in row.revisions or unseen >= _ABANDONED_AFTER

    def work(self, session: Session, row: WorkflowSchedule, now: float) -> int:
        """Bring the locked row up to date. Gives how many instances that started."""
        if not self.is_in_force(row):
            self._take_over(row, now)
        started = 0
        for slot in self._due_slots(_next_slot(row), now):
            row.next_run_at = to_datetime(self.cron.next_after(slot))
            if self._start(session, row, slot):
                row.last_run_at = to_datetime(slot)
                started += 1
        row.seen_at = to_datetime(now)
        row.save()
        return started

    def _take_over(self, row: WorkflowSchedule, now: float) -> None:
        timing = self.cron.expression, self.cron.zone.key
        if (row.expression, row.zone) != timing and not row.paused:
            row.next_run_at = to_datetime(self.cron.next_after(now))
        row.expression, row.zone = timing
        row.workflow_name = self.definition.name
        earlier = [each for each in row.revisions if each != self.revision]
        row.revisions = [*earlier, self.revision][-_REVISIONS_KEPT:]

    def _due_slots(self, first: float, now: float) -> Iterable[float]:
        if first > now:
            return ()
        if self.schedule.catch_up:
            return islice(self.cron.slots_between(first, now), _SLOTS_AT_ONCE)
        return [self.cron.latest_between(first, now)]

    def _start(self, session: Session, row: WorkflowSchedule, slot: float) -> bool:
        if self.schedule.overlap == "skip" and row.instances.filter(status__in=UNFINISHED).exists():
            message = "The schedule %r skipped %s: an earlier instance has not ended."
            logger.info(message, row.name, to_datetime(slot))
            return False
        try:
            draft = self.schedule.draft(slot)
        except Exception:
            logger.exception("The schedule %r could not start %s.", row.name, to_datetime(slot))
            return False
        return bool(insert_instances(session, self.definition, [draft], scheduled_for=slot))


def _next_slot(row: WorkflowSchedule) -> float:
    return inf if row.next_run_at is None else to_seconds(row.next_run_at)
