"""Replaying a stored history against today's code, to see whether it still fits.

The claim is halted from the start, so the engine replays what is recorded and stops at the first
step that would run.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple, cast

from django.db import connections

from ..engine import collector
from ..engine.changes import Change
from ..engine.drivers.base import BaseDriver
from ..engine.drivers.plain import PlainDriver
from ..engine.drivers.shared_loop import SharedLoop
from ..engine.drivers.tasks import AsyncDriver
from ..engine.lifecycle import run_body
from ..engine.passage import Passage
from ..engine.protocols import Host
from ..engine.records import Claim
from ..engine.scope import Scope, current_scope
from ..errors import Cancelled, WorkflowUsageError

_READS = ("SELECT", "(SELECT", "BEGIN", "SAVEPOINT", "RELEASE", "ROLLBACK")


class Problem(NamedTuple):
    what: str
    remedy: str


class _WriteRefused(BaseException):
    """Stops the workflow's code, past its own `except Exception`."""


class ReplayCheck:
    """All of a `Host` that a halted passage uses. It stores nothing."""

    def __init__(self, now: float, loop: SharedLoop, executor: Executor) -> None:
        self._now = now
        self._loop = loop
        self._executor = executor

    def check(self, claim: Claim) -> Problem | None:
        claim.halted = True
        host = cast(Host, self)
        verdict: Future[Problem | None] = Future()

        def replay(driver: BaseDriver) -> None:
            async def main() -> Problem | None:
                return _judge(driver, await run_body(driver))

            driver.start(main(), verdict.set_result)

        if not claim.definition.is_async:
            replay(PlainDriver(Passage(claim, host)))
        # A decorated workflow may only just have turned out to be async.
        if claim.definition.is_async:
            verdict = Future()
            passage = Passage(claim, host)
            self._loop.post(lambda each: replay(AsyncDriver(each, self._loop)), passage)
        return verdict.result()

    def now(self) -> float:
        return self._now

    def send(self, change: Change) -> None:
        if change.done is not None:
            change.done()

    def commit(self, send: Callable[[Callable[[], object]], object]) -> None:
        send(lambda: None)

    def in_transaction(self, *, on_any_database: bool = False) -> bool:
        return False

    def is_interruption(self, error: BaseException) -> bool:
        return isinstance(error, KeyboardInterrupt)

    def workers_for(self, definition: object) -> None:
        """No callback runs."""

    def run_blocking(self, scope: Scope, call: Callable[[], Any], **options: bool) -> Future[Any]:
        return self._executor.submit(call)


@contextmanager
def replay_check(now: float) -> Iterator[ReplayCheck]:
    """While it is open, workflow code cannot write to any database."""
    with ExitStack() as here, ThreadPoolExecutor(1) as executor, collector.watching():
        there = ExitStack()
        there.callback(connections.close_all)
        _forbid_writes(here)
        executor.submit(_forbid_writes, there).result()
        loop = SharedLoop()
        try:
            yield ReplayCheck(now, loop, executor)
        finally:
            loop.shut_down(timeout=1)
            executor.submit(there.close).result()


def _forbid_writes(stack: ExitStack) -> None:
    """On this thread's connections."""
    for connection in connections.all():
        stack.enter_context(connection.execute_wrapper(_refuse_write))


def _refuse_write(execute: Callable[..., Any], sql: str, *args: Any) -> Any:
    scope = current_scope.get()
    if scope is None or str(sql).lstrip().upper().startswith(_READS):
        return execute(sql, *args)
    message = f"It writes to the database outside a step: {str(sql)[:80]}"
    scope.passage.claim.fail(WorkflowUsageError(message))
    raise _WriteRefused


def _judge(driver: BaseDriver, body: Scope) -> Problem | None:
    passage = driver.passage
    records = passage.history.records
    error = passage.claim.fault or body.error
    if passage.claim.fault or not (error is None or _is_outcome(passage, error)):
        return Problem(
            f"Replay raises {type(error).__name__}: {str(error)[:300]!r}",
            "The instance would end errored. Make the code fit what is already stored.",
        )
    if not (unreached := passage.history.missed_steps()):
        return None
    recorded = min(unreached, key=lambda key: records[key].number)
    if new := next((key for key in driver.scheduler.blocked_keys if key not in records), None):
        return Problem(
            f"The new step {new!r} would run before the recorded step {recorded!r} is reached",
            "If the step was renamed, its work would be done twice: restore the name. If one was "
            "inserted, put it behind step.patched(), or in a new version.",
        )
    return Problem(
        f"The recorded step {recorded!r} would not be reached",
        "What it did, or is waiting for, would be ignored. Keep the step for these instances with "
        "`if not step.patched(...)`, or make the change in a new version.",
    )


def _is_outcome(passage: Passage, error: BaseException) -> bool:
    """A recorded failure that the instance is still dealing with, rather than a bug."""
    return isinstance(error, Cancelled) or passage.origins.is_failure(error)
