"""`step.race` and `step.any`."""

from functools import partial

import pytest

from django_workflows import WaitForEventTimeoutError
from tests.support.flavours import flavoured
from tests.support.probes import (
    Calls,
    Declined,
    failure,
    history,
    status,
    unconsumed,
)

pytestmark = pytest.mark.usefixtures("empty_registry", "harness")


def wait(step, type, **options):
    return partial(step.wait_for_event, type, type=type, **options)


SHAPES = {
    "flat": lambda step, a, b: step.race("race", a, b),
    "nested": lambda step, a, b: step.race(
        "race", lambda: step.any("middle", lambda: step.race("inner", a)), b
    ),
    "beside a callback": lambda step, a, b: step.race(
        "race", lambda: step.any("inner", a, lambda: step.do("fail", Calls(0).note, 0)), b
    ),
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("first", "second"), ["ab", "ba"])
def test_of_two_buffered_events_only_the_earlier_is_consumed(define, harness, shape, first, second):
    @define
    async def decide(event, step):
        return (await SHAPES[shape](step, wait(step, "a"), wait(step, "b"))).type

    instance = decide.start()
    instance.send_event(first)
    instance.send_event(second)
    assert instance.result() == first
    assert unconsumed(instance) == [second]


def test_a_loop_of_races_keeps_the_order_of_events_that_it_has_not_been_told_of(define, harness):
    def send_more():
        harness._host.time += 1
        instance.send_event("a")
        instance.send_event("b")

    @define
    async def inbox(event, step):
        types = []
        for round in range(3):
            types.append((await step.race("next", wait(step, "a"), wait(step, "b"))).type)
            if round == 0:
                await step.do("send more", send_more)
        return types

    instance = inbox.start()
    instance.send_event("b")
    assert instance.result() == ["b", "a", "b"]


@pytest.mark.parametrize(("sent_after", "winner"), [("30 min", "event"), ("90 min", "sleep")])
def test_what_came_first_wins_however_late_the_runner(run, harness, sent_after, winner):
    @run
    async def instance(event, step):
        outcome = await step.race(
            "race",
            lambda: step.wait_for_event("slow", type="never", timeout="2 h"),
            lambda: step.race("inner", lambda: step.sleep("nap", "1 h")),
            wait(step, "go"),
        )
        return "event" if outcome else "sleep"

    instance.pause()
    harness.advance(sent_after)
    instance.send_event("go")
    harness.advance("1 day")
    instance.resume()
    assert instance.result() == winner
    assert unconsumed(instance) == ([] if winner == "event" else ["go"])


def test_losers_leave_no_timer_consume_nothing_and_start_nothing(run, harness):
    calls = Calls()

    @run
    async def instance(event, step):
        async def slow():
            try:
                await step.sleep("nap", "1 h")
            finally:
                await step.do("late", calls.note, "late")

        lost = wait(step, "no", timeout="2 h", on_consume=calls.note)
        await step.race("race", slow, lost, wait(step, "yes"))
        await step.wait_for_event("end", type="end")
        return (await step.wait_for_event("afterwards", type="no")).payload

    instance.send_event("yes")
    harness.run_until_idle()
    assert (status(instance), instance.due_at) == ("waiting", None)
    assert history(instance) == {
        "race:race": "completed",
        "race:race>branch:0>sleep:nap": "abandoned",
        "race:race>branch:1>waitForEvent:no": "abandoned",
        "race:race>branch:2>waitForEvent:yes": "completed",
        "waitForEvent:end": "waiting",
    }
    instance.send_event("no", "kept")
    harness.advance("1 day")
    instance.send_event("end")
    assert instance.result() == "kept"
    assert calls == []


def test_a_failure_settles_a_race_and_a_retry_gives_that_branch_another_go(run, harness):
    @run
    async def instance(event, step):
        return (await step.race("race", wait(step, "a", timeout="1 h"), wait(step, "b"))).type

    assert failure(instance) == ("errored", WaitForEventTimeoutError.__name__)
    instance.retry_failed_step()
    harness.advance("30 min")
    instance.send_event("a")
    assert instance.result() == "a"


def test_any_passes_over_failures(run):
    calls = Calls(1, 2)

    @run
    async def instance(event, step):
        async def after(hours):
            await step.sleep("nap", f"{hours} h")
            return await step.do("note", calls.note, hours)

        return await step.any("any", *(partial(after, hours) for hours in [4, 2, 3, 1]))

    assert instance.result() == 3
    assert calls == [1, 2, 3]


def test_any_raises_a_group_of_all_the_failures_by_position(run):
    calls = Calls("a", "b")

    @run
    async def instance(event, step):
        try:
            await step.any("any", *(partial(step.do, "note", calls.note, each) for each in "ab"))
        except* Declined as group:
            found = [error.args for error in group.exceptions]
        await step.sleep("replay", "1 h")
        return found

    assert instance.result() == [("a",), ("b",)]


def test_a_retry_after_any_failed_tries_its_branches_again(run):
    calls = Calls("a", "b")

    @run
    async def instance(event, step):
        return await step.any("any", *(partial(step.do, "x", calls.note, each) for each in "ab"))

    assert failure(instance) == ("errored", "ExceptionGroup")
    calls.broken.remove("b")
    instance.retry_failed_step()
    assert instance.result() == "b"


def test_a_decision_that_a_crash_lost_is_made_again_from_the_history(run):
    @run
    async def instance(event, step):
        winner = await step.race("race", wait(step, "go"), lambda: step.do("work", str, "work"))
        await step.wait_for_event("end", type="end")
        return getattr(winner, "type", winner)

    instance.steps.filter(key__in=["race:race", "waitForEvent:end"]).delete()
    instance.send_event("go")
    instance.send_event("end")
    assert (instance.result(), unconsumed(instance)) == ("work", ["go"])


def test_code_that_has_lost_the_winning_branch_errors_the_instance(run):
    hours = [2, 1]

    @run
    async def instance(event, step):
        await step.race("race", *(partial(step.sleep, "nap", f"{each} h") for each in hours))
        await step.do("deploy", hours.pop)
        await step.sleep("replay", "1 h")

    assert failure(instance) == ("errored", "WorkflowUsageError")
    assert "Branch 1 won 'race:race'" in instance.error["message"]


def test_an_event_in_a_callback_wins_however_late_the_runner(harness, flavour):
    async def body(event, step):
        async def ask():
            await step.wait_for_event("reply", type="reply")
            return "replied"

        return await step.race(
            "race", lambda: step.do("ask", ask), lambda: step.sleep("limit", "1 hour")
        )

    instance = flavoured(flavour, "late", body).start()
    harness.run_until_idle()
    instance.pause()
    instance.send_event("reply")
    harness.advance("2 hours")
    instance.resume()
    assert instance.result() == "replied"
