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
from .notices import NoticeReader
from .passages import Passages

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
    ) -> None:
        self.host = host
        self._on_idle = on_idle
        self.runner_id = 0
        self.passages = Passages(host, self._passage_ended)
        self.session = PrivateSession(host.alias, on_notify=self._hear_during_query)
        self._notices = NoticeReader(self.session)
        self.alarm = Alarm()
        self.accepting = True
        self._definitions = definitions
        self._undecided = [each for each in definitions if each.wraps_async and not each.is_async]
        self._make_claimers()
        self._last_kind = False
        self._suspect: Claim | None = None
        self._report_at = 0.0
        self._poll_at = self._review_at = self._woken_at = self._polled_at = 0.0
        self._notified = False
        self._ends = 0

    def _make_claimers(self) -> None:
        """One for plain workflows and one for async ones, which have separate room."""
        definitions = self._definitions
        self._claimers = {
            kind: Claimer([each for each in definitions if each.is_async == kind], margin=True)
            for kind in {each.is_async for each in definitions}
        }
        self._maybe_ready = set(self._claimers)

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
        if self.accepting:
            self._claim()
        if self._on_idle and quiet and was_empty and ends == self._ends and not self.host.claims:
            self._review()
            held_back = min(map(self._next_admission, self._claimers.values()), default=inf) < inf
            if not (self.host.claims or held_back):
                self._on_idle()
        wake_at = min(self._poll_at, self.passages.hand_back_queued() or inf)
        if self.host.claims:
            wake_at = min(wake_at, self._review_at, self.passages.record_starts())
            wake_at = min(wake_at, self._notices.due_at)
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
        self._maybe_ready.update(self._claimers)
        if woken.instances:
            self._woken_at = started
        self._polled_at = started
        self._plan_poll(started + self._poll_seconds(started))
        if woken.next_deadline is not None:
            self._plan_poll(monotonic() + woken.next_deadline - self.host.now())
        return bool(woken.instances or woken.children_ended)

    def _report_children(self, now: float) -> None:
        """Behind a backlog, what this wakes could not start yet, so it is done in batches."""
        if not (self._maybe_ready and self.host.claims):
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
        if any(each.is_async for each in self._undecided):
            self._undecided = [each for each in self._undecided if not each.is_async]
            self._make_claimers()
        for is_async in (self._last_kind, not self._last_kind):
            if is_async in self._maybe_ready and (
                room := self.passages.room(is_async, self._claimers[is_async].seconds_taken)
            ):
                self._maybe_ready.discard(is_async)
                claims = self._claimers[is_async].claim(self.session, self.runner_id, room)
                if len(claims) == room:
                    self._maybe_ready.add(is_async)
                if claims:
                    self._last_kind = is_async
                    self._start(claims)
                self._plan_poll(self._next_admission(self._claimers[is_async]))

    def _next_admission(self, claimer: Claimer) -> float:
        """When instances that limits hold back may be admitted."""
        now = monotonic()
        if claimer.has_more:
            return now + _SHORTEST_POLL
        # A slot that another runner frees makes no notification.
        soon = now + _UNNOTIFIED_POLL if claimer.is_crowded else inf
        return min(soon, now + claimer.opens_at - self.host.now())

    def _start(self, claims: list[Claim], *, keep: bool = False) -> None:
        self.passages.start(claims, keep=keep)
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
            for claimer in self._claimers.values():
                claimer.note_freed_slot()
            self._plan_poll(self._polled_at + _SHORTEST_POLL)
        # Its end may have made work: for its parent, for a hook, or for itself.
        self._plan_poll(self._polled_at + (_BUSY_POLL if self.host.claims else 0))
        self.alarm.ring()
