"""Callbacks that run on after their timeout, or after their instance was taken away."""

from __future__ import annotations

from collections.abc import Callable
from time import monotonic

from .pool import MAX_STRAGGLERS, Job, Pool
from .workers import Workers

_CANCEL_SECONDS = 1.0


class Stragglers:
    """Cancels their queries, and has the runner replaced if work waits too long for them."""

    def __init__(self, workers: Workers, grace: float, replace: Callable[[str], object]) -> None:
        self._workers = workers
        self._grace = grace
        self._replace = replace
        # A cancel opens a connection to the server, which may be slow.
        self._cancellers = Pool(2, workers.threads)
        self._cancel_at: dict[Job, float] = {}
        self._blocking: dict[str, float] = {}

    def forget(self) -> None:
        """None is left."""
        self._cancel_at, self._blocking = {}, {}

    def watch(self, *, block_a_limit: bool) -> None:
        now, jobs = monotonic(), tuple(self._workers.threads.stragglers)
        self._cancel_at = {job: self._cancel_at.get(job, now) for job in jobs}
        holders = {job: held for job in jobs if (held := job.connections) and held.held}
        for job, connections in holders.items():
            if now >= self._cancel_at[job]:
                self._cancel_at[job] = now + _CANCEL_SECONDS
                self._cancellers.run(connections.cancel_queries)
        pools = tuple(self._workers.budget.pools.values())
        starves = any(pool.waiters and len(holders) * 2 >= pool.size for pool in pools)
        blocked = {
            "a thread": len(jobs) > MAX_STRAGGLERS,
            "a connection": starves,
            "a slot of a Limit": block_a_limit,
        }
        self._blocking = {what: self._blocking.get(what, now) for what in blocked if blocked[what]}
        for what, since in self._blocking.items():
            if now - since > self._grace:
                self._replace(
                    f"work has waited {self._grace:g} s for {what}, behind {len(jobs)} callback(s) "
                    "that timed out or were terminated, and have not returned."
                )
