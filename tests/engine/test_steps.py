import asyncio
import threading
from datetime import datetime, timedelta
from decimal import Decimal

import pytest
from django.db import transaction
from django.utils import timezone

from django_workflows import Retries, WorkflowUsageError, workflow
from django_workflows.models import WorkflowInstance
from tests.support.probes import Declined, Flaky, assert_errored, fresh, history, write, written
from tests.testapp.models import Entry


@pytest.mark.parametrize("kind", ["do", "atomic"])
def test_a_callback_runs_once_and_its_result_replays(define, harness, kind):
    calls, seen = [], []

    def callback(*args):
        calls.append(args)
        return Decimal("1.50"), {1: b"x"}

    @define
    async def flow(event, step):
        seen.append(await getattr(step, kind)("work", callback, 1, "two"))
        await step.sleep("nap", "1 s")

    instance = flow.start()
    instance.result()
    assert calls == [(1, "two")]
    assert len(seen) > 1
    stored = instance.steps.get(key="do:work")
    assert all(each == stored.result == (Decimal("1.50"), {1: b"x"}) for each in seen)
    assert (stored.status, stored.attempts, stored.error) == ("completed", 1, None)


def test_the_workflow_gets_a_copy_of_the_result(run):
    shared = [1]

    @run
    async def instance(event, step):
        (await step.do("work", lambda: shared)).append(2)

    assert shared == instance.steps.get().result == [1]


@pytest.mark.parametrize(("kind", "kept"), [("do", ["row"]), ("atomic", [])])
def test_only_atomic_rolls_back_when_it_fails(run, kind, kept):
    def callback():
        write("row")
        raise Declined

    @run
    async def instance(event, step):
        await getattr(step, kind)("work", callback)

    assert_errored(instance, "Declined")
    assert written() == kept


@pytest.mark.parametrize("kind", ["do", "atomic"])
def test_an_unstorable_result_is_final(run, kind):
    calls = []

    def callback():
        calls.append(1)
        return {"entry": Entry.objects.create(label="row")}

    @run
    async def instance(event, step):
        await getattr(step, kind)("work", callback, retries=Retries(5, "0 s"))

    assert_errored(instance, "UnstorableValue", "entry", "pk")
    assert calls == [1]
    assert written() == ([] if kind == "atomic" else ["row"])


def test_keys_of_repeats_and_nested_steps(define, harness):
    @define
    async def flow(event, step):
        async def outer():
            await step.sleep("inner", "1 s")
            await step.sleep("inner", "1 s")
            return await step.do("x", int, "4")

        results = [await step.do("x", int, "1"), await step.atomic("x", int, "2")]
        await step.sleep("x", "1 s")
        await step.wait_for_event("x", type="go")
        return [*results, await step.do("x", int, "3"), await step.do("outer", outer)]

    instance = flow.start()
    instance.send_event("go")
    assert instance.result() == [1, 2, 3, 4]
    keys = "do:x do:x#1 sleep:x waitForEvent:x do:x#2 do:outer do:outer>sleep:inner"
    keys += " do:outer>sleep:inner#1 do:outer>do:x"
    assert list(history(instance).items()) == [(key, "completed") for key in keys.split()]


def test_a_new_key_is_new_work(run, workflow_harness):
    names = ["old"]

    @run
    async def instance(event, step):
        await step.do(names[0], write, names[0])
        await step.sleep("nap", "1 s")

    names[0] = "new"
    instance.result()
    assert written() == ["old", "new"]
    assert instance.unreached_steps == ["do:old"]


@pytest.mark.parametrize("name", ["a>b", "a#1", "a\0", "", None])
def test_bad_step_names_are_refused(run, name):
    @run
    async def instance(event, step):
        await step.do(name, write, "row")

    assert_errored(instance, "InvalidName")
    assert (history(instance), written()) == ({}, [])


@pytest.mark.parametrize(
    ("call", "error", "hint"),
    [
        (lambda step: step.do("x", "result"), "WorkflowUsageError", "without calling it"),
        (lambda step: step.do("x", write, label="a"), "WorkflowUsageError", "partial"),
        (lambda step: step.do("x", int, retries=3), "InvalidInput", "Retries("),
        (lambda step: step.do("x", int, timeout=5), "InvalidDuration", "5"),
        (lambda step: step.do("x", int, timeout="0 s"), "InvalidDuration", "None"),
        (lambda step: step.sleep("x", 5), "InvalidDuration", "5"),
        (lambda step: step.sleep("x", "soon"), "InvalidDuration", "soon"),
        (lambda step: step.sleep_until("x", "noon"), "InvalidDuration", "datetime"),
        (lambda step: step.sleep_until("x", datetime(2100, 1, 1)), "InvalidDuration", "zone"),
        (lambda step: step.wait_for_event("x", type=""), "InvalidName", "event type"),
        (
            lambda step: step.wait_for_event("x", type="go", on_consume="done"),
            "WorkflowUsageError",
            "without calling it",
        ),
    ],
)
def test_bad_arguments_say_what_to_do_and_record_no_step(run, call, error, hint):
    @run
    async def instance(event, step):
        await call(step)

    assert_errored(instance, error, hint)
    assert history(instance) == {}


def test_atomic_holds_no_steps(workflow_harness):
    @workflow("nested-in-atomic")
    def flow(event, step):
        step.atomic("outer", lambda: (write("row"), step.do("inner", int)))

    instance = flow.start()
    workflow_harness.run_until_idle()
    assert_errored(instance, "WorkflowUsageError", "'inner'", "step.do()")
    assert written() == []


@pytest.mark.parametrize(
    "call",
    [
        lambda step: step.do("x", int),
        lambda step: step.atomic("x", int),
        lambda step: step.sleep("x", "1 s"),
        lambda step: step.wait_for_event("x", type="go"),
        lambda step: step.now("x"),
    ],
)
def test_a_step_inside_the_workflows_own_transaction_is_refused(workflow_harness, call):
    @workflow("own-transaction")
    def flow(event, step):
        with transaction.atomic():
            call(step)

    instance = flow.start()
    workflow_harness.run_until_idle()
    assert_errored(instance, "WorkflowUsageError", "step.atomic")
    assert history(instance) == {}


def test_a_step_on_a_thread_of_the_workflows_own_is_refused(workflow_harness):
    @workflow("own-thread")
    def flow(event, step):
        def stray():
            with pytest.raises(WorkflowUsageError, match=r"step\.all"):
                step.do("x", int)
            refused.append(True)

        refused = []
        (thread := threading.Thread(target=stray)).start()
        thread.join()
        return refused

    assert flow.start().result() == [True]


def test_a_sleep_ends_at_the_deadline_it_first_had(run, workflow_harness):
    durations = ["1 hour"]

    @run
    async def instance(event, step):
        await step.sleep("nap", durations[0])

    durations[0] = "1 s"
    instance.send_event("wakes it early")
    workflow_harness.advance("59 min 59 s")
    assert fresh(instance).status == "waiting"
    assert history(instance) == {"sleep:nap": "waiting"}
    workflow_harness.advance("1 s")
    assert fresh(instance).status == "complete"


def test_sleep_until_and_now(define, harness):
    seen = set()

    @define
    async def flow(event, step):
        seen.add(began := await step.now("began"))
        await step.sleep_until("past", began - timedelta(days=1))
        await step.sleep("none", "0 s")
        await step.sleep_until("future", began + timedelta(days=400))
        return await step.now("ended") - began

    assert flow.start().result() == timedelta(days=400)
    (began,) = seen
    assert abs(began - timezone.now()) < timedelta(minutes=5)


def test_state_is_visible_before_the_next_callback(define, harness):
    def read(id):
        return WorkflowInstance.objects.get(instance_id=id).state

    @define
    async def flow(event, step):
        step.set_state({"phase": 1})
        first = await step.do("read", read, event.instance_id)
        step.set_state({"phase": 2})
        await step.sleep("nap", "1 s")
        second = await step.atomic("read", read, event.instance_id)
        step.set_state({"phase": 3})
        return first, second

    instance = flow.start()
    assert instance.state is None
    harness.run_until_idle()
    assert fresh(instance).state == {"phase": 2}
    assert instance.result() == ({"phase": 1}, {"phase": 2})
    assert instance.state == {"phase": 3}


def test_the_last_state_survives_an_error(run):
    @run
    async def instance(event, step):
        step.set_state("doomed")
        raise Declined

    assert (instance.status, instance.state) == ("errored", "doomed")


@pytest.mark.parametrize("kind", ["do", "atomic"])
def test_set_state_is_refused_in_a_callback(run, kind):
    @run
    async def instance(event, step):
        await getattr(step, kind)("work", step.set_state, 1)

    assert_errored(instance, "WorkflowUsageError", "set_state")
    assert instance.state is None


def test_async_callbacks_run_on_the_loop_and_plain_ones_off_it(workflow_harness):
    async def on_loop():
        await Entry.objects.acreate(label="async")
        return threading.get_ident()

    @workflow("two-kinds")
    async def flow(event, step):
        here = threading.get_ident()
        await step.do("plain", write, "plain")
        return [
            await step.do("async", on_loop) == here,
            await step.do("lambda", lambda: on_loop()) == here,
            await step.do("thread", threading.get_ident) == here,
        ]

    assert flow.start().result() == [True, True, False]
    assert written() == ["plain", "async", "async"]


def test_an_async_callback_is_refused_where_nothing_can_await_it(workflow_harness):
    @workflow("plain-with-async")
    def plain(event, step):
        step.do("work", asyncio.sleep, 0)

    @workflow("atomic-with-async")
    async def atomic(event, step):
        await step.atomic("work", asyncio.sleep, 0)

    instances = plain.start(), atomic.start()
    workflow_harness.run_until_idle()
    for instance in instances:
        assert_errored(instance, "WorkflowUsageError", "plain function")


@pytest.mark.parametrize("then", ["return", "work", "sleep", "nested"])
def test_a_step_that_is_never_awaited_fails_the_instance(workflow_harness, then):
    forgotten = Flaky(0)

    @workflow("forgetful")
    async def flow(event, step):
        async def forget():
            step.do("forgotten", forgotten)

        await (step.do("outer", forget) if then == "nested" else forget())
        if then == "work":
            await step.do("next", int)
        if then == "sleep":
            await step.sleep("nap", "1 h")

    instance = flow.start()
    workflow_harness.advance("2 h")
    assert_errored(instance, "WorkflowUsageError", "forgotten", "never awaited")
    assert forgotten.calls == 0


def test_using_a_result_that_was_never_awaited_names_the_step(workflow_harness):
    @workflow("unawaited-result")
    async def flow(event, step):
        return step.do("forgotten", int) + 1

    instance = flow.start()
    workflow_harness.run_until_idle()
    assert "forgotten" in fresh(instance).error["message"] + instance.traceback
    assert instance.status == "errored"


def test_a_step_may_be_awaited_later_than_it_is_called(harness):
    @workflow("deferred")
    async def flow(event, step):
        later = step.do("later", int, "2")
        await step.sleep("nap", "1 s")
        return await later

    assert flow.start().result() == 2
