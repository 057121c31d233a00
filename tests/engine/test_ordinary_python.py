"""Ordinary Python in a workflow gives what it would give if it ran once."""

import asyncio
import gc
from datetime import UTC, datetime, timedelta
from functools import partial, wraps
from itertools import islice

import pytest

from django_workflows import Action, InvalidDuration, declare_workflow, workflow
from tests.support.flavours import flavoured
from tests.support.probes import Calls, Flaky, assert_errored, history, status

pytestmark = pytest.mark.usefixtures("empty_registry")


def test_a_branch_changes_its_item_once(harness, flavour):
    charged = []

    async def body(event, step):
        async def handle(order):
            order["total"] += 5
            await step.do("charge", charged.append, order["total"])

        await step.map("orders", handle, [{"total": 100}, {"total": 100}])

    flavoured(flavour, "fees", body).start().result()
    assert charged == [105, 105]


def test_a_branch_reads_its_iterator_once(harness, flavour):
    async def body(event, step):
        chunks = [islice(range(6), start, start + 2) for start in (0, 2, 4)]
        return await step.map("chunks", lambda chunk: step.do("save", list, list(chunk)), chunks)

    assert flavoured(flavour, "chunks", body).start().result() == [[0, 1], [2, 3], [4, 5]]


# Python reports the refusal that a dropped generator meets as "Exception ignored".
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_a_dropped_generator_reaches_no_other_instance(harness):
    calls, dropped = Calls(), []

    @workflow("reader")
    def reader(event, step):
        def rows():
            try:
                yield
            finally:
                step.do("close", calls.note, "close")

        dropped.append(cycle := [rows()])
        cycle.append(cycle)
        next(cycle[0])
        step.wait_for_event("go", type="go")
        list(cycle[0])

    @workflow("bystander")
    def bystander(event, step):
        dropped.clear()
        gc.collect()
        step.do("own", calls.note, "own")

    owner = reader.start()
    harness.run_until_idle()
    other = bystander.start()
    other.result()
    assert (history(other), calls) == ({"do:own": "completed"}, ["own"])
    owner.send_event("go")
    owner.result()
    assert calls == ["own", "close"]


def test_a_step_object_is_useless_once_its_execution_has_ended(harness):
    calls, leaked = Calls(), []

    @workflow("leaker")
    def leaker(event, step):
        leaked.append(step)
        step.wait_for_event("go", type="go")

    @workflow("borrower")
    def borrower(event, step):
        try:
            leaked[0].do("stray", calls.note, "stray")
        except BaseException:
            return "refused"

    owner = leaker.start()
    harness.run_until_idle()
    other = borrower.start()
    harness.run_until_idle()
    assert (calls, history(other), list(history(owner))) == ([], {}, ["waitForEvent:go"])
    assert other.result() == "refused"


def test_a_recorded_sleep_is_not_judged_by_its_new_duration(harness, flavour):
    def now():
        return datetime.fromtimestamp(harness.now(), UTC)

    due = now() + timedelta(hours=1)

    async def body(event, step):
        await step.sleep("due", due - now())
        await step.wait_for_event("go", type="go")
        return "woke"

    instance = flavoured(flavour, "due", body).start()
    harness.advance("2 hours")
    instance.send_event("go")
    assert instance.result() == "woke"


def test_a_failure_is_raised_once_only_endless_waits_are_left(harness, flavour):
    charge = Flaky(failures=1)

    async def body(event, step):
        async def approval():
            return (await step.wait_for_event("approval", type="approval")).payload

        return await step.all("both", lambda: step.do("charge", charge), approval)

    instance = flavoured(flavour, "both", body).start()
    harness.run_until_idle()
    assert_errored(instance, "Declined")
    instance.retry_failed_step()
    harness.run_until_idle()
    assert (status(instance), charge.calls) == ("waiting", 2)
    instance.send_event("approval", "yes")
    assert instance.result() == [2, "yes"]


def test_an_async_workflow_runs_under_a_plain_decorator(harness):
    def traced(function):
        @wraps(function)
        def wrapper(*args, **kwargs):
            return function(*args, **kwargs)

        return wrapper

    @workflow("decorated")
    @traced
    async def decorated(event, step):
        await step.sleep("nap", "1 hour")
        return await step.do("answer", int, "42")

    assert decorated.start().result() == 42


def test_a_long_loop_in_a_branch_takes_linear_work(workflow_harness, flavour):
    iterations = []

    async def body(event, step):
        async def poll():
            for turn in range(1000):
                iterations.append(turn)
                await step.do("check", int)
                await step.sleep("pause", "1 s")

        await step.all("pollers", poll, lambda: step.do("other", int))

    flavoured(flavour, "poller", body).start().result()
    assert 1000 <= len(iterations) <= 3000


def test_an_action_refuses_a_timeout_of_zero_as_a_step_does(workflow_harness):
    instance = workflow("step")(lambda event, step: step.do("x", int, timeout="0 s")).start()
    workflow_harness.run_until_idle()
    assert_errored(instance, "InvalidDuration")
    with pytest.raises(InvalidDuration):
        declare_workflow("action", steps=[Action("x", int, timeout="0 s")])


def test_a_library_finds_the_step_of_the_running_code(harness, flavour):
    from django_workflows import current_step

    def library_call(text):
        return current_step().do("library", str.upper, text)

    def plain(event, step):
        outer = step.do("outer", library_call, "c")
        return [library_call("a"), *step.all("group", partial(library_call, "b")), outer]

    async def in_async(event, step):
        async def call(text):
            return await library_call(text)

        outer = await step.do("outer", call, "c")
        first = await asyncio.create_task(call("a"))
        return [first, *await step.all("group", partial(call, "b")), outer]

    instance = workflow("library")(plain if flavour == "plain" else in_async).start()
    assert instance.result() == ["A", "B", "C"]
    keys = {"do:library", "all:group>branch:0>do:library", "do:outer>do:library"}
    assert keys <= set(history(instance))
