"""Running workflows in a test: the real engine, with no runner and no real waiting."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from contextvars import Context
from math import inf
from typing import Any, Self

from django.db.models import Q

from ..db import clock
from ..engine.ending import run_passage
from ..engine.loop import WorkflowLoop
from ..engine.passage import Passage
from ..engine.records import Change, Claim
from ..engine.tasks import TaskDriver
from ..engine.threads import ThreadDriver, run_to_end
from ..errors import WorkflowUsageError
from ..models import RateMark, Wake, WorkflowInstance
from ..models.status import UNFINISHED
from ..registry import registry
from ..store.children import report_ended_children
from ..store.limits import Gatekeeper
from ..store.scheduling import Timetable
from ..store.upkeep import tidy
from ..store.waking import wake
from ..values.durations import Duration, parse_duration
from ..values.instants import to_datetime
from ..values.twins import async_twin
from .guard import forbid_queries_outside_steps
from .host import HarnessHost

_RUNNER_ID = -1
_MAX_PASSAGES = 200_000
_MAX_IDLE_TIMERS = 10_000
_UNSET: Any = object()


class Harness:
    """Use it as a context manager. With `replay`, a new passage starts after every step.

    A query in a workflow's body, outside any step, fails the test, unless `allow_queries`.
    """

    def __init__(self, replay: bool = False, *, allow_queries: bool = False) -> None:
        self._guard: Callable[[Claim], AbstractContextManager[object]] = (
            nullcontext if allow_queries else forbid_queries_outside_steps
        )
        self._definitions = registry.all
        self._timetable: Timetable | None = None
        self._next_slot = inf
        self._host = HarnessHost(replay, self._may_skip_to)
        self._loop: WorkflowLoop | None = None
        self._outer: clock.Simulation | None = None
        self._entered = self._busy = False
        self._skipped = 0.0
        """How far `advance` has moved the clock."""
        self._horizon = -inf
        self._timers_left = inf
        self._is_done: Callable[[], bool] = lambda: False
        self._next_deadline: float | None = None

    def __enter__(self) -> Self:
        self._outer, clock.simulation = clock.simulation, self
        self._entered = True
        return self

    def __exit__(self, *exception: object) -> None:
        clock.simulation, self._entered = self._outer, False
        if self._loop is not None:
            self._loop.shut_down(timeout=1)
            self._loop = None

    def now(self) -> float:
        """The engine's clock, in seconds since the epoch."""
        return self._host.now()

    def mock_step(self, name: str, *, result: Any = _UNSET, error: Any = _UNSET) -> None:
        """Have the steps with this name give `result`, or raise `error`, and not run."""
        if (result is _UNSET) == (error is _UNSET):
            raise WorkflowUsageError("mock_step() takes either result= or error=.")
        kind = error if isinstance(error, type) else type(error)
        if error is not _UNSET and not issubclass(kind, BaseException):
            raise WorkflowUsageError(f"error= takes an exception or its class, not {error!r}.")

        def stand_in(*args: Any) -> Any:
            if error is not _UNSET:
                raise error
            return result

        self._host.mocks[name] = stand_in

    def enable_schedules(self, *names: str) -> None:
        """Have these schedules, or all of them, fire from now on as time passes."""
        if unknown := [name for name in names if name not in registry.schedules]:
            known = ", ".join(registry.schedules) or "none"
            raise WorkflowUsageError(f"There is no schedule {unknown[0]!r}. Defined: {known}.")
        chosen = [registry.schedules[name] for name in names or registry.schedules]
        self._timetable = Timetable(chosen, lambda: None)
        self.run_until_idle()

    def run_until_idle(self) -> None:
        """Run everything that can run without time passing."""
        self._run(0)

    def advance(self, duration: Duration) -> None:
        """Move the engine's clock, firing every timer on the way, in order."""
        self._run(parse_duration(duration).total_seconds())
        tidy(self._host.session)

    def run_until(self, instance_pk: int, timeout: float | None) -> None:
        """What `instance.result()` does: pass time until the instance ends, or `timeout` has."""
        unfinished = WorkflowInstance.objects.filter(pk=instance_pk, status__in=UNFINISHED)
        if not self._busy:
            self._run(inf if timeout is None else timeout, lambda: not unfinished.exists())

    arun_until_idle = async_twin(run_until_idle)
    aadvance = async_twin(advance)

    def _run(self, seconds: float, is_done: Callable[[], bool] = lambda: False) -> None:
        if not self._entered:
            raise WorkflowUsageError("Use the harness in a `with` block: `with Harness() as h:`.")
        host = self._host
        host.adopt_thread()
        timed = WorkflowInstance.objects.filter(status="waiting", due_at__isnull=False)
        rated = RateMark.objects.filter(expires_at__gt=to_datetime(host.time))
        if not (timed.exists() or rated.exists()):
            # With no timer to disturb, keep up with timezone.now(), which tests build dates from.
            host.time = max(host.time, round(time.time() + self._skipped, 6))
        started = host.time
        self._busy, self._horizon = True, round(started + seconds, 6)
        self._is_done, self._timers_left = is_done, _MAX_IDLE_TIMERS if seconds == inf else inf
        try:
            while self._run_due() is not None and not is_done():
                self._timers_left -= 1
                deadline = self._next_deadline or inf
                if deadline > self._horizon or self._timers_left < 0:
                    break
                host.time = max(host.time, deadline)
            if seconds != inf and not is_done():
                host.time = self._horizon
        finally:
            self._busy = False
            self._skipped += host.time - started

    def _run_due(self) -> float | None:
        """Run passages until none is due. Gives the next deadline."""
        session = self._host.session
        if self._timetable is not None:
            self._next_slot = self.now() + self._timetable.fire_due(session)
        keeper = Gatekeeper(self._definitions())
        for _ in range(_MAX_PASSAGES):
            woken = wake(session, _RUNNER_ID)
            if woken.children_ended:
                report_ended_children(session)
            claims = keeper.claim(session, _RUNNER_ID, 1)
            for claim in claims:
                with self._guard(claim), self._host.as_if_autocommit():
                    self._run_passage(claim)
            if not (claims or woken.instances or woken.children_ended or keeper.has_more):
                deadline = min(woken.next_deadline or inf, keeper.opens_at)
                self._next_deadline = None if deadline == inf else deadline
                # Schedules never run out, so alone they keep no endless `result()` going.
                if self._next_slot <= (self._next_deadline or self._horizon) < inf:
                    self._next_deadline = self._next_slot
                return self._next_deadline
        raise WorkflowUsageError(
            f"The workflows are still busy after {_MAX_PASSAGES:,} passages. A loop that never "
            "ends needs a sleep or a wait in it."
        )

    def _may_skip_to(self, claim: Claim, deadline: float) -> bool:
        sooner = Q(status="active") | Q(status="waiting", due_at__lte=to_datetime(deadline))
        others = WorkflowInstance.objects.filter(sooner).exclude(pk=claim.pk)
        if deadline > self._horizon or deadline >= self._next_slot or self._timers_left <= 0:
            return False
        if others.exists() or Wake.objects.exists() or self._is_done():
            return False
        self._timers_left -= 1
        return True

    def _run_passage(self, claim: Claim) -> None:
        host = self._host
        if claim.definition.is_async:
            change = self._run_async(claim)
        else:
            change = run_to_end(run_passage(Passage(claim, host, ThreadDriver)))
        if claim.fault is not None and host.is_interruption(claim.fault):
            raise claim.fault
        while not host.workers.jobs.empty():
            host.workers.jobs.get()()
        host.finish(change)

    def _run_async(self, claim: Claim) -> Change:
        async def run() -> Change:
            return await run_passage(Passage(claim, self._host, TaskDriver))

        self._loop = self._loop or WorkflowLoop()
        jobs = self._host.workers.jobs
        future = Context().run(asyncio.run_coroutine_threadsafe, run(), self._loop)
        future.add_done_callback(lambda _: jobs.put(lambda: None))
        while not future.done():
            jobs.get()()
        return future.result()
