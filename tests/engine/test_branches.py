"""`step.all` and `step.map`."""

from functools import partial

import pytest

from django_workflows import InvalidInput, Retries, WorkflowUsageError, current_tx
from tests.support.flavours import flavoured
from tests.support.probes import (
    Calls,
    Declined,
    failure,
    history,
    status,
)

pytestmark = pytest.mark.usefixtures("empty_registry", "harness")


def test_results_come_by_position_whatever_the_order_of_finishing(run):
    calls = Calls()

    @run
    async def instance(event, step):
        async def after(hours):
            await step.sleep("nap", f"{hours} h")
            return await step.do("note", calls.note, hours)

        return await step.map("hours", after, (hours for hours in [3, 1, 2]))

    assert instance.result() == [3, 1, 2]
    assert calls == [1, 2, 3]


def test_each_branch_has_a_key_scope_of_its_own(run):
    @run
    async def instance(event, step):
        async def twice():
            return [await step.do("x", int, "1"), await step.do("x", int, "2")]

        return [await step.all("a", twice, lambda: step.all("b", twice)), await step.all("a")]

    assert instance.result() == [[[1, 2], [[1, 2]]], []]
    assert set(history(instance)) == {
        "all:a",
        "all:a>branch:0>do:x",
        "all:a>branch:0>do:x#1",
        "all:a>branch:1>all:b",
        "all:a>branch:1>all:b>branch:0>do:x",
        "all:a>branch:1>all:b>branch:0>do:x#1",
        "all:a#1",
    }


def test_every_branch_settles_before_the_first_failure_by_position_is_raised(run):
    calls = Calls(3, 1)

    @run
    async def instance(event, step):
        async def after(hours):
            await step.sleep("nap", f"{hours} h")
            return await step.do("note", calls.note, hours)

        try:
            await step.map("hours", after, [2, 3, 1, 4])
        except Declined as error:
            return error.args, await step.do("then", calls.note, "then")

    assert instance.result() == ((3,), "then")
    assert calls == [1, 2, 3, 4, "then"]


def test_one_retry_reaches_every_failed_branch_and_no_other(run):
    calls = Calls("a", "c")

    @run
    async def instance(event, step):
        return await step.map("letters", partial(step.do, "note", calls.note), "abc")

    assert failure(instance) == ("errored", "Declined")
    calls.broken.clear()
    instance.retry_failed_step()
    assert instance.result() == ["a", "b", "c"]
    assert sorted(calls) == ["a", "a", "b", "c", "c"]
    assert set(history(instance).values()) == {"completed"}


def test_a_bug_in_a_branch_is_replayed_once_it_is_fixed(run):
    divisors = [1, 0]

    @run
    async def instance(event, step):
        async def divide(divisor):
            share = 6 // divisor
            await step.sleep("nap", "1 h")
            return share

        return await step.map("shares", divide, divisors)

    assert failure(instance) == ("errored", "ZeroDivisionError")
    divisors[1] = 2
    instance.retry_failed_step()
    assert instance.result() == [6, 3]


def test_finished_work_is_kept_while_siblings_wait_and_retry(run, harness):
    calls = Calls()

    def flaky():
        calls.note("flaky")
        return 1 // (current_tx().attempt // 3)

    @run
    async def instance(event, step):
        done, _, received = await step.all(
            "three",
            lambda: step.do("quick", calls.note, "quick"),
            lambda: step.do("flaky", flaky, retries=Retries(2, "1 min")),
            lambda: step.wait_for_event("wait", type="go"),
        )
        return done, received.payload

    harness.advance("1 h")
    instance.send_event("go", 7)
    assert instance.result() == ("quick", 7)
    assert sorted(calls) == ["flaky", "flaky", "flaky", "quick"]


def test_one_timer_coming_due_fires_no_other(run, harness):
    @run
    async def instance(event, step):
        await step.all(
            "timers",
            lambda: step.sleep("long", "3 h"),
            lambda: step.wait_for_event("wait", type="go", timeout="2 h"),
            lambda: step.do("retry", Calls(0).note, 0, retries=Retries(1, "4 h")),
            lambda: step.sleep("short", "1 h"),
        )

    harness.advance("90 min")
    assert [step.parts.name for step in instance.steps.exclude(status="waiting")] == ["short"]
    assert instance.steps.get(key__endswith="retry").attempts == 1


@pytest.mark.parametrize(("options", "open_at_once"), [({}, 16), ({"limit": 2}, 2)])
def test_the_limit_counts_waiting_branches(run, harness, options, open_at_once):
    @run
    async def instance(event, step):
        await step.map("naps", lambda _: step.sleep("nap", "1 h"), range(18), **options)

    naps = instance.steps.filter(key__endswith="sleep:nap")
    assert naps.count() == open_at_once
    harness.advance("1 h")
    assert naps.filter(status="completed").count() == open_at_once
    assert instance.result() is None


def test_branches_that_wait_for_one_type_take_an_event_each(run, harness):
    @run
    async def instance(event, step):
        received = await step.map("votes", lambda _: step.wait_for_event("w", type="vote"), "abc")
        return [each.payload for each in received]

    instance.send_event("vote", 1)
    harness.run_until_idle()
    instance.send_event("vote", 2)
    instance.send_event("vote", 3)
    assert instance.result() == [1, 2, 3]


def test_a_total_may_pass_the_size_limit_and_need_not_be_storable(run, settings):
    settings.WORKFLOWS = {"MAX_VALUE_SIZE": 1000}

    @run
    async def instance(event, step):
        texts = await step.map("big", lambda _: step.do("text", lambda: "x" * 900), range(3))
        return len("".join(texts)), sorted(*await step.all("set", lambda: {2, 1}))

    assert instance.result() == (2700, [1, 2])


def test_a_callback_may_hold_branches_and_its_retry_reruns_only_the_failed_one(run):
    calls = Calls("b")

    @run
    async def instance(event, step):
        async def outer():
            if current_tx().attempt == 2:
                calls.broken.clear()
            return await step.map("letters", partial(step.do, "note", calls.note), "ab")

        return await step.do("outer", outer, retries=Retries(1, "1 min"))

    assert instance.result() == ["a", "b"]
    assert sorted(calls) == ["a", "b", "b"]


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda step: step.all("a", [int, int]), WorkflowUsageError, "needs a function"),
        (lambda step: step.map("a", int, {1, 2}), WorkflowUsageError, "sorted"),
        (lambda step: step.map("a", int, [1], limit=0), InvalidInput, "from 1"),
        (lambda step: step.race("a"), WorkflowUsageError, "no branches"),
        (lambda step: step.any("a"), WorkflowUsageError, "no branches"),
        (lambda step: step.invoke("a", 3), WorkflowUsageError, "workflow or its name"),
    ],
)
def test_bad_arguments_are_refused(run, call, error, words):
    @run
    async def instance(event, step):
        await call(step)

    assert status(instance) == "errored"
    assert instance.error["name"] == error.__name__
    assert words in instance.error["message"]


def test_a_patch_is_true_in_a_branch_that_a_bug_had_stopped(harness, flavour):
    bugs = [True]

    async def body(event, step):
        async def branch():
            await step.do("first", int)
            if bugs:
                raise KeyError("bug")
            return await step.patched("new")

        return await step.all("all", branch)

    instance = flavoured(flavour, "patchy", body).start()
    assert failure(instance) == ("errored", "KeyError")
    bugs.clear()
    instance.retry_failed_step()
    assert instance.result() == [True]
