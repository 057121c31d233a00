"""Open waits, and which of them fires next."""

from __future__ import annotations

import heapq
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from itertools import count
from math import inf
from typing import Any, NamedTuple

from .passage import Passage
from .records import CachedRead, Channel, Event

_NEVER_WOKEN = CachedRead(None, -inf, 0)
_ROUNDING = 5e-7
"""The database keeps whole microseconds, and its clock may stand at a rounded deadline."""


# Stored values name this class by its module.
@dataclass(frozen=True)
class ReceivedEvent:
    type: str
    payload: Any
    timestamp: datetime
    """When it was sent."""


@dataclass(slots=True, eq=False)
class Wait:
    """For a deadline, for an event on a channel, or for the first of the two."""

    deadline: float | None
    channel: Channel | None = None
    is_timer: bool = False
    resume: Callable[[Any], object] | None = None

    @property
    def is_open_ended(self) -> bool:
        """Whether only an event from outside could ever end it."""
        return self.deadline is None and not isinstance(self.channel, int)


class Due(NamedTuple):
    at: float
    rank: float
    """At one instant, events come in the order sent, and before deadlines."""
    order: int
    wait: Wait
    event: Event | None


class Fetch(NamedTuple):
    """Nothing can fire until these channels have been read, no earlier than `after`."""

    channels: list[Channel]
    after: float


class WaitQueue:
    """Whatever came first fires first, however late the runner is."""

    def __init__(self, passage: Passage) -> None:
        self._claim = passage.claim
        self._consumed = passage.history.consumed
        self.wakes_seen = passage.claim.wakes
        self.open: dict[Wait, None] = {}
        self._due: list[Due] = []
        self._order = count()
        self._channels: dict[Channel, dict[Wait, None]] = {}
        self._unread: dict[Channel, None] = {}
        self._read_after = -inf
        self._empty_since = inf
        """The oldest read that found its channel empty."""

    def add(self, wait: Wait) -> None:
        self.open[wait] = None
        if wait.deadline is not None:
            heapq.heappush(self._due, Due(wait.deadline, inf, next(self._order), wait, None))
        if wait.channel is not None:
            self._channels.setdefault(wait.channel, {})[wait] = None
            self._unread[wait.channel] = None

    def remove(self, wait: Wait) -> None:
        del self.open[wait]
        if wait.channel is not None:
            del self._channels[wait.channel][wait]
            if not self._channels[wait.channel]:
                del self._channels[wait.channel]

    def first(self) -> Due | None:
        """The earliest deadline or known event, whether or not its time has come."""
        while self._due:
            due = self._due[0]
            is_taken = due.event is not None and due.event.id in self._consumed
            if due.wait in self.open and not is_taken:
                return due
            heapq.heappop(self._due)
            if due.event is not None and due.wait.channel is not None:
                self._unread[due.wait.channel] = None
        return None

    def next_due(self, now: float) -> Due | Fetch | None:
        if self.wakes_seen != self._claim.wakes:
            self.wakes_seen = self._claim.wakes
            self._unread.update(dict.fromkeys(self._channels))
        while True:
            first = self.first()
            if self._unread:
                channels = [channel for channel in self._unread if channel in self._channels]
                if unknown := [channel for channel in channels if not self._is_known(channel)]:
                    return Fetch(unknown, self._read_after)
                self._unread, self._read_after = {}, -inf
                for channel in channels:
                    self._offer_event(channel)
            elif first is None or (first.event is None and first.at > now + _ROUNDING):
                return None
            elif not self._channels or self._empty_since >= first.at:
                return first
            else:
                # An earlier event may have come on a channel that was read before this one's time.
                self._unread = dict.fromkeys(self._channels)
                self._read_after, self._empty_since = first.at, inf

    def _offer_event(self, channel: Channel) -> None:
        """To the first wait on its channel whose deadline it has met."""
        event, read_at, _ = self._claim.reads.get(channel, _NEVER_WOKEN)
        if event is None:
            self._empty_since = min(self._empty_since, read_at)
            return
        for wait in self._channels[channel]:
            if wait.deadline is None or event.at <= wait.deadline:
                heapq.heappush(self._due, Due(event.at, event.id, next(self._order), wait, event))
                return

    def _is_known(self, channel: Channel) -> bool:
        event, read_at, wakes = self._claim.reads.get(channel, _NEVER_WOKEN)
        if event is not None:
            return event.id not in self._consumed
        return wakes >= self.wakes_seen and read_at >= self._read_after
