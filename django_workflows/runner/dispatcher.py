"""Finding work: waking instances, claiming them, and keeping the claims up to date."""

from __future__ import annotations

from collections.abc import Callable, Collection
from math import inf
from time import monotonic

from ..conf import settings
from ..db.notify import NEW_NOTICES, QUIET_SECONDS
from ..db.private import PrivateSession
from ..engine.changes import Change
from ..engine.records import Claim
from ..models import WorkflowInstance
from ..registry import Definition
from ..store.children import report_ended_children
from ..store.claiming import claim_quarantined, release
from ..store.limits.claimer import Claimer
from ..store.waking import wake
from .alarm import Alarm
from .host import RunnerHost
from .intake import Intake
from .notices import NoticeReader
from .passages import Passages
from .stragglers import Stragglers

_EAGER_SECONDS = 4 * QUIET_SECONDS
"""After a notification, others may have been held back, so the runner keeps polling."""
_SHORTEST_POLL = 0.002
_BUSY_POLL = 0.025
_UNNOTIFIED_POLL = 0.1
_REVIEW_SECONDS = 0.5
_REPORT_SECONDS = 0.1


class Dispatcher:
    def __init__(
        self,
        host: RunnerHost,
        definitions: Collection[Definition],
        on_idle: Callable[[], object] | None,
        stragglers: Stragglers,
    ) -> None:
        self.host = host
        self._on_idle = on_idle
        self.runner_id = 0
        self.session = PrivateSession(host.alias, on_notify=self._hear_during_query)
        self._notices = NoticeReader(self.session)
        self.alarm = Alarm()
        self.passages = Passages(host, self._passage_ended, self.alarm.ring)
        self._intake = Intake(definitions, host.workers)
        self._stragglers = stragglers
        host.workers.threads.on_straggler = self.alarm.ring
        self.accepting = True
        self._definitions = definitions
        self._suspect: Claim | None = None
        self._report_at = 0.0
        self._poll_at = self._review_at = self._woken_at = self._polled_at = 0.0
        self._notified = False
        self._ends = 0

    def poll_soon(self) -> None:
        self._notified = True
        self.alarm.ring()

    def _hear_during_query(self, payload: str) -> None:
        """Most often this query is the one that the notification set off."""
        if payload == NEW_NOTICES:
            self._notices.read_soon()
        self._woken_at = monotonic()
        self._plan_poll(self._woken_at + _SHORTEST_POLL)

    def run_once(self) -> None:
        """Do what is due, then sleep until something more may be."""
        ends, was_empty = self._ends, not self.host.claims
        quiet = False
        if self._notified or monotonic() >= self._poll_at:
            quiet = not self._poll()
        if self._notices.read(self.runner_id, self.host.claims) or monotonic() >= self._review_at:
            self._review()
        adjust_at = self.host.workers.adjust()
        if self.accepting:
            self._claim()
        if self._on_idle and quiet and was_empty and ends == self._ends and not self.host.claims:
            self._review()
            held_back = any(source.claimer.is_holding_back for source in self._intake.limited)
            if not (self.host.claims or held_back):
                self._on_idle()
        wake_at = min(self._poll_at, self.passages.hand_back_queued() or inf)
        if self.host.claims or self.host.workers.budget.has_waiters:
            wake_at = min(wake_at, self._review_at, self.passages.record_starts(), adjust_at)
            wake_at = min(wake_at, self._notices.due_at)
        wake_at = min(wake_at, self._watch_stragglers())
        if self.alarm.sleep(wake_at - monotonic(), self.session.notifications):
            self._notified = True

    def _poll(self) -> bool:
        """Wake the instances that are due. Gives whether there were any."""
        started = monotonic()
        if self._notified:
            self._notified, self._woken_at = False, started
        self._poll_at = inf
        woken = wake(self.session, self.runner_id)
        for claim in tuple(self.host.claims) if woken.wakes else ():
            if woken.wakes.get(claim.pk, 0) > claim.wakes:
                claim.wakes = woken.wakes[claim.pk]
                claim.poke()
                self._review_at = min(self._review_at, started + _SHORTEST_POLL * 10)
        if woken.children_ended:
            self._report_children(started)
        self._intake.may_have_news = True
        if woken.instances:
            self._woken_at = started
        self._polled_at = started
        self._plan_poll(started + self._poll_seconds(started))
        if woken.next_deadline is not None:
            self._plan_poll(monotonic() + woken.next_deadline - self.host.now())
        return bool(woken.instances or woken.children_ended)

    def _report_children(self, now: float) -> None:
        """Behind a backlog, what this wakes could not start yet, so it is done in batches."""
        if not (self._intake.backlogged and self.host.claims):
            self._woken_at = now
        elif now < self._report_at:
            self._plan_poll(self._report_at)
            return
        report_ended_children(self.session)
        self._report_at = now + _REPORT_SECONDS
        self._plan_poll(now + _BUSY_POLL)

    def _poll_seconds(self, now: float) -> float:
        """Short just after a wake-up, and longer the longer it has been quiet."""
        longest = settings().POLL_INTERVAL.total_seconds()
        quiet = now - self._woken_at
        if self.session.notifications is None:
            return min(max(quiet / 4, _SHORTEST_POLL), _UNNOTIFIED_POLL, longest)
        return _SHORTEST_POLL if quiet < _EAGER_SECONDS else longest

    def _plan_poll(self, at: float) -> None:
        self._poll_at = min(self._poll_at, at)

    def _claim(self) -> None:
        for claims in self._intake.claim(self.session, self.runner_id):
            self._start(claims)
        for source in self._intake.limited:
            if source not in self._intake.backlogged:
                self._plan_poll(self._next_admission(source.claimer))

    def _watch_stragglers(self) -> float:
        """Gives when to look again."""
        if not self.host.workers.threads.stragglers:
            self._stragglers.forget()
            return inf
        source_of = self._intake.source_of
        self._stragglers.watch(
            block_a_limit=any(
                retry_waits or source_of[each].claimer.lacks_slots(each)
                for each, retry_waits in self.passages.overstayers()
            )
        )
        return monotonic() + _REVIEW_SECONDS

    def _next_admission(self, claimer: Claimer) -> float:
        """When instances that limits hold back may be admitted."""
        now = monotonic()
        if claimer.has_more:
            return now + _SHORTEST_POLL
        # A slot that another runner frees makes no notification.
        soon = now + _UNNOTIFIED_POLL if claimer.is_crowded else inf
        return min(soon, now + claimer.opens_at - self.host.now())

    def _start(self, claims: list[Claim], *, keep: bool = False) -> None:
        for claim in claims:
            if claim.crashes:
                self.host.workers.note_crash(claim.definition)
            self.passages.start(claim, self._intake.source_of[claim.definition], keep=keep)
        if not self.accepting:
            self.stop_passages()

    def stop_passages(self) -> None:
        for claim in tuple(self.host.claims):
            claim.halt()
        self.passages.hand_back_queued(everything=True)

    def _review(self) -> None:
        """Compare the claims with the rows, for passages that are not committing just now."""
        self._review_at = monotonic() + _REVIEW_SECONDS
        claims = tuple(self.host.claims)
        owned = WorkflowInstance.objects.filter(runner_id=self.runner_id)
        rows = owned.values_list("pk", "token", "status", "cancel_requested", "wakes", named=True)
        mine = {(row.pk, row.token): row for row in rows}
        for claim in claims:
            if row := mine.pop((claim.pk, claim.token), None):
                claim.hear(row.status, row.cancel_requested)
                if row.wakes > claim.wakes:
                    # Woken, but the reply was lost with the connection.
                    claim.wakes = row.wakes
                    claim.poke()
            elif not claim.releasing:
                claim.lose()
        self.passages.abandon_lost()
        if mine:
            # Claimed, but the reply was lost with the connection.
            release(self.session, self.runner_id, [pk for pk, _ in mine])
        if WorkflowInstance.objects.filter(quarantined=True).exists():
            self._claim_suspect()

    def _claim_suspect(self) -> None:
        """Run one quarantined instance at a time, so that the next crash shows the culprit."""
        suspect = self._suspect
        if not self.accepting or (suspect in self.host.claims and suspect and suspect.crashes):
            return
        claims = claim_quarantined(self.session, self.runner_id, self._definitions)
        if claims:
            self._suspect = claims[0]
            self._review_at = monotonic() + _SHORTEST_POLL * 10
            # Handed back, it would leave the quarantine.
            self._start(claims, keep=True)

    def _passage_ended(self, change: Change) -> None:
        """Called on any thread, once the instance has been let go."""
        claim = change.claim
        if claim.lost:
            self._notices.read_soon()
        self._ends += 1
        if claim is self._suspect:
            self._review_at = 0.0
        if claim.definition.is_limited:
            self._intake.source_of[claim.definition].claimer.note_freed_slot()
            self._plan_poll(self._polled_at + _SHORTEST_POLL)
        # Its end may have made work: for its parent, for a hook, or for itself.
        self._plan_poll(self._polled_at + (_BUSY_POLL if self.host.claims else 0))
        self.alarm.ring()
