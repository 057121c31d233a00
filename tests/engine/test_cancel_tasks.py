"""A cancel, or a failure, in an async body that has several tasks."""

import asyncio
from contextlib import suppress

import anyio
import pytest

from django_workflows import Cancelled
from tests.support.probes import CANCELLED, Calls, Flaky, assert_errored, failure, fresh

pytestmark = pytest.mark.usefixtures("empty_registry", "harness")


@pytest.fixture
def flavour():
    return "async"


async def gather(step, functions):
    await asyncio.gather(*(function() for function in functions))


async def task_group(step, functions):
    async with asyncio.TaskGroup() as group:
        for function in functions:
            group.create_task(function())


async def anyio_group(step, functions):
    async with anyio.create_task_group() as group:
        for function in functions:
            group.start_soon(function)


async def gather_in_a_branch(step, functions):
    await step.all("outer", lambda: gather(step, functions))


async def gather_in_a_timeout(step, functions):
    async with asyncio.timeout(10**7):
        await gather(step, functions)


WAYS = [gather, task_group, anyio_group, gather_in_a_branch, gather_in_a_timeout]


@pytest.mark.parametrize("at_once", WAYS)
def test_every_task_cleans_up_before_the_body_does(run, harness, at_once):
    calls = Calls()

    @run
    async def instance(event, step):
        def hold(hours):
            async def task():
                try:
                    await step.sleep("hold", "1 day")
                finally:
                    if hours:
                        await step.all("grace", lambda: step.sleep("grace", f"{hours} h"))
                        await asyncio.sleep(60)
                        await step.do("release", calls.note, hours)

            return task

        await step.do("charge", calls.note, "charge", undo=calls.undo)
        with suppress(Cancelled):
            await at_once(step, [hold(hours) for hours in range(3)])
        await step.do("report", calls.note, "report")

    instance.cancel()
    harness.advance("3 h")
    instance.refresh_from_db()
    assert (instance.status, instance.error_name) == CANCELLED
    assert calls == ["charge", 1, 2, "report", "undo charge"]


@pytest.mark.parametrize("at_once", WAYS)
def test_a_freed_semaphore_lets_no_new_work_in(run, at_once):
    calls = Calls()

    @run
    async def instance(event, step):
        two = asyncio.Semaphore(2)

        async def ship():
            async with two:
                await step.do("pack", calls.note, "pack")
                await step.sleep("hold", "1 day")

        await at_once(step, [ship] * 5)

    instance.cancel()
    assert failure(instance) == CANCELLED
    assert calls == ["pack", "pack"]


@pytest.mark.parametrize(
    "swallow",
    [
        lambda task: asyncio.wait([task], timeout=86400),
        lambda task: asyncio.gather(task, return_exceptions=True),
    ],
)
@pytest.mark.parametrize("in_a_task", [False, True])
def test_a_body_that_did_not_hear_is_cancelled_at_its_next_step(run, swallow, in_a_task):
    calls = Calls()

    @run
    async def instance(event, step):
        try:
            await swallow(asyncio.create_task(step.wait_for_event("ok", type="ok")))
            ship = step.do("ship", calls.note, "ship")
            await (asyncio.create_task(ship) if in_a_task else ship)
        finally:
            await step.sleep("replay", "1 h")
            await step.do("clean up", calls.note, "clean up")

    instance.cancel()
    assert failure(instance) == CANCELLED
    assert calls == ["clean up"]


@pytest.mark.parametrize("has_listener", [False, True])
@pytest.mark.parametrize("timeout", [None, 10**7])
def test_cancelled_is_raised_in_a_body_that_waits_at_no_step(run, harness, has_listener, timeout):
    calls = Calls()

    @run
    async def instance(event, step):
        approved = asyncio.Event()

        async def listen():
            await step.wait_for_event("ok", type="ok")
            approved.set()

        listener = has_listener and asyncio.create_task(listen())
        await step.do("charge", calls.note, "charge", undo=calls.undo)
        try:
            await asyncio.wait_for(approved.wait(), timeout)
        except Cancelled:
            await step.sleep("replay", "1 h")
            await step.do("clean up", calls.note, "clean up")
        return listener

    instance.cancel()
    harness.advance("2 h")
    assert calls == ["charge", "clean up", "undo charge"]
    assert failure(instance) == CANCELLED


def test_clean_up_that_can_never_end_does_not_prevent_the_undo(run):
    calls = Calls()

    @run
    async def instance(event, step):
        await step.do("charge", calls.note, "charge", undo=calls.undo)
        try:
            await step.sleep("hold", "1 day")
        finally:
            await asyncio.Event().wait()

    instance.cancel()
    assert failure(instance) == CANCELLED
    assert calls == ["charge", "undo charge"]


@pytest.mark.parametrize("then", ["retry", "cancel"])
def test_the_failure_of_a_worker_that_the_body_waits_for_errors_the_instance(run, then):
    calls, supplier = Calls(), Flaky(1)

    @run
    async def instance(event, step):
        queue = asyncio.Queue()

        async def work():
            while True:
                await queue.get()
                await step.do("order", supplier)
                queue.task_done()

        await step.do("charge", calls.note, "charge", undo=calls.undo)
        workers = [asyncio.create_task(work()) for _ in range(2)]
        for number in range(3):
            queue.put_nowait(number)
        await queue.join()
        return len(workers)

    assert_errored(instance, "Declined")
    if then == "retry":
        instance.retry_failed_step()
        assert (instance.result(), supplier.calls) == (2, 4)
    else:
        instance.cancel()
        assert failure(instance) == CANCELLED
        assert calls == ["charge", "undo charge"]


@pytest.mark.parametrize("suspends", [False, True])
def test_replay_knows_that_a_task_has_heard_of_the_cancel(run, harness, suspends):
    calls = Calls()

    @run
    async def instance(event, step):
        task = asyncio.create_task(step.wait_for_event("ok", type="ok"))
        await asyncio.wait([task])
        try:
            task.result()
        except Cancelled:
            await step.do("release", calls.note, "release")
        if suspends:
            await step.sleep("grace", "1 h")
        await step.do("report", calls.note, "report")

    instance.cancel()
    harness.advance("2 h")
    assert calls == ["release", "report"]


@pytest.mark.parametrize("kind", ["sleep", "poll", pytest.param("spin", marks=pytest.mark.slow)])
def test_a_task_that_goes_on_to_sleep_does_not_delay_the_cancel(run, harness, kind):
    calls = Calls()

    @run
    async def instance(event, step):
        lock, done = asyncio.Lock(), []

        async def first():
            async with lock:
                await step.wait_for_event("ok", type="ok")
                done.append(1)

        async def second():
            while kind == "spin" and not done:
                await asyncio.sleep(0)
            async with lock:
                if kind == "sleep":
                    await asyncio.sleep(30 * 86400)
                while not done:
                    await asyncio.sleep(3600)

        await step.do("charge", calls.note, "charge", undo=calls.undo)
        await asyncio.gather(first(), second())

    instance.cancel()
    harness.advance("1 day")
    assert (fresh(instance).status, calls) == ("terminated", ["charge", "undo charge"])
