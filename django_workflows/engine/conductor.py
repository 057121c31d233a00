"""Giving the tasks of one async passage their outcomes, one at a time.

The conductor acts only when the tasks have come to rest. It then does the first of these that it
can: replay the oldest recorded outcome, let new work start, deliver the oldest new outcome, fire a
wait. If nothing is left but waits, it suspends the passage.
"""

from __future__ import annotations

import asyncio
import heapq
from collections import OrderedDict
from collections.abc import Callable
from contextvars import Context
from functools import partial
from itertools import count
from typing import TYPE_CHECKING

from .agenda import Agenda, Wait
from .groups import Branch
from .scope import Attempt, Scope

if TYPE_CHECKING:
    from .tasks import TaskDriver


class Conductor:
    def __init__(self, driver: TaskDriver, root: Scope) -> None:
        self.driver = driver
        self.passage = driver.passage
        self.loop = driver.loop
        self.root = root
        self.agenda = Agenda(self.passage)
        self._parked: dict[asyncio.Future[None], Scope] = {}
        self._replays: list[tuple[int, int, asyncio.Future[None]]] = []
        self._order = count()
        self._held: list[asyncio.Future[None]] = []
        self._expected: list[Callable[[], bool]] = []
        self._stirred = True
        self._nap: asyncio.Future[None] | None = None
        self._turn: int | None = None
        """A turn reserved for a wait, which fires only if it is still wanted when that comes."""
        self._linger_until: float | None = None
        self._poke = partial(self.loop.call_soon_threadsafe, self.stir, context=Context())
        self.passage.claim.listeners.add(self._poke)
        self._task = asyncio.Task(self._conduct(), loop=self.loop, context=Context())

    def stop(self) -> None:
        self.passage.claim.listeners.discard(self._poke)
        self._task.cancel()
        turns = self.passage.turns or OrderedDict()
        for future in [*self._parked, *self._held, *turns.values()]:
            if future is not None:
                future.cancel()
        for _, _, future in self._replays:
            future.cancel()
        turns.clear()

    def stir(self) -> None:
        self._stirred = True
        if (nap := self._nap) is not None:
            self._nap = None
            _resolve(nap)

    def expect(self, is_pending: Callable[[], bool]) -> None:
        self._expected = [each for each in self._expected if each()] + [is_pending]

    async def await_turn(self, sequence: int) -> None:
        future = self._future()
        turns = self.passage.turns
        if turns is not None and sequence in turns:
            turns[sequence] = future
        else:
            heapq.heappush(self._replays, (sequence, next(self._order), future))
        await future

    async def catch_up(self) -> None:
        """A step that replay goes on to cancel must not start again."""
        if self.passage.replayed_sequence:
            self._held.append(future := self._future())
            await future

    async def park(self, scope: Scope, wait: Wait | None) -> None:
        future = self._future()
        groups = [each.group for each in scope.chain() if isinstance(each, Branch)]
        places = [self._parked, *(group.parked for group in groups)]
        for parked in places:
            parked[future] = scope
        attempts = [each for each in scope.chain() if isinstance(each, Attempt)]
        if wait is None:
            # An attempt that is over parks in the scope around it, if its outcome must not be seen.
            task = asyncio.current_task(self.loop)
            attempts += [each for each in tuple(self.passage.running) if each.task is task]
        for attempt in attempts:
            attempt.parked_tasks += 1
        if wait is not None:
            self.agenda.add(wait, future)
        try:
            await future
        except asyncio.CancelledError:
            if scope.is_closed():
                scope.unwind()
            elif wait is not None:
                self.passage.abandon(wait.record)
            raise
        finally:
            for parked in places:
                del parked[future]
            for attempt in attempts:
                attempt.parked_tasks -= 1
            if wait is not None:
                self.agenda.remove(wait)

    def _future(self) -> asyncio.Future[None]:
        self.stir()
        return self.loop.create_future()

    async def _conduct(self) -> None:
        try:
            while not self.root.unwinding:
                while self._stirred:
                    self._stirred = False
                    await asyncio.sleep(0)
                if not (self._replay() or await self._deliver()):
                    await self._rest()
        except Exception as error:
            self.passage.claim.fail(error)
            self._suspend()

    def _replay(self) -> bool:
        if self._replays:
            _resolve(heapq.heappop(self._replays)[2])
            return True
        held, self._held = self._held, []
        for future in held:
            _resolve(future)
        return bool(held)

    async def _deliver(self) -> bool:
        passage = self.passage
        due = await self.agenda.next()
        if self._stirred:
            return True
        if due is not None and self._turn is None and not passage.deciding:
            self._turn = passage.take_turn()
        with passage.lock:
            turn, future = next(iter(passage.turns.items())) if passage.turns else (None, None)
        if future is not None and passage.turns is not None and turn is not None:
            del passage.turns[turn]
            _resolve(future)
            return True
        if self._turn is None or turn not in (None, self._turn):
            return False
        turn, self._turn, self._linger_until = self._turn, None, None
        if due is not None:
            future = self.agenda.owners[due.wait]
            self.agenda.remove(due.wait)
            await due.wait.fire(due.arrival, turn)
            _resolve(future)
        if passage.turns is not None:
            passage.turns.pop(turn, None)
        return True

    async def _rest(self) -> None:
        passage, host = self.passage, self.passage.host
        deadline = (
            None if passage.stopped or self._turn or passage.deciding else self.agenda.deadline
        )
        if self._is_idle():
            if self._linger_until is None and not passage.stopped:
                seconds = host.linger(passage.claim, deadline)
                self._linger_until = None if seconds is None else host.now() + seconds
                if seconds is not None:
                    return
            if passage.stopped or self._linger_until is None or host.now() >= self._linger_until:
                self._suspend()
                return
            deadline = min(deadline or self._linger_until, self._linger_until)
        if passage.urgent and self._parked:
            await passage.commit()
            return
        if self._stirred:
            return
        self._nap = nap = self.loop.create_future()
        timer = None if deadline is None else self.loop.call_later(deadline - host.now(), self.stir)
        try:
            await nap
        finally:
            self._nap = None
            if timer is not None:
                timer.cancel()

    def _is_idle(self) -> bool:
        return (
            bool(self._parked)
            and not (self.driver.busy or self.passage.turns)
            and all(attempt.parked_tasks for attempt in tuple(self.passage.running))
            and not any(is_pending() for is_pending in self._expected)
        )

    def _suspend(self) -> None:
        self.passage.deadline = self.agenda.deadline
        self.passage.wakes_seen = self.agenda.wakes_seen
        self.root.unwind()
        self.driver.main.cancel()


def _resolve(future: asyncio.Future[None]) -> None:
    if not future.done():
        future.set_result(None)
