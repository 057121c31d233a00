"""`step.patched`, versions, and the check that runs before a deploy."""

import asyncio
import gc
import tracemalloc
from io import StringIO

import pytest
from django.core.management import CommandError, call_command
from django.db import connection
from django.test.utils import CaptureQueriesContext

from django_workflows import (
    Action,
    InvalidEventPayload,
    Retries,
    WaitForSignal,
    declare_workflow,
    get_workflow,
    workflow,
)
from django_workflows.compatibility import histories
from django_workflows.models import WorkflowInstance
from tests.support.probes import write
from tests.testapp.models import Entry


@pytest.fixture
def deploy(empty_registry):
    def deploy(body, **options):
        empty_registry()
        return workflow("flow", **options)(body)

    return deploy


def check(*options, stderr=None):
    """Whether it passed, and all that it said."""
    out = StringIO()
    try:
        call_command("check_workflow_histories", *options, stdout=out, stderr=stderr)
    except CommandError as error:
        assert error.returncode == 1  # noqa: PT017
        return False, out.getvalue() + str(error)
    return True, out.getvalue()


def fail(*args):
    raise RuntimeError("Down.")


def original(event, step):
    step.wait_for_event("first", type="first")
    step.atomic("charge", write, "charge")
    step.wait_for_event("second", type="second")


def renamed(event, step):
    step.wait_for_event("first", type="first")
    step.atomic("take payment", write, "charge")
    step.wait_for_event("second", type="second")


def removed(event, step):
    step.wait_for_event("first", type="first")
    step.wait_for_event("second", type="second")


def inserted(event, step):
    step.atomic("screen", write, "screen")
    original(event, step)


def appended(event, step):
    original(event, step)
    step.atomic("thank", write, "thank")


def buggy(event, step):
    return event.payload["missing"]


def writing(event, step):
    write("outside")
    original(event, step)


async def writing_async(event, step):
    await Entry.objects.acreate(label="outside")


async def renamed_async(event, step):
    await step.wait_for_event("first", type="first")
    await asyncio.gather(step.do("take payment", int), step.wait_for_event("second", type="second"))


def patched(event, step):
    step.wait_for_event("first", type="first")
    if is_new := step.patched("screening"):
        step.atomic("screen", write, "screen")
    step.atomic("charge", write, "charge")
    step.wait_for_event("second", type="second")
    return is_new, step.patched("screening")


async def patched_async(event, step):
    await step.wait_for_event("first", type="first")
    if is_new := await step.patched("screening"):
        await step.atomic("screen", write, "screen")
    await step.atomic("charge", write, "charge")
    await step.wait_for_event("second", type="second")
    return is_new, await step.patched("screening")


@pytest.fixture
def charged(harness, deploy):
    """An instance of `original` that waits at its last step."""
    instance = deploy(original).start({}, id="order-1")
    instance.send_event("first")
    harness.run_until_idle()
    return instance


@pytest.mark.parametrize("body", [patched, patched_async])
def test_patched_is_false_only_for_runs_that_had_passed_it(harness, deploy, charged, body):
    before = get_workflow("flow").start()
    harness.run_until_idle()
    after = deploy(body).start()
    assert check()[0]
    for kind in ("first", "second"):
        for instance in (charged, before, after):
            instance.send_event(kind)
        harness.run_until_idle()

    assert [each.result() for each in (charged, before, after)] == [
        (False, False),
        (True, True),
        (True, True),
    ]
    assert Entry.objects.filter(label="screen").count() == 2
    assert [each.unreached_steps for each in (charged, before, after)] == [[], [], []]


def test_patched_in_a_loop_keeps_its_first_answer(harness, deploy):
    def looping(ask):
        def body(event, step):
            return [(ask(step), step.sleep("nap", "1 h"))[0] for _ in range(3)]

        return body

    instance = deploy(looping(lambda step: None)).start()
    harness.advance("90 min")
    fresh = deploy(looping(lambda step: step.patched("p"))).start()
    assert (instance.result(), fresh.result()) == ([False] * 3, [True] * 3)


def test_patched_is_decided_for_each_branch(harness, deploy):
    def branching(ask):
        def body(event, step):
            def branch(hours):
                step.sleep("first", f"{hours} h")
                answer = ask(step)
                step.sleep("second", "9 h")
                return answer

            return step.map("both", branch, [1, 3])

        return body

    instance = deploy(branching(lambda step: None)).start()
    harness.advance("2 h")
    deploy(branching(lambda step: step.patched("p")))
    assert check()[0]
    assert instance.result() == [False, True]


def test_patched_is_false_at_the_end_of_a_branch_that_had_ended(harness, deploy):
    def branching(ask):
        def body(event, step):
            answers = step.all("one", lambda: (step.do("work", int), ask(step))[1])
            step.sleep("later", "1 h")
            return answers

        return body

    instance = deploy(branching(lambda step: None)).start()
    harness.run_until_idle()
    deploy(branching(lambda step: step.patched("p")))
    assert check()[0]
    assert instance.result() == [False]


def test_signals_are_checked_by_the_version_of_the_instance(harness, deploy):
    def body(event, step):
        return step.wait_for_event("wait", type="go").payload

    old = deploy(body, signals={"go": int}).start()
    new = workflow("flow", version=2, signals={"go": list[int]})(body).start()
    with pytest.raises(InvalidEventPayload):
        new.send_event("go", "7")
    old.send_event("go", "7")
    new.send_event("go", ["7"])
    assert (old.result(), new.result()) == (7, [7])


def test_a_run_that_ends_without_a_recorded_step_shows_it(deploy, charged, caplog):
    deploy(removed)
    charged.send_event("second")
    charged.result()
    assert charged.unreached_steps == ["do:charge"]
    assert "flow/order-1: ended without reaching its recorded steps ['do:charge']" in caplog.text


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (renamed, "new step 'do:take payment' would run before the recorded step 'do:charge'"),
        (
            renamed_async,
            "new step 'do:take payment' would run before the recorded step 'do:charge'",
        ),
        (inserted, "new step 'do:screen' would run before the recorded step 'waitForEvent:first'"),
        (removed, "recorded step 'do:charge' would not be reached"),
        (buggy, "Replay raises KeyError"),
        (writing, "writes to the database outside a step"),
        (writing_async, "writes to the database outside a step"),
    ],
)
def test_an_unsafe_change_is_caught_before_the_deploy(deploy, charged, body, words):
    deploy(body)
    passed, said = check()
    assert not passed
    assert words in said
    assert "Instances: order-1" in said
    assert Entry.objects.count() == 1


def test_a_version_that_is_gone_is_caught(deploy, charged):
    deploy(original, version=2)
    passed, said = check()
    assert not passed
    assert "flow v1: This version is no longer in the code" in said
    assert "order-1" in said


def test_a_safe_change_passes_and_nothing_is_written(deploy, charged):
    deploy(appended).start()
    charged.send_event("second")
    with CaptureQueriesContext(connection) as queries:
        assert check() == (True, "All 2 instance(s) fit this code.\n")
    assert {query["sql"].split()[0] for query in queries} == {"SELECT"}


def test_a_first_passage_that_is_still_running_is_checked(deploy, charged):
    WorkflowInstance.objects.update(token=1, status="active")
    deploy(renamed)
    assert not check()[0]


def test_a_renamed_declared_step_is_caught(harness, empty_registry):
    wait = WaitForSignal("wait", "go", timeout=lambda c: c.state["patience"])
    options = {"initial_state": lambda input: {"patience": "1 h"}}
    declare_workflow("flow", steps=[Action("old", int), wait], **options).start()
    harness.run_until_idle()
    assert check()[0]
    empty_registry()
    declare_workflow("flow", steps=[Action("new", int), wait], **options)
    assert "'do:new' would run before the recorded step 'do:old'" in check()[1]


def intricate(event, step):
    step.set_state("begun")
    step.atomic("reserve", int, undo=fail)
    step.do("outer", lambda: step.sleep("nested", "1 h"))
    step.race("race", lambda: step.sleep("slow", "9 h"), lambda: step.sleep("quick", "1 h"))
    step.map("map", lambda n: step.sleep("each", f"{n} h"), [1, 2, 1], limit=2)
    step.invoke("child", "napper")
    step.do("flaky", fail)


async def intricate_async(event, step):
    step.set_state("begun")
    await step.atomic("reserve", int, undo=fail)
    await asyncio.gather(step.sleep("one", "1 h"), step.sleep("two", "2 h"))
    await step.race("race", lambda: step.sleep("slow", "9 h"), lambda: step.sleep("quick", "1 h"))
    await step.map("map", lambda n: step.sleep("each", f"{n} h"), [1, 2, 1], limit=2)
    await step.invoke("child", "napper")
    await step.do("flaky", fail)


@pytest.mark.parametrize("body", [intricate, intricate_async])
def test_unchanged_code_passes_at_every_moment(harness, deploy, body):
    flow = deploy(body, retries=Retries(1, "1 h"))
    workflow("napper")(lambda event, step: step.sleep("nap", "1 h"))
    instance = flow.start()
    for hour in range(10):
        if hour == 3:
            cancelled = flow.start()
        if hour == 6:
            cancelled.cancel()
        assert check("--include-errored")[0], hour
        harness.advance("1 h")
    instance.refresh_from_db()
    assert instance.status == "errored"


def test_errored_instances_and_other_workflows_are_checked_on_request(harness, deploy, charged):
    deploy(buggy)
    workflow("other")(original)
    assert check("--workflow", "other")[0]
    assert not check("--workflow", "flow")[0]
    assert check("--workflow", "folw") == (
        False,
        "There is no workflow named 'folw', and no instance of one.",
    )
    charged.send_event("second")
    harness.run_until_idle()
    assert (check()[0], check("--include-errored")[0]) == (True, False)


def test_many_instances_with_one_problem_are_summed_up(workflow_harness, deploy):
    deploy(original).start_batch([{"id": f"n{number:02}"} for number in range(30)])
    workflow_harness.run_until_idle()
    deploy(inserted)
    said = check()[1]
    assert (said.count("do:screen"), "n09 and 20 more" in said) == (1, True)
    assert "flow/n29: The new step" in check("-v2")[1]


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_is_shown_only_on_a_terminal(charged, is_terminal):
    stream = StringIO()
    stream.isatty = lambda: is_terminal
    check(stderr=stream)
    assert ("0/1" in stream.getvalue()) == is_terminal


def test_memory_does_not_grow_with_the_histories(workflow_harness, deploy, monkeypatch):
    def bulky(event, step):
        step.do("load", lambda: "x" * 200_000)
        step.sleep("rest", "1 h")

    monkeypatch.setattr(histories, "_BYTES_AT_ONCE", 400_000)
    deploy(bulky).start_batch([{}] * 60)
    workflow_harness.run_until_idle()
    check()
    gc.collect()
    tracemalloc.start()
    try:
        assert check() == (True, "All 60 instance(s) fit this code.\n")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 60 * 200_000 / 4
