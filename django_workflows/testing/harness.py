"""Running workflows in a test: the real engine, with no runner and no real waiting."""

from __future__ import annotations

import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import AbstractContextManager, nullcontext
from contextvars import Context
from math import inf
from typing import Any, Self

from django.db import connections
from django.db.models import Q

from ..async_methods import async_method
from ..db import clock
from ..engine import collector
from ..engine.changes import Change
from ..engine.drivers.base import BaseDriver
from ..engine.drivers.plain import PlainDriver
from ..engine.drivers.shared_loop import SharedLoop
from ..engine.drivers.tasks import AsyncDriver
from ..engine.lifecycle import run_passage
from ..engine.passage import Passage
from ..engine.protocols import Lull
from ..engine.records import Claim
from ..errors import WorkflowUsageError
from ..models import RateMark, Wake, WorkflowInstance
from ..registry import registry
from ..runner.maintenance.cleanup import clean_up
from ..runner.maintenance.schedules import CronScheduler
from ..status import UNFINISHED
from ..store.children import report_ended_children
from ..store.limits.claimer import Claimer
from ..store.waking import wake
from ..values.durations import Duration, parse_duration
from ..values.instants import to_datetime
from .guard import forbid_queries_outside_steps
from .host import HarnessHost

_RUNNER_ID = -1
_MAX_PASSAGES = 200_000
_MAX_IDLE_TIMERS = 10_000
_LONG_HISTORY = 50
_BRIEF_TIMERS_SECONDS = 10
"""How far brief asyncio timers may take the clock past the time that the test asked for."""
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
        self._cron: CronScheduler | None = None
        self._next_slot = inf
        self._host = HarnessHost(replay, self._pass_lull)
        self._loop: SharedLoop | None = None
        self._outer: clock.Simulation | None = None
        self._entered = self._busy = False
        self._skipped = 0.0
        """How far `advance` has moved the clock."""
        self._horizon = self._asked_for = -inf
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

        def mock(*args: Any) -> Any:
            if error is not _UNSET:
                raise error
            return result

        self._host.mocks[name] = mock

    def enable_schedules(self, *names: str) -> None:
        """Have these schedules, or all of them, fire from now on as time passes."""
        if unknown := [name for name in names if name not in registry.schedules]:
            known = ", ".join(registry.schedules) or "none"
            raise WorkflowUsageError(f"There is no schedule {unknown[0]!r}. Defined: {known}.")
        chosen = [registry.schedules[name] for name in names or registry.schedules]
        self._cron = CronScheduler(chosen, lambda: None)
        self.run_until_idle()

    def run_until_idle(self) -> None:
        """Run everything that can run without time passing."""
        self._run(0)

    def advance(self, duration: Duration) -> None:
        """Move the engine's clock, firing every timer on the way, in order."""
        self._run(parse_duration(duration).total_seconds())
        clean_up(self._host.session)

    def run_until(self, instance_pk: int, timeout: float | None) -> None:
        """What `instance.result()` does: pass time until the instance ends, or `timeout` has."""
        unfinished = WorkflowInstance.objects.filter(pk=instance_pk, status__in=UNFINISHED)
        if not self._busy:
            self._run(inf if timeout is None else timeout, lambda: not unfinished.exists())

    arun_until_idle = async_method(run_until_idle)
    aadvance = async_method(advance)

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
        self._asked_for = self._horizon
        self._is_done, self._timers_left = is_done, _MAX_IDLE_TIMERS if seconds == inf else inf
        try:
            while self._run_due() is not None and not is_done():
                self._timers_left -= 1
                deadline = self._next_deadline or inf
                if round(deadline, 6) > self._horizon or self._timers_left < 0:
                    break
                host.time = max(host.time, deadline)
            if seconds != inf and not is_done():
                host.time = max(host.time, self._horizon)
        finally:
            self._busy = False
            self._skipped += host.time - started

    def _run_due(self) -> float | None:
        """Run passages until none is due. Gives the next deadline."""
        session = self._host.session
        if self._cron is not None:
            self._next_slot = self.now() + self._cron.fire_due(session)
        claimer = Claimer(self._definitions())
        for _ in range(_MAX_PASSAGES):
            woken = wake(session, _RUNNER_ID)
            if woken.children_ended:
                report_ended_children(session)
            claims = claimer.claim(session, _RUNNER_ID, 1)
            for claim in claims:
                with (
                    self._guard(claim),
                    self._host.as_if_autocommit(),
                    self._host.workers.sessions.watching(),
                    collector.watching(),
                ):
                    self._run_passage(claim)
            if not (claims or woken.instances or woken.children_ended or claimer.has_more):
                deadline = min(woken.next_deadline or inf, claimer.opens_at)
                self._next_deadline = None if deadline == inf else deadline
                # Schedules never run out, so alone they keep no endless `result()` going.
                if self._next_slot <= (self._next_deadline or self._horizon) < inf:
                    self._next_deadline = self._next_slot
                return self._next_deadline
        raise WorkflowUsageError(
            f"The workflows are still busy after {_MAX_PASSAGES:,} passages. A loop that never "
            "ends needs a sleep or a wait in it."
        )

    def _pass_lull(self, claim: Claim, lull: Lull) -> float | None:
        """Pass the time without suspending, where nothing else could happen in it."""
        host, deadline = self._host, lull.deadline
        if deadline is None:
            return None
        if lull.has_brief_timer(host.time) and host.time >= self._asked_for:
            # A runner would not count this as waiting, so the test need not either.
            latest = self._asked_for + _BRIEF_TIMERS_SECONDS
            self._horizon = max(self._horizon, min(deadline, latest))
        if host.replays or lull.replay_steps < _LONG_HISTORY:
            return None
        if not host.on_own_thread(lambda: self._may_skip_to(claim, deadline)):
            return None
        host.time = max(host.time, deadline)
        return 1e-3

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
        passage, workers = Passage(claim, host), host.workers
        ended: Future[Change] = Future()

        def drive(driver: BaseDriver) -> None:
            driver.start(run_passage(driver), ended.set_result)

        if claim.definition.is_async:
            loop = self._loop = self._loop or SharedLoop()
            ended.add_done_callback(lambda _: workers.run(lambda: None))
            loop.post(lambda each: drive(AsyncDriver(each, loop)), passage)
            while not ended.done():
                workers.jobs.get()()
        else:
            _fresh_context().run(drive, PlainDriver(passage))
        if claim.fault is not None and host.is_interruption(claim.fault):
            raise claim.fault
        while workers.run_next():
            pass
        host.finish(ended.result())


def _fresh_context() -> Context:
    """As on a runner, the test's language and variables stay outside. Its connections do not.

    They are context variables too while a loop runs on the thread, as it does under Playwright.
    """
    context = Context()
    for connection in connections.all():
        context.run(connections.__setitem__, connection.alias, connection)
    return context
