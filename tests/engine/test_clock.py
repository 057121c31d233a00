"""The timers of an async body run on workflow time, and are durable."""

import asyncio
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress

import anyio
import pytest
from django.core.management import CommandError, call_command

from django_workflows import Cancelled, workflow
from tests.support.probes import (
    CANCELLED,
    Calls,
    Flaky,
    assert_errored,
    failure,
    history,
    status,
    unconsumed,
)

pytestmark = pytest.mark.usefixtures("empty_registry")

HOUR = 3600


def test_an_asyncio_sleep_is_durable(harness):
    @workflow("sleeper")
    async def sleeper(event, step):
        await asyncio.sleep(2 * HOUR)
        return "woke"

    instance = sleeper.start()
    harness.advance("119 min")
    assert status(instance) == "waiting"
    harness.advance("2 min")
    assert (status(instance), instance.output) == ("complete", "woke")


def test_an_expired_anyio_scope_stays_expired(harness):
    calls = Calls()

    async def slow():
        calls.note("slow")
        if calls == ["slow"]:
            await asyncio.Event().wait()

    @workflow("impatient")
    async def impatient(event, step):
        with anyio.move_on_after(0.3) as scope:
            await step.do("slow", slow)
        await step.sleep("nap", "1 hour")
        await step.wait_for_event("go", type="go")
        return scope.cancelled_caught

    instance = impatient.start()
    harness.advance("2 hours")
    instance.send_event("go")
    assert (instance.result(), calls) == (True, ["slow"])


def test_an_anyio_deadline_around_a_task_group_comes_to_rest(harness):
    calls = Calls()

    @workflow("deadline")
    async def deadline(event, step):
        async def wait():
            try:
                await step.wait_for_event("wait", type="never")
            finally:
                # Meanwhile anyio cancels the group's owner again on every turn of the loop.
                await step.do("clean up", calls.note, "cleaned up")

        with anyio.move_on_after(HOUR) as scope:
            async with asyncio.TaskGroup() as group:
                group.create_task(wait())
        return scope.cancel_called

    assert (deadline.start().result(), calls) == (True, ["cleaned up"])


def test_a_retry_arms_the_timeout_behind_the_error_again(harness):
    @workflow("approval")
    async def approval(event, step):
        async with asyncio.timeout(HOUR):
            return (await step.wait_for_event("approval", type="approval")).payload

    instance = approval.start()
    assert failure(instance) == ("errored", "TimeoutError")
    instance.retry_failed_step()
    harness.advance("59 min")
    assert status(instance) == "waiting"
    instance.send_event("approval", "yes")
    assert instance.result() == "yes"


def test_a_deploy_may_add_a_timeout_around_a_step_that_succeeded(harness):
    timeout = None

    @workflow("deployed")
    async def deployed(event, step):
        async with asyncio.timeout(timeout):
            result = await step.do("fetch", str, "fetched")
        await asyncio.sleep(HOUR)
        await step.wait_for_event("go", type="go")
        return result

    instance = deployed.start()
    harness.advance("2 hours")
    timeout = 600
    instance.send_event("go")
    assert instance.result() == "fetched"


def test_due_timers_fire_by_deadline_and_then_by_creation(harness):
    @workflow("late")
    async def late(event, step):
        woken = []

        async def nap(name, hours):
            await asyncio.sleep(hours * HOUR)
            woken.append(name)

        await asyncio.gather(*map(nap, "abcdefg", [2, 1, 2, 1, 2, 1, 2]))
        return woken

    instance = late.start()
    harness.run_until_idle()
    instance.pause()
    harness.advance("1 day")
    instance.resume()
    assert instance.result() == list("bdfaceg")


def test_sleep_zero_and_unexpired_timeouts_leave_no_row(harness):
    @workflow("quiet")
    async def quiet(event, step):
        await asyncio.sleep(0)
        async with asyncio.timeout(HOUR):
            await step.do("first", int)
        await asyncio.wait_for(step.do("second", int), HOUR)

    instance = quiet.start()
    instance.result()
    assert list(history(instance)) == ["do:first", "do:second"]


def test_the_records_of_a_polling_loop_merge(harness):
    @workflow("poller")
    async def poller(event, step):
        approval = asyncio.ensure_future(step.sleep("approval", "100 min 30 s"))
        polls = 0
        while not approval.done():
            await asyncio.sleep(60)
            polls += 1
        return polls

    instance = poller.start()
    assert instance.result() == 101
    assert len(history(instance)) < 10


def test_the_loops_time_is_that_of_the_latest_outcome(harness):
    @workflow("clock")
    async def clock(event, step):
        loop = asyncio.get_running_loop()
        began = loop.time()
        await step.sleep("nap", "1 hour")
        elapsed = loop.time() - began
        recorded = await step.do("note", float, elapsed)
        await step.wait_for_event("go", type="go")
        return elapsed, recorded

    instance = clock.start()
    harness.advance("1 day")
    instance.send_event("go")
    replayed, recorded = instance.result()
    assert replayed == recorded == pytest.approx(HOUR, abs=60)


def outage(harness, seconds):
    """Time passes with no runner."""
    harness._host.time += seconds


def assert_times_out_in_an_hour(harness, instance):
    harness.advance("59 min")
    assert status(instance) == "waiting"
    assert failure(instance, 120) == ("errored", "TimeoutError")


def test_timers_share_a_row_only_if_they_follow_on_time(workflow_harness):
    @workflow("naps")
    async def naps(event, step):
        for _ in range(4):
            await asyncio.sleep(HOUR)

    punctual = naps.start()
    punctual.result()
    late = naps.start()
    workflow_harness.advance("150 min")
    outage(workflow_harness, 5 * HOUR)
    late.result()
    assert history(punctual) == {"timer:asyncio": "completed"}
    assert history(late) == {"timer:asyncio": "completed", "timer:asyncio#1": "completed"}


def test_a_sleep_at_the_very_top_keeps_its_deadline_across_passages(harness):
    passages = []

    @workflow("sleeper")
    async def sleeper(event, step):
        passages.append(asyncio.get_running_loop().time())
        await asyncio.sleep(3 * HOUR)

    instance = sleeper.start()
    for _ in range(2):
        harness.advance("89 min")
        instance.pause()
        instance.resume()
        harness.run_until_idle()
    assert (status(instance), len(passages)) == ("waiting", 3)
    assert len(set(passages[1:])) == 1
    harness.advance("3 min")
    assert (status(instance), history(instance)) == ("complete", {"timer:asyncio": "completed"})


def test_a_deploy_may_remove_a_timer_that_has_fired(harness):
    calls, naps = Calls(), [HOUR]

    @workflow("deployed")
    async def deployed(event, step):
        await step.do("before", calls.note, "before")
        for seconds in naps:
            await asyncio.sleep(seconds)
        await step.do("after", calls.note, "after")
        async with asyncio.timeout(3 * HOUR):
            return (await step.wait_for_event("go", type="go")).payload

    instance = deployed.start()
    harness.advance("2 hours")
    assert history(instance)["timer:asyncio"] == "completed"
    naps.clear()
    instance.send_event("go", "in time")
    assert (instance.result(), calls) == ("in time", ["before", "after"])
    assert not instance.unreached_steps


def test_a_deploy_may_remove_a_timer_that_is_still_open(harness):
    timeout = HOUR

    @workflow("deployed")
    async def deployed(event, step):
        async with asyncio.timeout(timeout):
            return (await step.wait_for_event("go", type="go")).payload

    instance = deployed.start()
    harness.advance("30 min")
    timeout = None
    harness.advance("1 day")
    assert status(instance) == "waiting"
    instance.send_event("go", "at last")
    assert instance.result() == "at last"


def test_a_timeout_that_errors_the_instance_undoes_nothing(harness):
    calls = Calls()

    @workflow("order")
    async def order(event, step):
        await step.do("charge", calls.note, "charge", undo=calls.undo)
        await asyncio.wait_for(step.wait_for_event("shipped", type="shipped"), HOUR)

    assert (failure(order.start()), calls) == (("errored", "TimeoutError"), ["charge"])


def test_a_retry_a_day_later_gives_an_open_timeout_its_whole_duration(harness):
    calls = Calls("ask")

    @workflow("approval")
    async def approval(event, step):
        async with asyncio.timeout(HOUR):
            await step.sleep("prepare", "40 min")
            await step.do("ask", calls.note, "ask")
            await step.wait_for_event("approval", type="approval")

    instance = approval.start()
    assert failure(instance) == ("errored", "Declined")
    harness.advance("1 day")
    calls.broken.clear()
    instance.retry_failed_step()
    assert_times_out_in_an_hour(harness, instance)
    assert (calls, history(instance)["restart:timers"]) == (["ask", "ask"], "completed")


def test_a_timeout_around_a_step_that_has_not_begun_starts_after_the_pause(harness):
    @workflow("approval")
    async def approval(event, step):
        await step.do("pause", lambda: instance.pause())
        async with asyncio.timeout(HOUR):
            await step.wait_for_event("approval", type="approval")

    instance = approval.start()
    harness.advance("1 day")
    assert (status(instance), list(history(instance))) == ("paused", ["do:pause"])
    instance.resume()
    assert_times_out_in_an_hour(harness, instance)


def test_a_timeout_around_a_step_that_has_begun_runs_during_a_pause(harness):
    @workflow("approval")
    async def approval(event, step):
        async with asyncio.timeout(HOUR):
            await step.wait_for_event("approval", type="approval")

    instance = approval.start()
    harness.run_until_idle()
    instance.pause()
    harness.advance("1 day")
    instance.resume()
    assert failure(instance, 1) == ("errored", "TimeoutError")


def test_a_late_runner_puts_an_event_between_the_deadlines_around_it(harness):
    @workflow("late")
    async def late(event, step):
        trail = []

        async def wait(name, hours):
            try:
                async with asyncio.timeout(hours * HOUR):
                    await step.wait_for_event(name, type=name)
                trail.append(f"{name} came")
            except TimeoutError:
                trail.append(f"{name} expired")

        await asyncio.gather(wait("c", 4), wait("b", 3), wait("a", 1))
        await step.sleep("replay", "1 hour")
        return trail

    instance = late.start()
    harness.run_until_idle()
    outage(harness, 2 * HOUR)
    instance.send_event("a")
    instance.send_event("b")
    outage(harness, 24 * HOUR)
    instance.send_event("c")
    assert instance.result() == ["a expired", "b came", "c expired"]
    assert unconsumed(instance) == ["a", "c"]


def test_a_cancel_is_raised_at_each_sleep(harness):
    calls = Calls()

    @workflow("sleepers")
    async def sleepers(event, step):
        async def nap(hours):
            try:
                await asyncio.sleep(hours * HOUR)
            except Cancelled:
                await step.do(f"clean {hours}", calls.note, f"clean {hours}")

        await step.do("charge", calls.note, "charge", undo=calls.undo)
        await asyncio.gather(nap(1), nap(3), nap(4))

    instance = sleepers.start()
    harness.advance("2 hours")
    instance.cancel()
    assert failure(instance, 1) == CANCELLED
    assert calls == ["charge", "clean 3", "clean 4", "undo charge"]


@pytest.mark.parametrize("seconds", [HOUR, float("inf")])
def test_a_cancel_is_raised_at_a_sleep_that_is_the_whole_body(harness, seconds):
    calls = Calls()

    @workflow("sleeper")
    async def sleeper(event, step):
        try:
            await asyncio.sleep(seconds)
        except Cancelled:
            await asyncio.sleep(60)
            await step.do("clean up", calls.note, "cleaned up")
            raise

    instance = sleeper.start()
    harness.advance("1 min")
    instance.cancel()
    harness.advance("59 s")
    assert (status(instance), calls) == ("waiting", [])
    assert (failure(instance, 2), calls) == (CANCELLED, ["cleaned up"])


def rows(instance):
    return list(instance.steps.values())


def test_the_history_check_passes_timers_at_every_moment_and_writes_nothing(harness, capsys):
    calls = Calls("ask")

    @workflow("timed")
    async def timed(event, step):
        await asyncio.sleep(HOUR)
        with anyio.move_on_after(HOUR):
            await step.wait_for_event("never", type="never")
        async with asyncio.timeout(9 * HOUR):
            await step.do("ask", calls.note, "ask")
            await asyncio.sleep(HOUR)
            await step.wait_for_event("go", type="go")

    def check():
        before = rows(instance), calls[:]
        call_command("check_workflow_histories", "--include-errored")
        assert capsys.readouterr().out == "All 1 instance(s) fit this code.\n"
        assert (rows(instance), calls) == before

    instance = timed.start()
    for _ in range(3):
        check()
        harness.advance("45 min")
    assert status(instance) == "errored"
    check()
    calls.broken.clear()
    instance.retry_failed_step()
    for _ in range(3):
        check()
        harness.advance("45 min")
    assert history(instance)["waitForEvent:go"] == "waiting"


def test_the_history_check_minds_the_steps_behind_a_timer_but_not_the_timer(harness, capsys):
    seconds, name = HOUR, "ship"

    @workflow("deployed")
    async def deployed(event, step):
        await asyncio.sleep(seconds)
        await step.do(name, int)
        await step.wait_for_event("go", type="go")

    deployed.start()
    harness.advance("2 hours")
    seconds = 0
    call_command("check_workflow_histories")
    seconds, name = HOUR, "send"
    with pytest.raises(CommandError, match="1 of 1"):
        call_command("check_workflow_histories")
    assert "recorded step 'do:ship'" in capsys.readouterr().out


def test_the_history_check_names_a_renamed_step_inside_a_timeout(workflow_harness, capsys):
    name = "ship"

    @workflow("deployed")
    async def deployed(event, step):
        async with asyncio.timeout(HOUR):
            await step.do(name, int)
        await step.wait_for_event("go", type="go")

    deployed.start()
    workflow_harness.run_until_idle()
    name = "send"
    with pytest.raises(CommandError):
        call_command("check_workflow_histories")
    assert "'do:send' would run before the recorded step 'do:ship'" in capsys.readouterr().out


@pytest.mark.parametrize(("seconds", "expected"), [(1, "complete"), (1.1, "waiting")])
def test_run_until_idle_lets_only_a_brief_timer_pass(harness, seconds, expected):
    @workflow("sleeper")
    async def sleeper(event, step):
        await step.do("first", int)
        await asyncio.sleep(seconds)

    instance = sleeper.start()
    harness.run_until_idle()
    assert status(instance) == expected


def test_brief_timers_pass_for_ten_seconds_in_all(harness):
    calls = Calls()

    @workflow("poller")
    async def poller(event, step):
        while True:
            await asyncio.sleep(0.75)
            await step.do("poll", calls.note, "poll")

    instance = poller.start()
    harness.run_until_idle()
    assert (status(instance), len(calls)) == ("waiting", 13)


def test_a_brief_step_sleep_is_no_brief_timer(harness):
    @workflow("sleeper")
    async def sleeper(event, step):
        await step.sleep("nap", "0.5 s")

    instance = sleeper.start()
    harness.run_until_idle()
    assert status(instance) == "waiting"


def run_in_executor(pool, function):
    return asyncio.get_running_loop().run_in_executor(pool, function)


def wrap_future(pool, function):
    return asyncio.wrap_future(pool.submit(function))


@pytest.mark.parametrize("submit", [run_in_executor, wrap_future])
def test_executor_results_come_in_the_order_of_the_calls(harness, submit):
    @workflow("threads")
    async def threads(event, step):
        trail, called, second_done = [], threading.Event(), threading.Event()
        with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(1) as other:
            first = submit(one, lambda: second_done.wait(30) and "first")
            second = submit(other, lambda: called.wait(30) and "second")
            # On the second's thread, so its result has been posted by then.
            other.submit(second_done.set)
            called.set()
            for future in (second, first):
                future.add_done_callback(lambda done: trail.append(done.result()))
            await asyncio.gather(first, second)
        return trail

    assert threads.start().result() == ["first", "second"]


def test_a_wrapped_future_that_is_done_already_gives_its_outcome(harness):
    @workflow("wrapped")
    async def wrapped(event, step):
        good, bad = Future(), Future()
        good.set_result(7)
        bad.set_exception(LookupError("gone"))
        outcomes = await asyncio.gather(
            asyncio.wrap_future(good), asyncio.wrap_future(bad), return_exceptions=True
        )
        await step.sleep("replay", "1 hour")
        return list(map(str, outcomes))

    assert wrapped.start().result() == ["7", "gone"]


def test_a_wrapped_future_that_is_cancelled_holds_up_no_step(harness):
    @workflow("wrapped")
    async def wrapped(event, step):
        asyncio.wrap_future(Future()).cancel()
        return await step.do("next", int, "7")

    assert wrapped.start().result() == 7


@pytest.mark.parametrize("timeout", [None, HOUR], ids=["at once", "after a timer"])
def test_a_wait_that_nothing_can_end_errors_the_instance(harness, timeout):
    calls = Calls()

    @workflow("deadlock")
    async def deadlock(event, step):
        await step.do("charge", calls.note, "charge", undo=calls.undo)
        await asyncio.gather(asyncio.Event().wait(), asyncio.sleep(timeout or 0))

    instance = deadlock.start()
    harness.advance("2 hours")
    assert_errored(instance, "WorkflowUsageError", "no step, timer or other task")
    assert calls == ["charge"]


@pytest.mark.slow
def test_an_endless_loop_on_sleep_zero_errors_the_instance(workflow_harness):
    @workflow("spinner")
    async def spinner(event, step):
        while True:
            await asyncio.sleep(0)

    instance = spinner.start()
    workflow_harness.run_until_idle()
    assert_errored(instance, "WorkflowUsageError", "asyncio.sleep(0) for ever")


def test_a_long_loop_on_sleep_zero_is_not_taken_for_endless(harness):
    @workflow("spinner")
    async def spinner(event, step):
        for _ in range(5000):
            await asyncio.sleep(0)
        return "done"

    assert spinner.start().result() == "done"


def test_polling_with_a_timeout_of_zero_lets_an_outcome_through(harness):
    @workflow("poller")
    async def poller(event, step):
        task = asyncio.ensure_future(step.sleep("nap", "500 ms"))
        for _ in range(20_000):  # With `while`, the process's shared loop never runs again.
            if task.done():
                return "seen"
            await asyncio.wait([task], timeout=0)
        return "starved"

    assert poller.start().result() == "seen"


def test_a_retry_is_not_timed_out_by_another_branchs_sleep(harness):
    flaky = Flaky(1)

    @workflow("both")
    async def both(event, step):
        async def call():
            async with asyncio.timeout(60):
                return await step.do("call", flaky)

        return await step.all("both", call, lambda: asyncio.sleep(HOUR))

    instance = both.start()
    assert failure(instance) == ("errored", "Declined")
    instance.retry_failed_step()
    assert instance.result() == [2, None]


def test_a_deploy_may_remove_a_sleep_before_a_timeout(harness):
    sleeps = [True]

    @workflow("deployed")
    async def deployed(event, step):
        if sleeps:
            await asyncio.sleep(2 * HOUR)
        async with asyncio.timeout(HOUR):
            value = await step.do("call", int, "7")
        await step.wait_for_event("go", type="go")
        return value

    instance = deployed.start()
    harness.advance("3 hours")
    assert history(instance)["do:call"] == "completed"
    sleeps.clear()
    instance.send_event("go")
    assert instance.result() == 7


def test_a_retry_takes_back_only_the_expiry_behind_the_error(harness):
    @workflow("escalate")
    async def escalate(event, step):
        with suppress(TimeoutError):
            async with asyncio.timeout(HOUR):
                await step.wait_for_event("manager", type="manager")
                return "manager"
        async with asyncio.timeout(HOUR):
            await step.wait_for_event("director", type="director")
            return "director"

    instance = escalate.start()
    assert failure(instance) == ("errored", "TimeoutError")
    instance.send_event("manager")
    instance.send_event("director")
    instance.retry_failed_step()
    assert instance.result() == "director"


def test_a_retry_takes_back_the_expiry_though_a_later_one_was_handled(harness):
    @workflow("tidy")
    async def tidy(event, step):
        try:
            async with asyncio.timeout(HOUR):
                await step.wait_for_event("reply", type="reply")
        except TimeoutError:
            await step.do("warn", int)
            with suppress(TimeoutError):
                await asyncio.wait_for(step.wait_for_event("ack", type="ack"), 60)
            raise
        return "replied"

    instance = tidy.start()
    assert failure(instance) == ("errored", "TimeoutError")
    instance.send_event("reply")
    instance.retry_failed_step()
    assert instance.result() == "replied"


def test_sleep_zero_is_held_at_the_same_turn_on_replay(harness):
    seen = []

    async def turns():
        for _ in range(600):
            await asyncio.sleep(0)

    @workflow("turns")
    async def spinner(event, step):
        await turns()
        await step.do("first", int)
        task = asyncio.ensure_future(step.do("second", int))
        await turns()
        seen.append(task.done())
        await task
        await step.sleep("nap", "1 hour")

    spinner.start().result()
    assert len(set(seen)) == 1, seen


def test_a_timeout_abandons_the_steps_inside_a_callback(harness):
    @workflow("nested")
    async def nested(event, step):
        async def ask():
            await step.wait_for_event("reply", type="reply")

        with suppress(TimeoutError):
            await asyncio.wait_for(step.do("ask", ask), HOUR)
        await step.wait_for_event("go", type="go")

    instance = nested.start()
    harness.advance("2 hours")
    waiting = [key for key, state in history(instance).items() if state == "waiting"]
    assert len(waiting) == 1, waiting


def test_a_deploy_may_add_a_timeout_around_sleeps_that_are_over(harness):
    timeout = None

    @workflow("polling")
    async def polling(event, step):
        async with asyncio.timeout(timeout):
            for _ in range(3):
                await step.do("poll", int)
                await asyncio.sleep(HOUR)
        await step.wait_for_event("go", type="go")
        return "shipped"

    instance = polling.start()
    harness.advance("4 hours")
    timeout = HOUR
    instance.send_event("go")
    assert instance.result() == "shipped"
