"""asyncio's tasks in a workflow give what they would give if it ran once."""

import asyncio
import socket
import threading

import anyio
import pytest

from django_workflows import Cancelled, workflow
from tests.support.journal import Gate
from tests.support.probes import CANCELLED, Calls, Declined, Flaky, assert_errored, failure, history

pytestmark = pytest.mark.usefixtures("empty_registry")


@pytest.fixture
def replayed_result(harness):
    """Run a body, and then replay all of it. Gives what the replay returns."""

    def run(body):
        @workflow("tasks")
        async def then_wait(event, step):
            result = await body(step)
            await step.wait_for_event("go", type="go")
            return result

        instance = then_wait.start()
        harness.advance("1 day")
        instance.send_event("go")
        return instance.result()

    return run


def test_as_completed_replays_the_order_that_it_first_gave(replayed_result, journal):
    shipped, gate = [], Gate("A is packed")

    async def pack_quickly():
        gate.open()
        return "A"

    async def pack_slowly():
        await gate.apass_through(timeout=30)
        return "B"

    async def body(step):
        async def first():
            await asyncio.sleep(0.1)
            return await step.do("pack A", pack_quickly)

        async def second():
            return await step.do("pack B", pack_slowly)

        tasks = [asyncio.create_task(first()), asyncio.create_task(second())]
        parcels = []
        for packed in asyncio.as_completed(tasks):
            parcels.append(await packed)
            await step.do("ship", shipped.append, parcels[-1])
            await step.sleep("between", "1 hour")
        return parcels

    assert (replayed_result(body), shipped) == (["A", "B"], ["A", "B"])


def test_an_undo_behind_an_asyncio_sleep_is_retried(harness, journal):
    refund, gate = Flaky(failures=1), Gate("charged")

    async def charge():
        gate.open()

    async def reserve():
        await gate.apass_through(timeout=30)
        raise Declined("no stock")

    @workflow("saga")
    async def saga(event, step):
        async def pay():
            await asyncio.sleep(0.2)
            await step.do("charge", charge, undo=lambda _: refund())

        await asyncio.gather(pay(), step.do("reserve", reserve))

    instance = saga.start()
    assert (failure(instance), refund.calls) == (("errored", "Declined"), 1)
    instance.retry_failed_step()
    assert (failure(instance), refund.calls) == (("errored", "Declined"), 2)
    assert history(instance)["do:charge>undo:charge"] == "completed"


@pytest.mark.parametrize("kind", ["tasks", "futures"])
def test_a_loop_over_done_gives_each_its_own_result(replayed_result, kind):
    async def body(step):
        async def fetch(number, future):
            future.set_result(await step.do(f"fetch {number}", int, number))
            return number

        futures = [asyncio.get_running_loop().create_future() for _ in range(12)]
        tasks = [asyncio.create_task(fetch(*each)) for each in enumerate(futures)]
        done, _ = await asyncio.wait(tasks if kind == "tasks" else futures)
        return {each.result(): await step.do("save", str, each.result()) for each in done}

    assert replayed_result(body) == {number: str(number) for number in range(12)}


def test_as_completed_gives_each_coroutine_its_own_result(replayed_result):
    async def body(step):
        async def fetch(number):
            return number, await step.do("fetch", str, number)

        return dict([await each for each in asyncio.as_completed([fetch(n) for n in range(12)])])

    assert replayed_result(body) == {number: str(number) for number in range(12)}


def test_an_anyio_scope_cancels_its_tasks_in_the_same_order_on_replay(replayed_result):
    async def body(step):
        cancelled = []

        async def wait(number):
            try:
                await step.wait_for_event(f"wait {number}", type="never")
            finally:
                cancelled.append(number)

        async with anyio.create_task_group() as group:
            for number in range(12):
                group.start_soon(wait, number)
            await step.sleep("nap", "1 hour")
            group.cancel_scope.cancel()
        return cancelled, await step.do("note", list, cancelled)

    replayed, recorded = replayed_result(body)
    assert replayed == recorded
    assert sorted(recorded) == list(range(12))


def test_gathered_helpers_may_share_a_step_name(replayed_result):
    calls = Calls()

    async def body(step):
        async def fetch(page, hours):
            await step.sleep("throttle", f"{hours} h")
            return await step.do("fetch", calls.note, page)

        return await asyncio.gather(fetch("a", 3), fetch("b", 1), fetch("c", 2))

    assert (replayed_result(body), calls) == (["a", "b", "c"], ["b", "c", "a"])


def test_a_retry_cannot_swap_two_parallel_calls_of_one_tool(harness):
    calls = Calls("plan a")

    @workflow("agent")
    async def agent(event, step):
        async def tool(query):
            await step.do("plan", calls.note, f"plan {query}")
            return await step.do("search", calls.note, query)

        async with asyncio.TaskGroup() as group:
            second_done = asyncio.Event()

            async def first():
                try:
                    return await tool("a")
                finally:
                    await second_done.wait()

            tasks = [group.create_task(first()), group.create_task(tool("b"))]
            tasks[1].add_done_callback(lambda _: second_done.set())
        return [task.result() for task in tasks]

    instance = agent.start()
    harness.run_until_idle()
    assert calls == ["plan a", "plan b", "b"]
    calls.broken.clear()
    instance.retry_failed_step()
    assert (instance.result(), calls[3:]) == (["a", "b"], ["plan a", "a"])


def test_one_retry_runs_every_step_that_failed_under_gather(harness):
    calls = Calls(*"abcde")

    @workflow("five")
    async def five(event, step):
        return await asyncio.gather(*(step.do(name, calls.note, name) for name in "abcde"))

    instance = five.start()
    assert failure(instance) == ("errored", "Declined")
    calls.broken.clear()
    calls.clear()
    instance.retry_failed_step()
    assert (instance.result(), sorted(calls)) == (list("abcde"), list("abcde"))


def test_cancelled_is_caught_around_a_task_group(harness):
    calls = Calls()

    @workflow("group")
    async def body(event, step):
        async def wait(name):
            await step.wait_for_event(name, type="never")

        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(wait("a"))
                group.create_task(wait("b"))
        except Cancelled:
            await step.do("clean up", calls.note, "cleaned up")
            raise

    instance = body.start()
    harness.run_until_idle()
    instance.cancel()
    assert (failure(instance), calls) == (CANCELLED, ["cleaned up"])


def test_polling_with_sleep_zero_lets_an_outcome_through(replayed_result):
    async def body(step):
        task = asyncio.ensure_future(step.do("work", int, "7"))
        while not task.done():
            await asyncio.sleep(0)
        return task.result()

    assert replayed_result(body) == 7


@pytest.mark.parametrize("in_thread", [asyncio.to_thread, anyio.to_thread.run_sync])
def test_no_outcome_is_delivered_during_a_call_to_an_executor(replayed_result, in_thread):
    called = threading.Event()

    async def signal():
        called.set()

    async def body(step):
        trail = []

        async def take_step():
            await step.do("signal", signal)
            trail.append("step")

        async def use_executor():
            # On replay the event is already set, and the step's outcome is ready at once.
            await in_thread(called.wait, 0.2)
            trail.append("executor")

        await asyncio.gather(take_step(), use_executor())
        return trail

    assert replayed_result(body) == ["executor", "step"]


def test_other_real_io_in_a_body_is_refused(harness):
    ours, theirs = socket.socketpair()

    @workflow("io")
    async def body(event, step):
        reader, writer = await asyncio.open_connection(sock=ours)
        with theirs:
            theirs.send(b"x")
        try:
            return await reader.read(1)
        finally:
            writer.close()

    with ours, theirs:
        instance = body.start()
        harness.run_until_idle()
    assert_errored(instance, "WorkflowUsageError", "step.do")
