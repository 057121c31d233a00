"""Choosing which of several open waits fires next."""

from __future__ import annotations

import heapq
from collections.abc import Collection
from functools import partial
from itertools import count
from math import inf
from typing import TYPE_CHECKING, Any, NamedTuple

from .records import Arrival, Channel, Record, Sighting

if TYPE_CHECKING:
    from .passage import Passage
    from .scope import Scope

_NEVER_WOKEN = Sighting(None, -inf, 0)


class Wait:
    """Waits for its record's `wake_at`, or for an arrival on its channel.

    This base, which records nothing, is the pause between two attempts.
    """

    channel: Channel | None = None

    def __init__(self, scope: Scope, record: Record) -> None:
        self.scope = scope
        self.record = record

    async def fire(self, arrival: Arrival | None, turn: int | None) -> None:
        """Commit the outcome, under `turn` if one was reserved for it."""


class Due(NamedTuple):
    at: float
    rank: float
    """At one instant, events come in the order sent, and before deadlines."""
    order: int
    wait: Wait
    arrival: Arrival | None


class Agenda:
    """Open waits, each with an owner. Whatever came first fires first, however late the runner."""

    def __init__(self, passage: Passage) -> None:
        self.passage = passage
        self.owners: dict[Wait, Any] = {}
        self.wakes_seen = passage.claim.wakes
        self._due: list[Due] = []
        self._order = count()
        self._channels: dict[Channel, dict[Wait, None]] = {}
        self._unread: set[Channel] = set()
        self._read_at = inf

    def add(self, wait: Wait, owner: object = None) -> None:
        self.owners[wait] = owner
        if (deadline := wait.record.wake_at) is not None:
            heapq.heappush(self._due, Due(deadline, inf, next(self._order), wait, None))
        if wait.channel is not None:
            self._channels.setdefault(wait.channel, {})[wait] = None
            self._unread.add(wait.channel)

    def remove(self, wait: Wait) -> None:
        if wait not in self.owners:
            return
        del self.owners[wait]
        if wait.channel is not None:
            del self._channels[wait.channel][wait]
            if not self._channels[wait.channel]:
                del self._channels[wait.channel]
        # A wait that found nothing after all is added again, and must not be due at once.
        self._drop_spent()

    @property
    def deadline(self) -> float | None:
        self._drop_spent()
        return self._due[0].at if self._due else None

    async def next(self) -> Due | None:
        """What can fire now, if anything."""
        passage = self.passage
        while not passage.stopped:
            if self.wakes_seen != passage.claim.wakes:
                self.wakes_seen = passage.claim.wakes
                self._unread.update(self._channels)
            self._drop_spent()
            if self._unread:
                channels, self._unread = self._unread, set()
                await self._read(channels, -inf)
                continue
            if not self._due:
                return None
            first = self._due[0]
            if first.arrival is None and first.at > passage.host.now():
                return None
            if not self._channels or self._read_at >= first.at:
                return first
            # A deadline or an event wins only over channels that were read after it.
            self._read_at = inf
            await self._read(list(self._channels), first.at)
        return None

    def _drop_spent(self) -> None:
        while self._due:
            _, _, _, wait, arrival = self._due[0]
            taken = arrival is not None and arrival.id in self.passage.consumed
            if wait in self.owners and not taken:
                return
            heapq.heappop(self._due)
            if arrival is not None and wait.channel is not None:
                self._unread.add(wait.channel)

    async def _read(self, channels: Collection[Channel], after: float) -> None:
        passage = self.passage
        claim, host = passage.claim, passage.host
        channels = [channel for channel in channels if channel in self._channels]
        if unknown := [channel for channel in channels if not self._is_known(channel, after)]:
            wakes, read_at = claim.wakes, max(host.now(), after)
            found = await passage.driver.offload(host.readers, partial(host.look, claim, unknown))
            for channel in unknown:
                claim.sightings[channel] = Sighting(found.get(channel), read_at, wakes)
        for channel in channels:
            arrival, read_at, _ = claim.sightings.get(channel, _NEVER_WOKEN)
            if arrival is None:
                self._read_at = min(self._read_at, read_at)
                continue
            for wait in self._channels.get(channel, ()):
                if wait.record.wake_at is None or arrival.at <= wait.record.wake_at:
                    due = Due(arrival.at, arrival.id, next(self._order), wait, arrival)
                    heapq.heappush(self._due, due)
                    break

    def _is_known(self, channel: Channel, after: float) -> bool:
        claim = self.passage.claim
        arrival, read_at, wakes = claim.sightings.get(channel, _NEVER_WOKEN)
        if arrival is not None:
            return arrival.id not in self.passage.consumed
        return wakes == claim.wakes and read_at >= after
