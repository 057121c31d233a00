"""What a step's row says while a real runner works on it, and afterwards."""

import asyncio
import time

import pytest

from django_workflows import Cancelled, Retries, workflow
from django_workflows.status import CLOCK_KINDS, StepKind
from tests.support.flavours import FLAVOURS, in_both_flavours
from tests.support.journal import Gate, Journal
from tests.support.probes import CANCELLED, Declined, failure
from tests.support.waiting import eventually

SOON = 30


@pytest.fixture
def runner(start_runner):
    return start_runner(modules=[__name__])


def hold(id, failures):
    """Each attempt stops at a gate of its own, and notes how long it was there."""
    spans, began = Journal(id), time.monotonic()
    attempt = len(spans.lines()) + 1
    Gate(f"{id} {attempt}").pass_through()
    spans.record(time.monotonic() - began)
    if attempt <= failures:
        raise Declined("no")
    return attempt


@in_both_flavours("rows-held")
async def held(event, step):
    retries = Retries(event.payload["retries"], "0 s")
    return await step.do(
        "held", hold, event.instance_id, event.payload["failures"], retries=retries
    )


def start_held(flavour, failures=0, retries=0):
    return held[flavour].start({"failures": failures, "retries": retries}, id=flavour)


def running_row(instance, attempt=1):
    Gate(f"{instance.instance_id} {attempt}").wait_until_reached()
    return eventually(instance.steps.filter(status="running", attempts=attempt - 1).first)


def assert_spans_the_latest_attempt(row, instance):
    # A length, because the row's times are by the database's clock and not by the test's.
    held_for = Journal(instance.instance_id).lines()[-1]
    assert (row.ended_at - row.started_at).total_seconds() >= held_for


@pytest.mark.parametrize(("failures", "ending"), [(0, "completed"), (1, "errored")])
def test_a_held_callback_is_running_until_it_ends(runner, failures, ending):
    for flavour in FLAVOURS:
        instance = start_held(flavour, failures)
        running = running_row(instance)
        assert (running.key, running.ended_at, running.result) == ("do:held", None, None)
        assert running.created_at <= running.started_at
        Gate(f"{flavour} 1").open()
        row = eventually(instance.steps.exclude(status="running").first)
        assert (row.pk, row.status, row.attempts, row.cancelled) == (running.pk, ending, 1, False)
        assert (row.created_at, row.started_at) == (running.created_at, running.started_at)
        assert_spans_the_latest_attempt(row, instance)


def test_terminating_abandons_a_running_row_for_good(runner):
    for flavour in FLAVOURS:
        instance = start_held(flavour)
        running = running_row(instance)
        instance.terminate()
        row = instance.steps.get()
        assert (row.status, row.cancelled) == ("abandoned", False)
        assert running.started_at == row.started_at < row.ended_at
        stored = instance.steps.values().get()
        Gate(f"{flavour} 1").open()
        runner.wait_for_log(f"{instance}: stopped")
        assert instance.steps.values().get() == stored


@pytest.mark.parametrize("retries", [1, 0], ids=["by policy", "by hand"])
def test_a_second_attempt_has_times_of_its_own(runner, retries):
    for flavour in FLAVOURS:
        instance = start_held(flavour, failures=1, retries=retries)
        first = running_row(instance)
        Gate(f"{flavour} 1").open()
        if not retries:
            assert failure(instance, SOON) == ("errored", "Declined")
            instance.retry_failed_step()
        second = running_row(instance, 2)
        assert (second.created_at, second.ended_at) == (first.created_at, None)
        assert (second.started_at - first.started_at).total_seconds() >= Journal(flavour).lines()[0]
        Gate(f"{flavour} 2").open()
        assert instance.result(SOON) == 2
        row = instance.steps.get()
        assert (row.status, row.attempts, row.started_at) == ("completed", 2, second.started_at)
        assert_spans_the_latest_attempt(row, instance)
        assert [each["attempt"] for each in row.failures] == [1]


@workflow("rows-child")
def child(event, step):
    pass


def decline():
    raise Declined("no")


@in_both_flavours("rows-kinds")
async def kinds(event, step):
    await step.do("a", int, undo=str)
    await step.atomic("b", int)
    await step.sleep("c", "0 s")
    await step.sleep_until("d", await step.now("e"))
    await step.wait_for_event("f", type="go")
    await step.patched("g")
    await step.all("h", int)
    await step.map("i", str, [1])
    await step.race("j", int)
    await step.any("k", int)
    await step.start("l", child)
    await step.invoke("m", child)
    await step.invoke_many("n", child, [None])
    await step.do("o", decline)


def test_each_step_has_its_kind(runner):
    expected = [
        *("do", "atomic", "sleep", "now", "sleep", "waitForEvent", "patch"),
        *("all", "map", "race", "any", "start", "invoke", "invokeMany", "do", "undo"),
    ]
    assert {*expected, *CLOCK_KINDS} == set(StepKind)
    for flavour in FLAVOURS:
        instance = kinds[flavour].start()
        instance.send_event("go")
        assert failure(instance, SOON) == ("errored", "Declined")
        assert [each.kind for each in instance.steps.all()] == expected


@workflow("rows-clock")
async def clock(event, step):
    await asyncio.sleep(0.01)
    async with asyncio.timeout(3600):
        await step.do("held", hold, "clock", 1)


def test_the_rows_of_the_clock_have_their_kinds(runner):
    Gate("clock 1").open()
    Gate("clock 2").open()
    instance = clock.start()
    assert failure(instance, SOON) == ("errored", "Declined")
    instance.retry_failed_step()
    instance.result(SOON)
    assert dict(instance.steps.values_list("key", "kind")) == {
        "timer:asyncio": "timer",
        "do:held": "do",
        "restart:timers": "restart",
    }


@in_both_flavours("rows-cancelled")
async def cancelled(event, step):
    await step.do("held", hold, event.instance_id, 0)
    try:
        await step.wait_for_event("wait", type="never")
    except Cancelled:
        await step.do("clean up", int)
        raise


@pytest.mark.parametrize("place", ["wait", "callback"])
def test_only_the_step_that_raises_cancelled_is_marked(runner, place):
    for flavour in FLAVOURS:
        instance, gate = cancelled[flavour].start(id=flavour), Gate(f"{flavour} 1")
        running_row(instance)
        if place == "wait":
            gate.open()
            eventually(instance.steps.filter(status="waiting").exists)
        instance.cancel()
        gate.open()
        assert failure(instance, SOON) == CANCELLED
        assert list(instance.steps.values_list("key", "status", "cancelled")) == [
            ("do:held", "completed", False),
            ("waitForEvent:wait", "abandoned", True),
            ("do:clean up", "completed", False),
        ]
        assert not instance.steps.filter(ended_at=None).exists()
