"""Runs a program once, with no engine: real asyncio, a virtual clock, and steps in memory."""

import asyncio
import inspect
import selectors
import sys
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from itertools import pairwise
from types import SimpleNamespace

from greenlet import getcurrent, greenlet

from django_workflows import StepTimeoutError, WaitForEventTimeoutError
from tests.support.probes import Declined

from .vocabulary import FOREVER, Ledger, hang

# The branches that the running code is inside, outermost first.
_branches = ContextVar("branches", default=())


class _SkippingSelector(selectors.SelectSelector):
    now = 0.0

    def select(self, timeout=None):
        assert timeout is not None, "The program waits for something that never comes."
        # A little more than asked, so that rounding cannot leave the timer short.
        self.now += timeout + 1e-6
        return []


class VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        self.clock = _SkippingSelector()
        self.deadlines = []
        super().__init__(self.clock)

    def time(self):
        return self.clock.now

    def call_at(self, when, *args, **kwargs):
        if when < FOREVER.total_seconds() / 2:
            self.deadlines.append(when)
        return super().call_at(when, *args, **kwargs)

    def closest_deadlines(self):
        """The shortest time between two timers, in seconds."""
        gaps = (later - earlier for earlier, later in pairwise(sorted(self.deadlines)))
        return min(gaps, default=float("inf"))


async def _call(function, *args):
    """Call a function of either flavour. A plain one hands what it would await to this loop."""
    if inspect.iscoroutinefunction(function):
        return await function(*args)
    plain = greenlet(function)
    value = plain.switch(*args)
    while not plain.dead:
        try:
            outcome = await value
        except BaseException as error:
            resume = partial(plain.throw, error)
        else:
            resume = partial(plain.switch, outcome)
        value = resume()
    return value


def _refuse_if_lost():
    if any(branch.lost for branch in _branches.get()):
        raise asyncio.CancelledError


class MemorySteps:
    def __init__(self):
        self.undos = []

    async def do(self, name, function, *args, retries=None, timeout=None, undo=None):
        _refuse_if_lost()
        await asyncio.sleep(0)
        if function is hang:
            raise StepTimeoutError(name)
        for attempts_left in range(retries.limit if retries else 0, -1, -1):
            try:
                result = await _call(function, *args)
                break
            except Declined:
                if not attempts_left:
                    raise
            await self.sleep(name, retries.delay)
        if undo:
            self.undos.append(partial(undo, result))
        return result

    atomic = do

    async def sleep(self, name, duration):
        _refuse_if_lost()
        await asyncio.sleep(duration.total_seconds())

    async def wait_for_event(self, name, *, type, key=None, timeout=None):
        _refuse_if_lost()
        if type == "never":
            await self.sleep(name, timeout or FOREVER)
            raise WaitForEventTimeoutError(name)
        await asyncio.sleep(0)
        return SimpleNamespace(payload=key)

    async def all(self, name, *functions, limit=None):
        tasks, _ = await self._run_group(functions, lambda task: False, limit)
        errors = [task.exception() for task in tasks if task.exception()]
        if errors:
            raise errors[0]
        return [task.result() for task in tasks]

    async def map(self, name, function, items, *, limit):
        return await self.all(name, *(partial(function, item) for item in items), limit=limit)

    async def race(self, name, *functions):
        _, winner = await self._run_group(functions, lambda task: True)
        return winner.result()

    async def any(self, name, *functions):
        tasks, winner = await self._run_group(functions, lambda task: not task.exception())
        if winner is None:
            raise ExceptionGroup(name, [task.exception() for task in tasks])
        return winner.result()

    async def _run_group(self, functions, wins, limit=None):
        """Run branches until one wins or all have ended. Gives their tasks, and the winner."""
        _refuse_if_lost()
        slots = asyncio.Semaphore(limit or len(functions))
        group = SimpleNamespace(lost=False)

        async def run_branch(function):
            _branches.set((*_branches.get(), group))
            async with slots:
                return await _call(function)

        pending = tasks = [asyncio.create_task(run_branch(each)) for each in functions]
        try:
            while pending:
                done, pending = await asyncio.wait(pending, return_when="FIRST_COMPLETED")
                for task in tasks:
                    if task in done and wins(task):
                        group.lost = True
                        return tasks, task
            return tasks, None
        finally:
            for task in pending:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)


def _while_handling(error, function, *args):
    try:
        raise error
    except BaseException:
        return function(*args)


class PlainMemorySteps:
    def __init__(self, steps):
        self._steps = steps

    def __getattr__(self, method):
        def call(name, *args, **options):
            # A bare `raise` in a plain branch sees the error that its caller is handling.
            if method == "all" and (error := sys.exception()):
                args = [partial(_while_handling, error, branch) for branch in args]
            return getcurrent().parent.switch(getattr(self._steps, method)(name, *args, **options))

        return call


def interpret(program, run, time_unit):
    """Gives the program's ending, and the shortest time between two of its timers."""
    steps = MemorySteps()
    step = steps if program.flavour == "async" else PlainMemorySteps(steps)
    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        with suppress(Declined):
            output = runner.run(_call(program.function, step, Ledger(run, time_unit)))
            return ("complete", output), runner.get_loop().closest_deadlines()
        for undo in reversed(steps.undos):
            undo()
        return ("errored", "Declined"), runner.get_loop().closest_deadlines()
