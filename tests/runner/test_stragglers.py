"""Callbacks that run on after their timeout, or after their instance was terminated."""

import asyncio

import pytest
from asgiref.sync import sync_to_async
from django.db import OperationalError, connection

from django_workflows import Limit, Retries, current_tx, workflow
from django_workflows.models import WorkflowInstance
from django_workflows.runner.pool import MAX_STRAGGLERS
from tests.support.flavours import in_both_flavours
from tests.support.journal import Gate, Journal
from tests.support.probes import assert_errored, fresh
from tests.support.waiting import eventually
from tests.testapp.models import Entry

runs, hang = Journal(), Gate("hang")


def update_locked_row():
    try:
        Entry.objects.update(label="late")
    except OperationalError as error:
        runs.record(type(error.__cause__).__name__)


@in_both_flavours("stragglers.blocked")
async def blocked(event, step):
    await step.do("update", update_locked_row, timeout=event.payload)


@pytest.mark.postgres
@pytest.mark.parametrize("timeout", ["1 s", None])
def test_its_query_is_cancelled(start_runner, flavour, timeout):
    Entry.objects.create(label="early")
    start_runner(modules=[__name__])
    other = connection.copy()
    try:
        with other.cursor() as cursor:
            cursor.execute(f"BEGIN; LOCK TABLE {Entry._meta.db_table}")
        instance = blocked[flavour].start(timeout)
        if timeout is None:
            eventually(lambda: instance.steps.filter(status="running").exists())
            instance.terminate()
        assert eventually(runs.lines) == ["QueryCanceled"]
    finally:
        other.close()
    assert Entry.objects.get().label == "early"


@workflow("stragglers.async")
async def through_thread(event, step):
    async def call():
        if event.payload == "count":
            return await Entry.objects.acount() + await asyncio.to_thread(int)
        run = asyncio.to_thread if event.payload == "to_thread" else lambda f: sync_to_async(f)()
        return await run(hang.pass_through)

    return await step.do("call", call, timeout=None if event.payload == "count" else "1 s")


@pytest.mark.parametrize("way", ["sync_to_async", "to_thread"])
def test_hung_calls_of_async_callbacks_hold_up_no_others(start_runner, way):
    start_runner("--concurrency=16", modules=[__name__])
    while len(hang.arrivals()) < 33:
        through_thread.start_batch([{"params": way}] * 16)
        eventually(lambda: not WorkflowInstance.objects.exclude(status="errored").exists())
    assert through_thread.start("count").result(timeout=30) == 0


def overstay(name):
    runs.record(f"{name} begins {current_tx().attempt}")
    hang.pass_through()
    runs.record(f"{name} ends")


async def overstay_async(name):
    await sync_to_async(overstay)(name)


@in_both_flavours("stragglers.limited", concurrency=Limit(1))
async def limited(event, step):
    function, retries = globals()[event.payload[0]], Retries(event.payload[1], "0 s")
    await step.do("call", function, event.instance_id, timeout="1 s", retries=retries)


@workflow("stragglers.bystander")
def bystander(event, step):
    step.sleep("let the runner claim what it can", "1.5 s")


@pytest.mark.parametrize(
    ("flavour", "function"),
    [("plain", "overstay"), ("async", "overstay"), ("async", "overstay_async")],
)
@pytest.mark.parametrize("retries", [0, 1])
def test_it_keeps_its_slot_of_a_limit(start_runner, flavour, function, retries):
    first, second = (limited[flavour].start([function, retries], id=id) for id in "ab")
    start_runner(modules=[__name__])
    eventually(lambda: first.steps.exclude(error_json=None).exists())
    if not retries:
        eventually(lambda: fresh(first).status == "errored")
        assert_errored(first, "StepTimeoutError")
    bystander.start().result(timeout=30)
    assert runs.lines() == ["a begins 1"]
    hang.open()
    second.result(timeout=30)
    assert runs.lines()[:2] == ["a begins 1", "a ends"]


def test_a_runner_is_replaced_when_work_waits_a_grace_for_a_slot(start_runner):
    for id in "ab":
        limited["plain"].start(["overstay", 0], id=id)
    runner = start_runner("--shutdown-grace=1 s", modules=[__name__])
    runner.wait_for_log("for a slot of a Limit")
    eventually(lambda: "b begins 1" in runs.lines())


@workflow("stragglers.many")
def many(event, step):
    step.do("hang", hang.pass_through, timeout="0.05 s")


def test_their_number_is_bounded_and_then_the_runner_is_replaced(start_runner):
    many.start_batch([{}] * (MAX_STRAGGLERS + 40))
    runner = start_runner("--shutdown-grace=1 s", "--concurrency=16", modules=[__name__])
    runner.wait_for_log("for a thread", timeout=60)
    assert f"behind {MAX_STRAGGLERS + 16} callback(s)" in runner.log
    eventually(lambda: not WorkflowInstance.objects.exclude(status="errored").exists(), 60)
