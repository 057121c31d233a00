"""asyncio's own ways of running steps at once."""

import asyncio

import pytest

from django_workflows import Cancelled, NonRetryableError, Retries, current_tx
from tests.support.probes import (
    CANCELLED,
    Calls,
    Declined,
    Flaky,
    failure,
    fresh,
    history,
    unconsumed,
)

pytestmark = pytest.mark.usefixtures("empty_registry", "harness")


@pytest.fixture
def flavour():
    return "async"


async def after(step, calls, hours):
    await step.sleep(f"nap {hours}", f"{hours} h")
    return await step.do(f"note {hours}", calls.note, hours, undo=calls.undo)


def test_gather_gives_each_call_of_one_name_its_own_result(run):
    async def echo(number):
        await asyncio.sleep(0.002 * number)
        return number

    @run
    async def instance(event, step):
        results = await asyncio.gather(*(step.do("echo", echo, number) for number in [3, 1, 2]))
        await step.sleep("replay", "1 h")
        return results

    assert instance.result() == [3, 1, 2]


def test_as_completed_replays_in_the_recorded_order(run):
    @run
    async def instance(event, step):
        tasks = [after(step, Calls(), hours) for hours in [3, 1, 4, 2]]
        order = [await each for each in asyncio.as_completed(tasks)]
        await step.sleep("replay", "1 h")
        return order

    assert instance.result() == [1, 2, 3, 4]


def test_wait_keeps_its_winner_and_a_cancelled_wait_consumes_nothing(define, harness):
    @define
    async def decide(event, step):
        tasks = [asyncio.create_task(step.wait_for_event(type, type=type)) for type in "ab"]
        (done,), (pending,) = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        pending.cancel()
        await step.sleep("replay", "1 h")
        return done.result().type

    instance = decide.start()
    instance.send_event("b")
    instance.send_event("a")
    assert instance.result() == "b"
    assert unconsumed(instance) == ["a"]
    assert history(instance)["waitForEvent:a"] == "abandoned"


def test_a_failure_in_a_task_group_stops_the_rest_and_undoes(run):
    calls = Calls(2)

    @run
    async def instance(event, step):
        async with asyncio.TaskGroup() as group:
            for hours in [3, 2, 1]:
                group.create_task(after(step, calls, hours))

    assert failure(instance) == ("errored", "ExceptionGroup")
    assert calls == [1, 2, "undo 1"]


def test_a_retry_takes_up_the_tasks_that_a_task_group_stopped(run):
    calls = Calls("a")

    @run
    async def instance(event, step):
        async with asyncio.TaskGroup() as group:
            waiting = group.create_task(step.wait_for_event("wait", type="go"))
            failing = group.create_task(step.do("a", calls.note, "a"))
        return waiting.result().type, failing.result()

    assert failure(instance) == ("errored", "ExceptionGroup")
    calls.broken.clear()
    instance.send_event("go")
    instance.retry_failed_step()
    assert instance.result() == ("go", "a")


def test_a_cancel_reaches_each_task(run, harness):
    calls = Calls()

    @run
    async def instance(event, step):
        async def task(hours):
            try:
                await after(step, calls, hours)
            except Cancelled:
                await step.do(f"clean {hours}", calls.note, f"clean {hours}")

        await asyncio.gather(task(1), task(3), task(4))

    harness.advance("2 h")
    instance.cancel()
    assert failure(instance) == CANCELLED
    assert calls == [1, "clean 3", "clean 4", "undo 1"]


def test_a_cancel_that_escapes_gather_still_waits_for_the_child(define, run):
    calls = Calls()

    @define
    async def child(event, step):
        await step.do("pack", calls.note, "pack", undo=calls.undo)
        await step.sleep("nap", "1 day")

    @run
    async def instance(event, step):
        await step.do("charge", calls.note, "charge", undo=calls.undo)
        await asyncio.gather(step.invoke("child", child), step.sleep("nap", "1 day"))

    instance.cancel()
    instance.children.get().pause()
    with pytest.raises(TimeoutError):
        instance.result(3600)
    instance.children.get().resume()
    assert failure(instance) == CANCELLED
    assert calls[2:] == ["undo pack", "undo charge"]


@pytest.mark.parametrize("place", ["body", "branch", "callback"])
def test_two_live_tasks_may_share_a_name_except_in_a_callback(run, place):
    @run
    async def instance(event, step):
        async def task(hours):
            await step.sleep(f"nap {hours}", f"{hours} h")
            return await step.do("shared", int, hours)

        async def both():
            return await asyncio.gather(task(2), task(1))

        if place == "branch":
            return (await step.all("all", both))[0]
        return await (both() if place == "body" else step.do("outer", both))

    if place == "callback":
        assert failure(instance) == ("errored", "WorkflowUsageError")
        assert "Two tasks of one callback use the step" in instance.error["message"]
    else:
        assert instance.result() == [2, 1]


@pytest.mark.parametrize("place", ["body", "branch"])
def test_tasks_that_follow_each_other_may_share_a_name(run, place):
    @run
    async def instance(event, step):
        async def task(number):
            return await step.do("shared", int, number)

        async def in_turn():
            first = [await asyncio.create_task(task(number)) for number in (1, 2)]
            return [*first, await task(3)]

        return await in_turn() if place == "body" else (await step.all("all", in_turn))[0]

    assert instance.result() == [1, 2, 3]


async def with_wait_for(awaitable, seconds):
    return await asyncio.wait_for(awaitable, seconds)


async def with_timeout(awaitable, seconds):
    async with asyncio.timeout(seconds):
        return await awaitable


async def with_wait(awaitable, seconds):
    task = asyncio.create_task(awaitable)
    await asyncio.wait([task], timeout=seconds)
    if task.cancel():
        raise TimeoutError
    return task.result()


LIMITERS = [with_wait_for, with_timeout, with_wait]


@pytest.mark.parametrize("limit", LIMITERS)
def test_a_timeout_that_did_not_expire_changes_nothing(run, limit):
    @run
    async def instance(event, step):
        result = await limit(step.do("quick", int, "7"), 60)
        await step.sleep("replay", "1 h")
        return result

    assert instance.result() == 7
    assert list(history(instance)) == ["do:quick", "sleep:replay"]


@pytest.mark.parametrize("limit", LIMITERS)
def test_a_timeout_that_expired_expires_on_replay_too(run, limit):
    calls = Calls()

    @run
    async def instance(event, step):
        try:
            await limit(step.wait_for_event("approval", type="approved"), 0.02)
        except TimeoutError:
            await step.do("refund", calls.note, "refund")
        else:
            await step.do("ship", calls.note, "ship")
        await step.sleep("replay", "1 h")

    instance.send_event("approved")
    instance.result()
    assert calls == ["refund"]
    assert unconsumed(instance) == ["approved"]


@pytest.mark.parametrize("limit", LIMITERS)
def test_a_callback_that_a_timeout_cancelled_does_not_run_again(run, limit):
    calls = Calls()

    async def hang():
        calls.note("hang")
        await asyncio.Event().wait()

    @run
    async def instance(event, step):
        try:
            await limit(step.do("hang", hang), 0.2)
        except TimeoutError:
            await step.sleep("replay", "1 h")
            return "timed out"

    assert (instance.result(), calls) == ("timed out", ["hang"])


def test_a_cancel_does_not_wait_for_a_timeout(define, harness):
    @define
    async def patient(event, step):
        await asyncio.wait_for(step.wait_for_event("wait", type="go"), 3600)

    instance = patient.start()
    instance.cancel()
    assert failure(instance) == CANCELLED


def test_a_task_that_is_cancelled_while_its_writes_commit_is_undone(run):
    calls = Calls()

    @run
    async def instance(event, step):
        loop = asyncio.get_running_loop()

        def cancel_the_task():
            asyncio.run_coroutine_threadsafe(cancel(), loop).result()

        async def cancel():
            task.cancel()
            await asyncio.wait([task])

        async def charge():
            current_tx().mutate(cancel_the_task)
            return calls.note("charge")

        task = asyncio.create_task(step.do("charge", charge, undo=calls.undo))
        await asyncio.wait([task])
        await step.do("next", int)
        raise NonRetryableError("no")

    assert failure(instance) == ("errored", "NonRetryableError")
    assert calls == ["charge", "undo charge"]


def test_a_failure_that_escapes_gather_undoes_the_sibling_that_was_running(run):
    calls = Calls()

    async def slow():
        await asyncio.sleep(0.05)
        return calls.note("slow")

    async def fail():
        await asyncio.sleep(0.01)
        raise Declined

    @run
    async def instance(event, step):
        await asyncio.gather(step.do("slow", slow, undo=calls.undo), step.do("fail", fail))

    assert failure(instance) == ("errored", "Declined")
    assert calls == ["slow", "undo slow"]


def test_a_patch_is_false_in_a_callback_whose_last_attempt_had_passed_it(run, harness):
    calls, new, flaky = Calls(), [], Flaky(1)

    @run
    async def instance(event, step):
        async def outer():
            if new and await step.patched("v2"):
                await step.do("charge v2", calls.note, "charge v2")
            else:
                await step.do("charge", calls.note, "charge")
            flaky()

        await step.all(
            "all",
            lambda: step.do("outer", outer, retries=Retries(limit=2, delay="1 h")),
            lambda: step.sleep("s", "1 min"),
        )

    harness.advance("2 min")
    assert calls == ["charge"]
    new.append(1)
    harness.advance("3 h")
    assert (fresh(instance).status, calls) == ("complete", ["charge"])


def test_a_handled_expiry_stands_through_a_deploy_and_a_retry(run, harness):
    calls, old, flaky = Calls(), [1], Flaky(1)

    @run
    async def instance(event, step):
        await step.do("first", int)
        if old:
            await asyncio.sleep(60)
        try:
            async with asyncio.timeout(3600):
                await step.wait_for_event("ok", type="ok")
            await step.do("ship", calls.note, "ship")
        except TimeoutError:
            await step.do("refund", calls.note, "refund")
        await step.sleep("rest", "1 day")
        await step.do("last", flaky)

    harness.advance("2 h")
    old.clear()
    harness.advance("2 days")
    assert (fresh(instance).status, calls) == ("errored", ["refund"])
    instance.send_event("ok")
    instance.retry_failed_step()
    harness.advance("1 min")
    assert calls == ["refund"]
    assert fresh(instance).status == "complete"


def test_timeouts_that_expired_together_keep_their_order_through_a_deploy(run, harness):
    old = [1]

    @run
    async def instance(event, step):
        order = []
        await step.do("first", int)
        if old:
            await asyncio.sleep(60)

        async def ask(name):
            try:
                async with asyncio.timeout(3600):
                    await step.wait_for_event(name, type=name)
            except TimeoutError:
                order.append(name)

        await asyncio.gather(*map(ask, "abc"))
        got = [await step.do("refund", str, name) for name in order]
        await step.sleep("rest", "1 day")
        return dict(zip(order, got, strict=True))

    harness.advance("2 h")
    old.clear()
    harness.advance("2 days")
    assert instance.result() == {"a": "a", "b": "b", "c": "c"}


def test_a_callback_that_catches_up_does_not_starve_an_overdue_sibling(run, harness):

    @run
    async def instance(event, step):
        flag = []

        async def outer():
            await step.sleep("nested", "1 h")
            for _ in range(200):
                if flag:
                    return "saw it"
                await asyncio.sleep(0.01)
            return "starved"

        async def other():
            await step.wait_for_event("go", type="go")
            await step.do("set", flag.append, 1)

        return (await step.all("all", lambda: step.do("outer", outer), other))[0]

    instance.pause()
    harness.advance("2 h")
    instance.send_event("go")
    instance.resume()
    harness.advance("1 min")
    assert instance.result() == "saw it"
