"""All of a runner's threads for users' code, and what they have room for."""

from __future__ import annotations

from collections.abc import Callable
from time import monotonic

from ..registry import Definition
from ..status import Bottleneck
from .connections import Budget
from .machine import Machine
from .pool import Pool, Threads
from .sizing import START, SizingPool

_MAX_THREADS = 1024
_BUSY_PROCESSOR = 0.85
_LARGEST_GROWTH = 2**30
"""The most bytes that one doubling may add, since other processes may be growing too."""
_THREAD_BYTES = 2**20
_EXECUTOR_THREADS = 32
_SAMPLE_SECONDS = 0.05
_RAMP_SECONDS = 0.01


class Workers:
    """With a `concurrency`, all workflows share one pool. Without, each has its own."""

    def __init__(self, alias: str, concurrency: int | None, now: Callable[[], float]) -> None:
        self.concurrency = concurrency
        self.budget = Budget(alias, concurrency)
        self.threads = Threads(self.budget)
        self.readers = Pool(1, self.threads)
        self.executor = Pool(_EXECUTOR_THREADS, self.threads)
        """In place of asyncio's default one."""
        self.connection_wait = 0.0
        self._now = now
        self._shared = None if concurrency is None else Pool(concurrency, self.threads)
        self._shared_orm = None if concurrency is None else Pool(concurrency, self.threads)
        self._pools: dict[str, SizingPool] = {}
        self._machine = machine = Machine()
        # Most callbacks that wait have a socket open.
        self._max_threads = int(min(_MAX_THREADS, machine.open_files_limit() / 2))
        self._idle_bytes = machine.resident
        self._bytes_per_thread = self._seconds_waited = 0.0
        self._sampled_at = monotonic()

    def pool(self, definition: Definition) -> Pool:
        """For its plain code."""
        name = definition.name
        return self._shared or self._pools.get(name) or self._add_pool(name)

    def _add_pool(self, name: str) -> Pool:
        return self._pools.setdefault(name, SizingPool(self.threads, self._now))

    def orm_pool(self, definition: Definition) -> Pool:
        """For its async callbacks' `sync_to_async` calls."""
        return self._shared_orm or self.pool(definition)

    def _all(self) -> list[Pool]:
        return [self._shared] if self._shared else list(self._pools.values())

    @property
    def busy(self) -> int:
        return sum(pool.busy for pool in self._all())

    @property
    def has_queue(self) -> bool:
        return any(pool.queue for pool in self._all())

    @property
    def room(self) -> int:
        """For how many more busy threads, whatever each pool allows."""
        return self.concurrency or max(self._max_threads, START) - self.busy

    def note_crash(self, definition: Definition) -> None:
        """One of its instances was running when a runner died, perhaps of too many."""
        if isinstance(pool := self.pool(definition), SizingPool):
            pool.back_off(why=Bottleneck.MEMORY)

    def adjust(self) -> float:
        """Let the pools change their sizes. Gives when to call this again."""
        now, pools = monotonic(), tuple(self._pools.values())
        if now >= self._sampled_at + _SAMPLE_SECONDS:
            self._sample(now)
        for pool in pools:
            pool.adjust(self)
        is_ramping = any(pool.is_ramping for pool in pools)
        return now + _RAMP_SECONDS if is_ramping else self._sampled_at + _SAMPLE_SECONDS

    def _sample(self, now: float) -> None:
        machine, busy, waited = self._machine, self.busy, self.budget.seconds_waited
        machine.sample()
        for each_pool in (*self._all(), self.readers, self.executor, self._shared_orm):
            if each_pool is not None and each_pool.queue:
                each_pool.unblock()
        share = (waited - self._seconds_waited) / (now - self._sampled_at) / max(busy, 1)
        self.connection_wait += (min(share, 1) - self.connection_wait) / 2
        self._sampled_at, self._seconds_waited = now, waited
        if not busy:
            self._idle_bytes = machine.resident
            return
        # It falls slowly, because a sample may come just as a wave of steps has ended.
        each = (machine.resident - self._idle_bytes) / max(busy, START)
        self._bytes_per_thread = max(each, self._bytes_per_thread * 0.98)
        large = [pool for pool in self._pools.values() if pool.busy > START]
        if large and machine.free_memory() < (machine.resident - self._idle_bytes) / 4:
            for pool in large:
                pool.back_off(max(pool.busy // 2, START), Bottleneck.MEMORY)

    @property
    def is_processor_busy(self) -> bool:
        return self._machine.processor > _BUSY_PROCESSOR

    def shortage(self, more_threads: int) -> Bottleneck | None:
        if self.busy + more_threads > self._max_threads:
            return Bottleneck.THREADS
        growth = more_threads * max(self._bytes_per_thread, _THREAD_BYTES)
        if growth > min(self._machine.free_memory() / 2, _LARGEST_GROWTH):
            return Bottleneck.MEMORY
        return None

    @property
    def bottleneck(self) -> Bottleneck:
        full = [pool for pool in self._all() if pool.busy >= pool.size]
        if self.budget.has_waiters:
            return Bottleneck.CONNECTIONS
        if self.is_processor_busy and self.busy:
            return Bottleneck.PROCESSOR
        if not full:
            return Bottleneck.WORK
        widest = max(full, key=lambda pool: pool.size)
        return widest.bottleneck if isinstance(widest, SizingPool) else Bottleneck.THREADS

    def close(self) -> None:
        self.threads.close()
        self.budget.close()
