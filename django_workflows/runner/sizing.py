"""A pool that finds its own size, by trials.

It measures its workflow's steps for a *round*: as many as it has threads, and at least a moment.
It then tries twice or half the size for a round, and keeps that only if it does better. After a
trial that fails it waits, longer each time, before trying that direction again.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from ..engine.scope import Attempt
from ..status import Bottleneck
from .pool import Pool, Threads

START = 16
"""It is safe for any workflow: neither failures nor memory bring a pool below this."""
_SMALLEST = 2
_LARGEST_WHEN_BUSY = 128
"""With the processor busy, threads gain only by sharing commits, or at other workflows' cost."""
_ROUND_SECONDS = 0.1
_WAITING_SECONDS, _SLOW_SECONDS = 0.025, 0.1
_LONGEST_RAMP = 0.25
_STALLED_SECONDS = 0.25
_FORGET_SECONDS = 10.0
_STEADY_GAIN, _BUSY_GAIN, _HARMLESS_LOSS = 1.3, 1.08, 0.98
_PAUSES = (0.5, 8.0)
_PAUSES_AFTER_FAILURES = (5.0, 300.0)
_MOST_FAILURES = 0.1
"""The share of failing attempts, at `START` threads, above which a pool does not grow."""


class Resources(Protocol):
    @property
    def is_processor_busy(self) -> bool: ...

    @property
    def connection_wait(self) -> float:
        """The share of their time that callbacks have just spent waiting for a connection."""

    def shortage(self, more_threads: int) -> Bottleneck | None:
        """What there is too little of, for so many more threads."""


@dataclass(slots=True)
class _Round:
    """Only attempts that began in it count, since the others ran beside another number."""

    began: float
    attempts: int = 0
    seconds: float = 0.0
    ended: int = 0
    """Whenever they began."""

    def is_over(self, now: float, size: int) -> bool:
        if self.attempts < size:
            return False
        latency = self.seconds / self.attempts
        return now - self.began >= max(_ROUND_SECONDS, 4 * latency * (latency < _SLOW_SECONDS))


class _Speed(NamedTuple):
    size: int
    latency: float
    rate: float

    def gain_over(self, other: _Speed) -> float:
        if max(self.latency, other.latency) < _SLOW_SECONDS:
            return self.rate / other.rate
        # Slow steps end in waves, so counting them over a round or two says little.
        return (self.size / self.latency) / (other.size / other.latency)


class _Pause:
    """It doubles each time that it begins."""

    def __init__(self, shortest: float, longest: float) -> None:
        self._shortest, self._longest = shortest, longest
        self.clear()

    def clear(self) -> None:
        self.until, self._seconds = 0.0, self._shortest

    def begin(self, now: float) -> None:
        self.until, self._seconds = now + self._seconds, min(self._seconds * 2, self._longest)


class SizingPool(Pool):
    def __init__(self, threads: Threads, now: Callable[[], float]) -> None:
        super().__init__(START, threads)
        self.bottleneck = Bottleneck.THREADS
        """Why it is no larger."""
        self._now = now
        self._round = _Round(now())
        self._target = self._ramp_from = START
        self._changed_at = self._full_at = self._progress_at = now()
        self._before: _Speed | None = None
        """Set during a trial."""
        self._latency = 0.0
        self._growing, self._shrinking = _Pause(*_PAUSES), _Pause(*_PAUSES)
        self._backing_off = _Pause(*_PAUSES_AFTER_FAILURES)
        self._failures = 0
        self._usual_attempts = self._usual_failures = 0.0

    @property
    def is_ramping(self) -> bool:
        return self.size < self._target

    def note_attempt(self, attempt: Attempt, *, failed: bool) -> None:
        """Called on any thread. A count that a race loses does no harm."""
        this_round, now = self._round, self._now()
        this_round.ended += 1
        self._progress_at = now
        if attempt.started_at >= this_round.began:
            this_round.attempts += 1
            this_round.seconds += now - attempt.started_at
        if self._target <= START:
            self._usual_attempts += 1
            self._usual_failures += failed
        elif failed and attempt.started_at >= self._changed_at:
            self._failures += 1
            if self._failures > 2 + (2 * self._failure_share + 0.01) * self._most_attempts:
                self.back_off(max(self._target // 2, START))

    @property
    def _failure_share(self) -> float:
        """Of attempts at a safe size. So many fail through no fault of the runner's."""
        return self._usual_failures / max(self._usual_attempts, 1)

    @property
    def _most_attempts(self) -> int:
        return max(self._round.ended, self._target)

    def back_off(self, size: int = START, why: Bottleneck = Bottleneck.SERVICE) -> None:
        """At once, and with no growth for a while."""
        if self._now() >= self._backing_off.until:
            self._backing_off.begin(self._now())
        self.bottleneck = why
        self._change(min(size, self._target))

    def adjust(self, resources: Resources) -> None:
        now, this_round = self._now(), self._round
        if self.was_full:
            self._full_at = now
        elif not (self.busy or this_round.ended):
            this_round.began = now
        if self.is_ramping:
            self._ramp(now)
        elif self.size != START and now - self._full_at > _FORGET_SECONDS:
            self._change(START)
        elif self.size < START and self.was_full and now - self._progress_at > _STALLED_SECONDS:
            # Its steps have begun to wait, perhaps for each other.
            self._shrinking.begin(now)
            self._change(START)
        elif this_round.is_over(now, self.size):
            latency = max(this_round.seconds / this_round.attempts, 1e-6)
            speed = _Speed(self.size, latency, this_round.ended / (now - this_round.began))
            if self.was_full:
                self._judge(speed, resources, now)
            else:
                self._change(self.size)

    def _judge(self, speed: _Speed, resources: Resources, now: float) -> None:
        before = self._before
        if not self._latency and speed.latency < _SLOW_SECONDS:
            # Quick steps spend their first round on imports and on connecting.
            self._latency = speed.latency
            self._change(self.size)
            return
        if before is None:
            if not self._latency / 2 < speed.latency < self._latency * 2:
                # The work has changed, so what was learnt of it no longer holds.
                self._growing.clear()
                self._shrinking.clear()
        else:
            needed = _BUSY_GAIN if resources.is_processor_busy else _STEADY_GAIN
            has_grown = speed.size > before.size
            if speed.gain_over(before) < (needed if has_grown else _HARMLESS_LOSS):
                (self._growing if has_grown else self._shrinking).begin(now)
                if has_grown and not resources.is_processor_busy:
                    self.bottleneck = Bottleneck.SERVICE
                self._change(before.size)
                return
            # The way back has just been measured.
            (self._shrinking if has_grown else self._growing).begin(now)
        self._latency = speed.latency
        size = self._next_trial(resources, now)
        self._change(size, speed if size != self.size else None)

    def _next_trial(self, resources: Resources, now: float) -> int:
        if now >= max(self._growing.until, self._backing_off.until * (self.size >= START)):
            obstacle = self._obstacle(resources)
            self.bottleneck = obstacle or Bottleneck.THREADS
            if obstacle is None:
                return self.size * 2
        contends = resources.is_processor_busy or resources.connection_wait > 0.5
        if contends and now >= self._shrinking.until:
            return max(self.size // 2, _SMALLEST)
        return self.size

    def _obstacle(self, resources: Resources) -> Bottleneck | None:
        if self.size < START:
            return None
        if self._failure_share > _MOST_FAILURES:
            return Bottleneck.SERVICE
        if resources.connection_wait > 0.1:
            return Bottleneck.CONNECTIONS
        if resources.is_processor_busy and self._latency < _WAITING_SECONDS:
            if self.size >= _LARGEST_WHEN_BUSY:
                return Bottleneck.PROCESSOR
        elif resources.is_processor_busy:
            return Bottleneck.PROCESSOR
        return resources.shortage(self.size)

    def _change(self, size: int, before: _Speed | None = None) -> None:
        """Begin a round at this size. `before` makes it a trial."""
        now = self._now()
        if size != self._target:
            self._changed_at = self._progress_at = now
        if self._usual_attempts > 1000:
            self._usual_attempts /= 2
            self._usual_failures /= 2
        self._before, self._failures, self._target, self._ramp_from = before, 0, size, self.size
        # Slots above a safe size open one by one, so that a service refuses few calls.
        is_gradual = size > max(self.size, START) and self._latency > _WAITING_SECONDS
        self._round = _Round(now + min(self._latency, _LONGEST_RAMP) * is_gradual)
        self.was_full = False
        self._ramp(now)

    def _ramp(self, now: float) -> None:
        size, ends_at = self._target, self._round.began
        if now < ends_at:
            share = (now - self._changed_at) / max(ends_at - self._changed_at, 1e-6)
            size = self._ramp_from + round((size - self._ramp_from) * share)
        self.callbacks_at_once = max(size, START)
        self.resize(size)
        self._round.ended = 0
