"""Claiming as many of each workflow's ready instances as could start soon."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Collection, Iterator
from time import monotonic

from ..conf import settings
from ..db.session import Session
from ..engine.records import Claim
from ..registry import Definition
from ..store.claiming import Backlog
from ..store.limits.admission import most_urgent
from ..store.limits.claimer import Claimer
from .sizing import START
from .workers import Workers

_LOOKAHEAD_SECONDS = 0.05
"""The runner claims ahead only what it has just got through in this much time."""
_LOOKAHEAD_CLAIMS = 4
"""Or in the time of this many claims, where limits make them slow."""
_LONGEST_LOOKAHEAD = 512
_FIRST_ASYNC = 32
_MAX_TEXT = 100_000_000
"""Characters of params and results, past which a source gets no more than `START` claims."""


class Source:
    """Workflows that are claimed together, because they compete for the same room."""

    def __init__(self, definitions: list[Definition], workers: Workers) -> None:
        self.definitions = definitions
        self.is_async = definitions[0].is_async
        self.is_limited = any(each.is_limited for each in definitions)
        self.claimer = Claimer(definitions, margin=True)
        self.pool = workers.pool(definitions[0])
        self.orm_pool = workers.orm_pool(definitions[0])
        self.sizes: dict[Claim, int] = {}
        """Its claims whose passages have not ended, with the length of their text."""
        self.unbegun: set[Claim] = set()
        self.ended_at: deque[float] = deque(maxlen=1024)
        self.usual_size = 0

    def add(self, claim: Claim) -> None:
        size = len(claim.params_json)
        if claim.history:
            size += sum(len(record.result_json or "") for record in claim.history.values())
        self.sizes[claim] = size
        self.usual_size += (size - self.usual_size) // 8
        self.unbegun.add(claim)

    def remove(self, claim: Claim) -> None:
        del self.sizes[claim]
        self.unbegun.discard(claim)

    def room(self) -> int:
        """How many more could start soon. Zero until a claim is worth its query."""
        return self._async_room() if self.is_async else self._plain_room()

    def _async_room(self) -> int:
        # Only running them shows whether they need threads, so their number at most doubles.
        if self.unbegun:
            return 0
        if queued := max(len(self.pool.queue), len(self.orm_pool.queue)):
            return max(self.pool.size, START) - queued + self._just_ended()
        return max(len(self.sizes), _FIRST_ASYNC) + self._just_ended()

    def _plain_room(self) -> int:
        pool = self.pool
        # Passages that wait for their branches, or linger, hold no slot.
        free = max(pool.size - len(self.sizes), pool.size - pool.busy - len(pool.queue), 0)
        lookahead = min(self._just_ended(), _LONGEST_LOOKAHEAD)
        missing = lookahead - len(self.unbegun)
        return free + missing if missing > lookahead // 2 else free

    def _just_ended(self) -> int:
        slow_claims = min(_LOOKAHEAD_CLAIMS * self.claimer.seconds_taken, 0.1)
        since = monotonic() - max(_LOOKAHEAD_SECONDS, slow_claims)
        while self.ended_at and self.ended_at[0] < since:
            self.ended_at.popleft()
        return len(self.ended_at)


class Intake:
    def __init__(self, definitions: Collection[Definition], workers: Workers) -> None:
        self._definitions = definitions
        self._workers = workers
        self._sources: list[Source] = []
        self.source_of: dict[Definition, Source] = {}
        self.backlogged: dict[Source, None] = {}
        """Those that may have more ready instances than were taken."""
        self.may_have_news = True
        self._undecided: list[Definition] = []
        self._arrange()

    def _arrange(self) -> None:
        groups = defaultdict(list)
        for each in self._definitions:
            groups[self._workers.pool(each), each.is_async].append(each)
        self._sources = [Source(group, self._workers) for group in groups.values()]
        self.source_of = {each: s for s in self._sources for each in s.definitions}
        self.limited = [source for source in self._sources if source.is_limited]
        self.backlogged, self.may_have_news = {}, True
        self._undecided = [e for e in self._definitions if e.wraps_async and not e.is_async]

    def claim(self, session: Session, runner_id: int) -> Iterator[list[Claim]]:
        """Start each batch before asking for the next, whose size depends on it."""
        if self._undecided and any(each.is_async for each in self._undecided):
            self._arrange()
        if self.may_have_news:
            self.may_have_news = False
            self._note_limited(session)
            yield from self._claim_together(session, runner_id)
        for source in tuple(self.backlogged):
            if (room := self._rooms([source])[source]) > 0:
                del self.backlogged[source]
                claims = source.claimer.claim(session, runner_id, room)
                if len(claims) == room:
                    self.backlogged[source] = None
                yield claims

    def _note_limited(self, session: Session) -> None:
        sources = [source for source in self.limited if source not in self.backlogged]
        if len(sources) > 2:
            definitions = [each for source in sources for each in source.definitions]
            ready = {definitions[each.position] for each in most_urgent(session, definitions, 1)}
            sources = [s for s in sources if s.claimer.is_holding_back or ready & {*s.definitions}]
        self.backlogged.update(dict.fromkeys(sources))

    def _claim_together(self, session: Session, runner_id: int) -> Iterator[list[Claim]]:
        """One query for all the sources with no backlog, which most often finds all there is."""
        sources = [each for each in self._sources if not each.is_limited]
        while rooms := self._rooms([each for each in sources if each not in self.backlogged]):
            if full := [source for source, room in rooms.items() if room <= 0]:
                self.backlogged.update(dict.fromkeys(full))
                continue
            limit = min(rooms.values())
            definitions = [each for source in rooms for each in source.definitions]
            claims = Backlog(definitions).claim(session, runner_id, limit)
            yield claims
            if len(claims) < limit:
                return
            self.backlogged.update(dict.fromkeys(self.source_of[c.definition] for c in claims))

    def _rooms(self, sources: list[Source]) -> dict[Source, int]:
        running = sum(len(each.sizes) for each in self._sources if each.is_async)
        async_room, has_threads = settings().ASYNC_CONCURRENCY - running, self._workers.room > 0
        rooms = {}
        for source in sources:
            room = source.room()
            room = min(room, async_room) if source.is_async else room * has_threads
            if room > 0 and source.usual_size > _MAX_TEXT // 10_000:
                held = sum(sum(each.sizes.copy().values()) for each in self._sources)
                floor = (self._workers.concurrency or START) - len(source.sizes)
                room = min(room, max((_MAX_TEXT - held) // source.usual_size, floor))
            rooms[source] = room
        return rooms
