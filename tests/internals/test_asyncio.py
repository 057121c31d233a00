"""Each undocumented part of asyncio and anyio that the package uses still works as it must."""

import ast
import asyncio
import inspect
import sys
import threading
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack
from contextvars import ContextVar
from multiprocessing import get_context

import anyio
import pytest
from anyio._backends import _asyncio as anyio_backend

from django_workflows import Cancelled
from django_workflows.internals import asyncio as internals

SHADOWED = [asyncio.tasks, asyncio.taskgroups, anyio_backend]
# Enough that an order by address is never this one by chance.
NUMBERS = list(range(50))


class Loop(asyncio.SelectorEventLoop, internals.PatchedLoop):
    """A real loop on which the patches take effect."""


def run(main, loop=Loop):
    with internals.patched(), asyncio.Runner(loop_factory=loop) as runner:
        internals.patch_anyio()
        return runner.run(main())


def run_ordinarily(main):
    return run(main, asyncio.SelectorEventLoop)


async def fail(error):
    raise error


async def asyncio_group(error):
    async with asyncio.TaskGroup() as group:
        group.create_task(fail(error))


async def anyio_group(error):
    async with anyio.create_task_group() as group:
        group.start_soon(fail, error)


groups = pytest.mark.parametrize("group", [asyncio_group, anyio_group])


def raised_by(group, error, run):
    with pytest.raises(BaseExceptionGroup) as raised:
        run(lambda: group(error))
    assert raised.value.exceptions == (error,)
    return raised.value


def test_the_running_loop_can_be_swapped_inside_a_callback():
    other = internals.PatchedLoop()

    async def main():
        real = internals.running_loop()
        internals.set_running_loop(other)
        try:
            return asyncio.get_running_loop()
        finally:
            internals.set_running_loop(real)

    assert run_ordinarily(main) is other
    assert internals.running_loop() is None


def timers_of(main):
    """For each timer that `main` sets, the future that it would wake from a sleep."""
    futures = []

    class Watching(Loop):
        def call_at(self, when, callback, *args, context=None):
            futures.append(internals.sleeping_future(callback, args))
            return super().call_at(when, callback, *args, context=context)

    async def watched():
        await main(futures)
        return futures[:]

    return run(watched, Watching)


@pytest.mark.parametrize("sleep", [asyncio.sleep, anyio.sleep])
def test_a_sleep_is_known_by_its_timer_and_raises_what_its_future_is_given(sleep):
    async def main(futures):
        asyncio.get_running_loop().call_soon(lambda: futures[0].set_exception(LookupError()))
        with pytest.raises(LookupError):
            await sleep(30)

    assert len(timers_of(main)) == 1


def test_no_timeout_is_taken_for_a_sleep():
    async def main(futures):
        async with asyncio.timeout(30):
            await asyncio.wait_for(asyncio.sleep(0), 30)
        await asyncio.wait([asyncio.create_task(asyncio.sleep(0))], timeout=30)
        with anyio.fail_after(30):
            await asyncio.sleep(0)

    assert timers_of(main) == [None] * 4


def test_wrap_future_is_known_by_its_frame():
    answers = []

    class Watching(Loop):
        def create_future(self):
            answers.append(internals.is_wrapping_a_future(sys._getframe(1)))
            return super().create_future()

    async def main():
        asyncio.wrap_future(Future())
        asyncio.get_running_loop().create_future()
        return answers[:]

    assert run(main, Watching) == [True, False]


@pytest.mark.parametrize("is_done", [False, True])
def test_wrap_future_posts_its_outcome_with_the_future_as_first_argument(is_done):
    posted = []

    class Watching(Loop):
        def call_soon_threadsafe(self, callback, *args, context=None):
            posted.append(args[:1])
            return super().call_soon_threadsafe(callback, *args, context=context)

    async def main():
        source = Future()
        if is_done:
            source.set_result(7)
        future = asyncio.wrap_future(source)
        if not is_done:
            with ThreadPoolExecutor(1) as thread:
                thread.submit(source.set_result, 7)
        # Newer Pythons resolve it in place if it is done already.
        assert posted == [(future,)] or (is_done and future.done())
        return await future

    assert run(main, Watching) == 7


def test_copy_outcome():
    error = LookupError()

    async def main():
        sources = [Future() for _ in range(4)]
        copies = [asyncio.Future() for _ in sources]
        sources[0].set_result(7)
        sources[1].set_exception(error)
        sources[2].cancel()
        sources[3].set_result("too late")
        copies[3].cancel()
        for copy, source in zip(copies, sources, strict=True):
            internals.copy_outcome(copy, source)
        return copies

    returned, raised, *cancelled = run(main)
    assert (returned.result(), raised.exception()) == (7, error)
    assert [each.cancelled() for each in cancelled] == [True, True]


def test_as_completed_starts_its_coroutines_in_the_order_given():
    started = []

    async def note(number):
        started.append(number)

    async def main():
        for each in asyncio.as_completed([note(number) for number in NUMBERS]):
            await each

    run(main)
    assert started == NUMBERS


def test_wait_gives_its_futures_in_the_order_given():
    async def main():
        futures = {asyncio.Future(): number for number in NUMBERS}
        for future in list(futures)[::2]:
            future.set_result(None)
        halves = await asyncio.wait(list(futures), timeout=0)
        return [[futures[each] for each in half] for half in halves]

    assert run(main) == [NUMBERS[::2], NUMBERS[1::2]]


def test_what_wait_gives_keeps_its_order_as_it_is_changed():
    async def main():
        done, pending = await asyncio.wait([asyncio.create_task(asyncio.sleep(0))])
        assert isinstance(done, set)
        return pending

    items = run(main)
    for number in (5, 4, 3, 2, 1):
        items.add(number)
    items.discard(4)
    items.remove(3)
    items |= {0}
    items -= {2}
    assert [items.pop() for _ in range(3)] == [5, 1, 0]
    with pytest.raises(KeyError):
        items.pop()


@pytest.mark.parametrize("own_scope", [False, True], ids=["tasks", "scopes"])
def test_an_anyio_scope_cancels_in_the_order_of_entry(own_scope):
    cancelled = []

    async def wait(number):
        with anyio.CancelScope() if own_scope else ExitStack():
            try:
                await asyncio.Future()
            finally:
                cancelled.append(number)

    async def main():
        async with anyio.create_task_group() as group:
            for number in NUMBERS:
                group.start_soon(wait, number)
            await anyio.wait_all_tasks_blocked()
            group.cancel_scope.cancel()

    run(main)
    assert cancelled == NUMBERS


@groups
def test_a_group_that_holds_cancelled_is_itself_cancelled(group):
    assert isinstance(raised_by(group, Cancelled(), run), Cancelled)


@groups
@pytest.mark.parametrize("run", [run, run_ordinarily])
def test_any_other_group_is_the_builtin(group, run):
    assert type(raised_by(group, LookupError(), run)) is ExceptionGroup


@pytest.mark.parametrize("module", SHADOWED, ids=lambda module: module.__name__)
def test_no_module_catches_a_group_by_its_stand_in(module):
    # Unlike isinstance(), an except clause would not take the builtin for the stand-in.
    nodes = ast.walk(ast.parse(inspect.getsource(module)))
    caught = [ast.unparse(n.type) for n in nodes if isinstance(n, ast.ExceptHandler) and n.type]
    assert caught
    assert [each for each in caught if "BaseExceptionGroup" in each] == []


def test_an_anyio_scope_still_finds_its_cancellation_in_a_group():
    async def main():
        with anyio.CancelScope() as scope:
            scope.cancel()
            try:
                await asyncio.Future()
            except asyncio.CancelledError as error:
                raise BaseExceptionGroup("wrapped", [error]) from None
        return scope.cancelled_caught

    assert run_ordinarily(main) is True


@pytest.mark.parametrize(("base", "calls"), [(Loop, 1), (asyncio.SelectorEventLoop, 0)])
def test_anyio_uses_the_executor_of_a_patched_loop_only(base, calls):
    executors, variable = [], ContextVar("variable")

    class Watching(base):
        def run_in_executor(self, executor, *call):
            executors.append(executor)
            return super().run_in_executor(executor, *call)

    def work(argument):
        return argument, variable.get(), threading.current_thread() is threading.main_thread()

    async def main():
        variable.set("inherited")
        return await anyio.to_thread.run_sync(work, 7, limiter=anyio.CapacityLimiter(1))

    assert run(main, Watching) == (7, "inherited", False)
    assert executors == [None] * calls


def test_an_ordinary_loop_gets_ordinary_sets():
    async def main():
        return await asyncio.wait([asyncio.create_task(asyncio.sleep(0))])

    assert list(map(type, run_ordinarily(main))) == [set, set]


@groups
def test_a_group_in_a_callback_is_cancelled_too(group):
    assert isinstance(raised_by(group, Cancelled(), run_ordinarily), Cancelled)


def changes_at_each_stage():
    holders = [*SHADOWED, anyio_backend.AsyncIOBackend]
    originals = [dict(vars(each)) for each in holders]

    def changed():
        return sorted(
            name
            for holder, original in zip(holders, originals, strict=True)
            for name in {*original, *vars(holder)}
            if vars(holder).get(name) is not original.get(name)
        )

    internals.patch_anyio()
    stages = [changed()]
    for _ in range(2):
        first, second = ExitStack(), ExitStack()
        first.enter_context(internals.patched())
        with ThreadPoolExecutor(1) as thread:
            thread.submit(second.enter_context, internals.patched()).result()
        internals.patch_anyio()
        internals.patch_anyio()
        first.close()
        stages.append(changed())
        with pytest.raises(LookupError), second:
            raise LookupError
        stages.append(changed())
    return stages


@pytest.mark.slow
def test_the_last_exit_restores_everything():
    # In a new process, where no other test's loop can be holding the patches.
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        stages = process.submit(changes_at_each_stage).result()
    patches = [*["BaseExceptionGroup"] * 2, "run_sync_in_worker_thread", *["set"] * 2]
    assert stages == [[], patches, [], patches, []]
