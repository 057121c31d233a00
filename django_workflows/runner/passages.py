"""Starting a passage for each claim, and letting go of the instance when it ends."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from math import inf
from time import monotonic

from ..engine.changes import Change, HandBack
from ..engine.drivers.base import BaseDriver
from ..engine.drivers.plain import PlainDriver
from ..engine.drivers.shared_loop import SharedLoop
from ..engine.drivers.tasks import AsyncDriver
from ..engine.lifecycle import last_resort, run_passage
from ..engine.passage import Passage
from ..engine.records import Claim
from ..engine.scheduler import Scheduler
from ..registry import Definition
from ..store.finishing import has_sequel
from .host import RunnerHost
from .intake import Source

_LONGEST_QUEUE_SECONDS = 0.25
_START_SECONDS = 0.1
"""A quicker callback gets only the row that records its end."""


class Passages:
    def __init__(
        self, host: RunnerHost, on_end: Callable[[Change], object], on_room: Callable[[], object]
    ) -> None:
        self.host = host
        self.running: dict[Claim, Scheduler] = {}
        self._on_end = on_end
        self._on_room = on_room
        self._sources: dict[Claim, Source] = {}
        self._queued: dict[Claim, float] = {}
        self._starts_due_at = 0.0

    @cached_property
    def _loop(self) -> SharedLoop:
        return SharedLoop()

    def start(self, claim: Claim, source: Source, *, keep: bool = False) -> None:
        """With `keep`, it takes the next free thread, however long that is in coming."""
        self.host.claims.add(claim)
        self._sources[claim] = source
        source.add(claim)
        if source.is_async:
            self._loop.post(self._run_async, claim)
        else:
            # Only those claimed ahead go back, or busy async workflows could starve them all.
            is_ahead = not keep and len(source.sizes) > source.pool.size
            self._queued[claim] = monotonic() if is_ahead else inf
            source.pool.run(partial(self._run_plain, claim), first=keep, priority=claim.priority)

    def hand_back_queued(self, everything: bool = False) -> float | None:
        """Free the claims that have waited too long for a thread. Gives when to look again."""
        cutoff = inf if everything else monotonic() - _LONGEST_QUEUE_SECONDS
        for claim, since in tuple(self._queued.items()):
            if since > cutoff:
                if since == inf:
                    continue
                return since + _LONGEST_QUEUE_SECONDS
            if self._queued.pop(claim, None) is not None:
                self._sources.pop(claim).remove(claim)
                change = Change(claim, ending=HandBack(), release=True)
                change.done = partial(self._forget, change)
                self.host.send(change)
        return None

    def record_starts(self) -> float:
        """Give a row to each callback that has run for a while. Gives when to look again."""
        if monotonic() >= self._starts_due_at:
            now = self.host.now()
            oldest = now
            for scheduler in tuple(self.running.values()):
                for attempt in tuple(scheduler.running):
                    if attempt.needs_row and attempt.started_at > now - _START_SECONDS:
                        oldest = min(oldest, attempt.started_at)
                    elif attempt.needs_row:
                        attempt.record_start()
            pause = max(oldest + _START_SECONDS - now, _START_SECONDS / 4)
            self._starts_due_at = monotonic() + pause
        return self._starts_due_at

    def abandon_lost(self) -> None:
        """Give up the callbacks of instances that have been terminated, restarted or taken over."""
        for claim, scheduler in tuple(self.running.items()):
            for attempt in tuple(scheduler.running) if claim.lost else ():
                if attempt.job is not None:
                    attempt.job.abandon()

    def overstayers(self) -> Iterator[tuple[Definition, bool]]:
        """Workflows whose `Limit` a straggler counts against, and whether a retry waits for it."""
        for claim, scheduler in tuple(self.running.items()):
            if claim.definition.concurrency and (claim.lost or scheduler.stragglers):
                yield claim.definition, scheduler.awaits_straggler

    def _run_plain(self, claim: Claim) -> None:
        if self._queued.pop(claim, None) is not None:
            self._sources[claim].unbegun.discard(claim)
            self._run(PlainDriver(Passage(claim, self.host)))

    def _run_async(self, claim: Claim) -> None:
        unbegun = self._sources[claim].unbegun
        self._run(AsyncDriver(Passage(claim, self.host), self._loop))
        unbegun.discard(claim)
        if not unbegun:
            self._on_room()

    def _run(self, driver: BaseDriver) -> None:
        passage = driver.passage
        self.running[passage.claim] = driver.scheduler
        driver.start(run_passage(driver), partial(self._free_place, passage))

    def _free_place(self, passage: Passage, change: Change) -> None:
        source = self._sources.pop(passage.claim)
        source.ended_at.append(monotonic())
        source.remove(passage.claim)
        self._end(passage, change)

    def _end(self, passage: Passage, change: Change) -> None:
        """Nothing waits for this commit, so the thread is free for the next passage."""
        change.claim.releasing = True
        change.done = partial(self._ended, passage, change, passage.claim.rejected)
        if has_sequel(change):
            passage.workers.run(partial(self._finish, change), first=True)
        else:
            self.host.send(change)

    def _finish(self, change: Change) -> None:
        try:
            self.host.finish(change)
        except Exception as error:
            change.claim.reject(error)
        assert change.done is not None
        change.done()

    def _ended(self, passage: Passage, change: Change, known: Exception | None) -> None:
        claim = change.claim
        change.done = None
        if claim.rejected is not None and known is None and not claim.lost:
            self._end(passage, last_resort(passage, claim.rejected))
        else:
            del self.running[claim]
            self._forget(change)

    def _forget(self, change: Change) -> None:
        self.host.claims.discard(change.claim)
        self._on_end(change)

    def close(self) -> None:
        if "_loop" in vars(self):
            self._loop.shut_down(timeout=1)
