"""The driver of plain workflows.

Code that must wait unwinds, so that it holds no thread, and is entered again when its wait has
fired. A group's own thread enters each branch first. Only a branch that reaches a callback moves to
a worker, so replay needs no threads, and a race sees all of its waits before it fires any.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

from ..errors import StepTimeoutError
from .agenda import Agenda, Wait
from .groups import Branch, Group
from .host import Workers
from .passage import Passage
from .records import Change
from .scope import Attempt, Scope
from .tracebacks import unwrap_stop_iteration
from .usage import refuse_awaitable

T = TypeVar("T")


class Suspended(BaseException):
    """Unwinds a plain workflow that has to wait. Let it pass."""


def run_to_end(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run one of the engine's coroutines, which under this driver block rather than yield."""
    try:
        coroutine.send(None)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]
    except RuntimeError as error:
        if (original := unwrap_stop_iteration(error)) is error:
            raise
        raise original from None
    raise AssertionError("A plain step yielded.")


class ThreadDriver:
    interruption: type[BaseException] = Suspended

    def __init__(self, passage: Passage) -> None:
        self.passage = passage
        self.host = passage.host

    def run(self, scope: Scope, key: str, step: Coroutine[Any, Any, Any]) -> Any:
        return run_to_end(step)

    async def enter(self, scope: Scope, function: Callable[[], Any]) -> None:
        self._enter(scope, function)
        deadlines = [wait.record.wake_at for wait in scope.parked]
        self.passage.deadline = min((at for at in deadlines if at is not None), default=None)

    def _enter(self, scope: Scope, function: Callable[[], Any]) -> None:
        try:
            scope.value = scope.call(function)
            refuse_awaitable(scope.value, "This code is part of a plain workflow")
        except BaseException as error:
            if self.is_interruption(error):
                raise
            scope.error = None if scope.unwinding else error

    async def deliver(self, scope: Scope, sequence: int) -> None:
        """Branches share nothing, so their order does not matter."""

    async def catch_up(self) -> None:
        """Branches share nothing, so none has to wait for another's replay."""

    async def prepare(self, attempt: Attempt) -> None:
        scope = attempt.parent
        if scope.parent is not None and _is_inline(scope):
            scope.wants_thread = True
            raise scope.unwind()
        self.host.workers.step_in()

    def shelter(self, function: Callable[..., Any], attempt: Awaitable[T]) -> Awaitable[T]:
        return attempt

    async def call(self, attempt: Attempt, timeout: float | None) -> Any:
        work = attempt.work
        if timeout is None:
            result = attempt.call(work.function, *work.args)
        else:
            try:
                call = partial(attempt.call, work.function, *work.args)
                result = self.host.workers.within(timeout, call)
            except StepTimeoutError:
                attempt.closed = True
                raise
        refuse_awaitable(result, "This callback is part of a plain workflow")
        return result

    def is_interruption(self, error: BaseException) -> bool:
        return self.host.is_interruption(error)

    async def commit(self, send: Callable[[Callable[[], object]], Change]) -> None:
        self.host.commit(send)

    async def offload(self, workers: Workers, work: Callable[[], T]) -> T:
        return work()

    async def park(self, scope: Scope, wait: Wait | None = None) -> None:
        if wait is None:
            raise scope.unwind()
        with _Watch(scope) as watch:
            watch.agenda.add(wait)
            while not await watch.fire_next():
                if not await watch.linger():
                    raise watch.give_up()

    async def fan_out(self, scope: Scope, group: Group) -> None:
        workers = self.host.workers
        wanting: OrderedDict[int, Branch] = OrderedDict()
        running = 0

        def file(branch: Branch) -> None:
            if not branch.unwinding:
                group.end(branch)
            elif not group.is_lost(branch.index):
                if branch.wants_thread:
                    wanting[branch.index] = branch
                for wait in branch.parked:
                    watch.agenda.add(wait, branch)

        def take_up(branch: Branch) -> Branch:
            wanting.pop(branch.index, None)
            for wait in branch.parked:
                watch.agenda.remove(wait)
            return Branch(group, branch.index)

        def enter_here(branch: Branch) -> None:
            branch.inline = True
            self._enter(branch, branch.function)
            file(branch)

        def enter_on_worker(branch: Branch) -> None:
            try:
                self._enter(branch, branch.function)
            finally:
                watch.inbox.put(branch)

        with _Watch(scope) as watch:
            while True:
                while branch := group.next_branch():
                    enter_here(branch)
                if group.decide():
                    return
                if not watch.inbox.empty():
                    ended = watch.inbox.get()
                elif woken := await watch.fire_next(busy=running > 0):
                    enter_here(take_up(woken))
                    continue
                elif wanting and _is_inline(scope):
                    scope.wants_thread = True
                    raise watch.give_up()
                elif wanting or running:
                    while wanting and running < workers.size:
                        running += 1
                        # Inner groups go first, which bounds the parents that wait on a thread.
                        job = partial(enter_on_worker, take_up(next(iter(wanting.values()))))
                        workers.run(job, first=_in_branch(scope))
                    ended = await watch.block()
                elif await watch.linger():
                    continue
                else:
                    raise watch.give_up()
                if ended is not None:
                    running -= 1
                    file(ended)

    async def drain(self) -> None:
        with _Watch(Scope(self.passage)) as watch:
            while self.passage.running:
                await watch.block()


class _Watch:
    """One thread's watch over some waits, and over the branches that it sent to workers."""

    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self.passage = scope.passage
        self.agenda = Agenda(scope.passage)
        self.inbox: SimpleQueue[Branch | None] = SimpleQueue()
        self._poke = partial(self.inbox.put, None)
        # Under a race, only the thread that sees all of its waits may fire one.
        branches = [each for each in scope.chain() if isinstance(each, Branch)]
        self._may_fire = not any(branch.group.kind != "all" for branch in branches)
        self._may_linger = not branches
        self._linger_until: float | None = None

    def __enter__(self) -> _Watch:
        self.passage.claim.listeners.add(self._poke)
        return self

    def __exit__(self, *exception: object) -> None:
        self.passage.claim.listeners.discard(self._poke)

    async def fire_next(self, busy: bool = False) -> Any:
        """Fire the wait that is due first. Gives its owner, or True if it has none.

        A group that is `busy` cannot unwind to leave that to a race around it.
        """
        if not (self._may_fire or busy) or self.scope.is_closed():
            return None
        due = await self.agenda.next()
        if due is None:
            return None
        owner = self.agenda.owners[due.wait]
        self.agenda.remove(due.wait)
        await due.wait.fire(due.arrival, None)
        if self.passage.claim.lost or self.passage.claim.fault:
            return None
        self._linger_until = None
        return owner or True

    async def block(self, until: float | None = None) -> Branch | None:
        """Wait for a branch to end, for news, or for the next deadline."""
        passage, host = self.passage, self.passage.host
        if passage.urgent:
            await passage.commit()
        stopped = passage.stopped or self.scope.is_closed()
        limits = [at for at in (until, None if stopped else self.agenda.deadline) if at is not None]
        return host.workers.wait(self.inbox, max(min(limits) - host.now(), 0) if limits else None)

    async def linger(self) -> bool:
        """Wait a little, if that is better than suspending."""
        passage, host = self.passage, self.passage.host
        if not self._may_linger or self.scope.is_closed():
            return False
        if not passage.running.issubset(self.scope.chain()):
            await self.block()
            return True
        if passage.stopped:
            return False
        if self._linger_until is None:
            seconds = host.linger(passage.claim, self.agenda.deadline)
            if seconds is None:
                return False
            self._linger_until = host.now() + seconds
        elif host.now() >= self._linger_until:
            return False
        await self.block(self._linger_until)
        return True

    def give_up(self) -> BaseException:
        self.scope.parked += tuple(self.agenda.owners)
        if not _in_branch(self.scope):
            self.passage.wakes_seen = self.agenda.wakes_seen
        return self.scope.unwind()


def _is_inline(scope: Scope) -> bool:
    return isinstance(scope, Branch) and scope.inline


def _in_branch(scope: Scope) -> bool:
    return any(isinstance(each, Branch) for each in scope.chain())
