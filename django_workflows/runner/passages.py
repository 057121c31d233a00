"""Starting a passage for each claim, and letting go of the instance when it ends."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from math import inf
from time import monotonic

from ..conf import settings
from ..engine.changes import Change, HandBack
from ..engine.drivers.base import BaseDriver
from ..engine.drivers.plain import PlainDriver
from ..engine.drivers.shared_loop import SharedLoop
from ..engine.drivers.tasks import AsyncDriver
from ..engine.lifecycle import last_resort, run_passage
from ..engine.passage import Passage
from ..engine.records import Claim
from ..engine.scheduler import Scheduler
from ..store.finishing import has_sequel
from .host import RunnerHost

_LOOKAHEAD_SECONDS = 0.05
"""The runner claims ahead only what it has just got through in this much time."""
_LOOKAHEAD_CLAIMS = 4
"""Or in the time of this many claims, where limits make them slow."""
_LONGEST_QUEUE_SECONDS = 0.25
_START_SECONDS = 0.1
"""A quicker callback gets only the row that records its end."""


class Passages:
    def __init__(self, host: RunnerHost, on_end: Callable[[Change], object]) -> None:
        self.host = host
        self.running: dict[Claim, Scheduler] = {}
        self._on_end = on_end
        self._queued: dict[Claim, float] = {}
        self._starts_due_at = 0.0
        self._async: set[Claim] = set()
        self._plain: set[Claim] = set()
        self._ended_at: deque[float] = deque(maxlen=512)

    @cached_property
    def _loop(self) -> SharedLoop:
        return SharedLoop()

    def room(self, is_async: bool, claim_seconds: float) -> int:
        """How many more instances could start soon. Zero until a claim is worth its query."""
        if is_async:
            return max(settings().ASYNC_CONCURRENCY - len(self._async), 0)
        recent = self._ended_at
        since = monotonic() - max(_LOOKAHEAD_SECONDS, min(_LOOKAHEAD_CLAIMS * claim_seconds, 0.1))
        while recent and recent[0] < since:
            recent.popleft()
        workers = self.host.workers
        # Passages that wait for their branches, or linger, hold no slot.
        room = max(workers.size - len(self._plain), workers.free - len(workers.queue), 0)
        ahead = len(recent) - len(self._queued)
        return room + ahead if ahead > len(recent) // 2 else room

    def start(self, claims: Sequence[Claim], *, keep: bool = False) -> None:
        """With `keep`, they take the next free thread, however long that is in coming."""
        now, workers = monotonic(), self.host.workers
        for claim in claims:
            self.host.claims.add(claim)
            if claim.definition.is_async:
                self._async.add(claim)
                self._loop.post(self._run_async, claim)
            else:
                self._plain.add(claim)
                # Only those claimed ahead go back, or busy async workflows could starve them all.
                is_ahead = not keep and len(self._plain) > workers.size
                self._queued[claim] = now if is_ahead else inf
                workers.run(partial(self._run_plain, claim), first=keep)

    def hand_back_queued(self, everything: bool = False) -> float | None:
        """Free the claims that have waited too long for a thread. Gives when to look again."""
        cutoff = inf if everything else monotonic() - _LONGEST_QUEUE_SECONDS
        for claim, since in tuple(self._queued.items()):
            if since > cutoff:
                if since == inf:
                    continue
                return since + _LONGEST_QUEUE_SECONDS
            if self._queued.pop(claim, None) is not None:
                self._plain.discard(claim)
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

    def _run_plain(self, claim: Claim) -> None:
        if self._queued.pop(claim, None) is not None:
            self._run(PlainDriver(Passage(claim, self.host)))

    def _run_async(self, claim: Claim) -> None:
        self._run(AsyncDriver(Passage(claim, self.host), self._loop))

    def _run(self, driver: BaseDriver) -> None:
        passage = driver.passage
        self.running[passage.claim] = driver.scheduler
        driver.start(run_passage(driver), partial(self._free_place, passage))

    def _free_place(self, passage: Passage, change: Change) -> None:
        if passage.claim in self._plain:
            self._ended_at.append(monotonic())
            self._plain.discard(passage.claim)
        self._async.discard(passage.claim)
        self._end(passage, change)

    def _end(self, passage: Passage, change: Change) -> None:
        """Nothing waits for this commit, so the thread is free for the next passage."""
        change.claim.releasing = True
        change.done = partial(self._ended, passage, change, passage.claim.rejected)
        if has_sequel(change):
            self.host.workers.run(partial(self._finish, change), first=True)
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
