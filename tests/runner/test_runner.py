"""What needs real threads, commits and signals. Each test covers both flavours on one runner."""

import asyncio
import os
import signal
import threading
from collections import Counter
from datetime import timedelta

import pytest
from django.db import connection, transaction

from django_workflows import Retries, StepTimeoutError, current_tx, workflow
from django_workflows.models import WorkflowInstance, WorkflowStep
from tests.support.flavours import FLAVOURS, in_both_flavours
from tests.support.journal import Gate, Journal
from tests.support.probes import Declined, fresh, history, write, written
from tests.support.waiting import eventually

runs = Journal()


@pytest.fixture
def runner(start_runner):
    return lambda *args, **settings: start_runner(
        *args, modules=[__name__], workflows_settings=settings
    )


def labelled(id, name, *, gated=False, queued=False):
    label = f"{id} {name}"
    runs.record(label)
    current_tx().mutate(write, label) if queued else write(label)
    if gated:
        Gate(id).pass_through()
    return name


@in_both_flavours("runner-three")
async def three_steps(event, step):
    """The second stops at the gate named after the instance, with its write not yet committed."""
    id, is_atomic = event.instance_id, event.payload == "atomic"
    first = await step.atomic("a", labelled, id, "a")
    second = await (step.atomic if is_atomic else step.do)(
        "b", lambda: labelled(id, "b", gated=True, queued=not is_atomic)
    )
    return first + second + await step.do("c", lambda: labelled(id, "c", queued=True))


def start_held(flavour, id, kind="mutate"):
    instance = three_steps[flavour].start(kind, id=id)
    Gate(id).wait_until_reached()
    return instance


def of(instance, labels):
    prefix = f"{instance.instance_id} "
    return "".join(label.removeprefix(prefix) for label in labels if label.startswith(prefix))


def wait_until_let_go(instance):
    eventually(lambda: fresh(instance).runner_id is None)


def test_after_sigkill_another_runner_goes_on_and_writes_land_once(runner, flavour):
    first = runner(RUNNER_TIMEOUT="2 s")
    # The atomic step comes last, because on SQLite it holds the only write lock.
    instances = [start_held(flavour, kind, kind) for kind in ("mutate", "atomic")]
    first.kill()
    first.wait()
    assert written() == ["mutate a", "atomic a"]
    for instance in instances:
        Gate(instance.instance_id).open()

    runner(RUNNER_TIMEOUT="2 s")
    for instance in instances:
        assert instance.result(60) == "abc"
        assert (of(instance, runs.lines()), of(instance, written())) == ("abbc", "abc")
        assert [step.attempts for step in instance.steps.all()] == [1, 1, 1]


def test_pause_during_a_step(runner):
    runner()
    for flavour in FLAVOURS:
        instance = start_held(flavour, flavour)
        instance.pause()
        assert instance.status == "paused"
        Gate(flavour).open()
        wait_until_let_go(instance)
        assert (instance.status, of(instance, written())) == ("paused", "ab")
        assert history(instance) == {"do:a": "completed", "do:b": "completed"}
        instance.resume()
        assert instance.result(30) == of(instance, runs.lines()) == "abc"


def test_a_quick_resume_starts_no_second_passage(runner):
    runner()
    for flavour in FLAVOURS:
        instance = start_held(flavour, flavour)
        for _ in range(3):
            instance.pause()
            instance.resume()
        # The runner has claimed all that it could since.
        assert where[flavour].start().result(30)
        Gate(flavour).open()
        assert instance.result(30) == of(instance, runs.lines()) == "abc"


@pytest.mark.parametrize("kind", ["mutate", pytest.param("atomic", marks=pytest.mark.postgres)])
def test_terminate_and_restart_during_a_step_drop_its_work(runner, kind):
    process = runner()
    for flavour in FLAVOURS:
        ended = start_held(flavour, f"ended-{flavour}", kind)
        ended.terminate()
        assert ended.status == "terminated"
        Gate(ended.instance_id).open()
        process.wait_for_log(f"{ended}: stopped")
        assert (of(ended, runs.lines()), of(ended, written())) == ("ab", "a")
        assert history(ended) == {"do:a": "completed"}

        restarted = start_held(flavour, f"restarted-{flavour}", kind)
        restarted.restart()
        Gate(restarted.instance_id).wait_until_reached(2)
        Gate(restarted.instance_id).open()
        process.wait_for_log(f"{restarted}: stopped")
        assert restarted.result(30) == "abc"
        assert of(restarted, written()) == "aabc"


def test_sigterm_lets_running_steps_finish_and_starts_no_more(runner):
    process = runner()
    instances = [start_held(flavour, flavour) for flavour in FLAVOURS]
    process.terminate()
    process.wait_for_log("waiting up to 25 s")
    for flavour in FLAVOURS:
        Gate(flavour).open()
    assert process.wait() == 0
    for instance in instances:
        assert (fresh(instance).runner_id, of(instance, written())) == (None, "ab")

    assert runner("--burst").wait() == 0
    for instance in instances:
        assert instance.result(0) == of(instance, runs.lines()) == "abc"


@pytest.mark.parametrize("hurry", ["short grace", "second ctrl-c"])
def test_a_step_past_the_grace_is_handed_back_with_no_attempt_used(runner, hurry):
    process = runner("--shutdown-grace", "100 ms" if hurry == "short grace" else "1 hour")
    instances = [start_held(flavour, flavour) for flavour in FLAVOURS]
    process.send_signal(signal.SIGINT)
    if hurry == "second ctrl-c":
        process.wait_for_log("Stopping")
        process.send_signal(signal.SIGINT)
    assert process.wait() == 0
    assert "Traceback" not in process.log
    for instance in instances:
        assert (fresh(instance).status, instance.runner_id, instance.crashes) == ("active", None, 0)
        assert list(instance.steps.exclude(status="running").values_list("key")) == [("do:a",)]
        assert not instance.steps.filter(key="do:b", attempts__gt=0).exists()


@in_both_flavours("runner-where")
async def where(event, step):
    def place():
        return threading.get_ident(), connection.in_atomic_block

    return [await step.do("do", place), await step.atomic("atomic", place)]


@in_both_flavours("runner-mixed")
async def mixed(event, step):
    def flaky():
        if current_tx().attempt == 1:
            raise Declined("once")

    await step.do("flaky", flaky, retries=Retries(1, "20 ms"))
    began = await step.now("began")
    await step.sleep("nap", "200 ms")
    slept = await step.now("woke") - began
    step.set_state("listening")
    received = await step.wait_for_event("w", type="go", on_consume=lambda got: write(got.payload))
    return slept, received.payload


@workflow("runner-own-transaction")
def own_transaction(event, step):
    with transaction.atomic():
        step.do("inside", int)


def test_a_runner_carries_instances_through_retries_sleeps_and_events(runner):
    process = runner()
    for flavour in FLAVOURS:
        assert [in_transaction for _, in_transaction in where[flavour].start().result(30)] == [
            False,
            True,
        ]
        instance = mixed[flavour].start(id="one")
        eventually(lambda instance=instance: fresh(instance).state == "listening")
        instance.send_event("go", flavour)
        slept, payload = instance.result(30)
        assert (slept >= timedelta(milliseconds=200), payload) == (True, flavour)
        line = "step 'do:flaky' failed on attempt 1 of 2, next in 20 ms: 'Declined: once'"
        assert f"WARNING {instance}: {line}" in process.log
        process.wait_for_log(f"INFO {instance}: complete")
    assert written() == list(FLAVOURS)

    refused = own_transaction.start()
    eventually(lambda: fresh(refused).is_finished)
    assert "step.atomic" in refused.error["message"]


@in_both_flavours("runner-stuck")
async def stuck(event, step):
    def callback():
        tx = current_tx()
        tx.mutate(write, f"{event.instance_id} {tx.attempt}")
        if tx.attempt == 1:
            Gate(event.instance_id).pass_through()
            try:
                step.do("late", write, "late nested step").send(None)
            finally:
                runs.record("the late attempt ended")
        return tx.attempt

    result = await step.do("work", callback, timeout="1 s", retries=Retries(1, "0 s"))
    await step.wait_for_event("w", type="go")
    return result


def test_a_plain_callback_that_times_out_is_left_behind_and_its_thread_replaced(runner):
    runner("--concurrency", "1")
    for ended, flavour in enumerate(FLAVOURS, 1):
        instance = stuck[flavour].start(id=flavour)
        eventually(lambda instance=instance: "waitForEvent:w" in history(instance))
        Gate(flavour).open()
        eventually(lambda ended=ended: len(runs.lines()) == ended)
        instance.send_event("go")
        assert instance.result(30) == 2
        assert history(instance) == {"do:work": "completed", "waitForEvent:w": "completed"}
    assert written() == ["plain 2", "async 2"]


ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT max(i) FROM n"


@in_both_flavours("runner-slow-query")
async def slow_query(event, step):
    def callback():
        runs.record(written())
        write("row")
        with connection.cursor() as cursor:
            cursor.execute("SELECT pg_sleep(600)" if connection.vendor == "postgresql" else ENDLESS)

    try:
        await step.atomic("work", callback, timeout="500 ms", retries=Retries(1, "0 s"))
    except StepTimeoutError:
        return await step.atomic("after", written)


def test_an_atomic_timeout_cancels_the_query_and_rolls_back_before_the_retry(runner):
    runner("--concurrency", "1")
    for flavour in FLAVOURS:
        assert slow_query[flavour].start().result(60) == []
    assert runs.lines() == [[]] * 4


@in_both_flavours("runner-crowd")
async def crowd(event, step):
    await step.do("meet", Gate(event.payload).pass_through)


@workflow("runner-async-crowd")
async def async_crowd(event, step):
    await step.do("meet", Gate("async crowd").apass_through)


def test_concurrency_bounds_plain_code_but_not_async_callbacks(runner):
    crowd["plain"].start_batch([{"params": "threads"}] * 3)
    crowd["async"].start_batch([{"params": "threads"}] * 3)
    async_crowd.start_batch([{}] * 40)
    process = runner("--concurrency", "4", "--burst")
    Gate("threads").wait_until_reached(4)
    Gate("async crowd").wait_until_reached(40)
    Gate("async crowd").open()
    eventually(lambda: WorkflowInstance.objects.filter(status="complete").count() == 40)
    assert len(Gate("threads").arrivals()) == 4
    Gate("threads").open()
    assert process.wait() == 0
    assert set(WorkflowInstance.objects.values_list("status", flat=True)) == {"complete"}


@in_both_flavours("runner-sleeper")
async def sleepers(event, step):
    await step.sleep("nap", "1 day")


@workflow("runner-census")
async def census(event, step):
    return threading.active_count(), len(asyncio.all_tasks())


def test_ten_thousand_sleepers_hold_no_thread_task_or_connection(runner):
    for flow in sleepers.values():
        flow.start_batch([{}] * 5000)
    runner("--concurrency", "2", "--verbosity", "0")
    instances = WorkflowInstance.objects.values_list("status", "runner_id")
    eventually(lambda: not instances.filter(status="active").exists(), 100)
    assert Counter(instances.all()) == {("waiting", None): 10_000}
    assert WorkflowStep.objects.filter(status="waiting").count() == 10_000
    threads, tasks = census.start().result(30)
    assert (threads <= 12, tasks) == (True, 1)
    if connection.vendor == "postgresql":
        with connection.cursor() as cursor:
            cursor.execute(
                "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()"
            )
            assert cursor.fetchone()[0] <= 12


def test_a_burst_exits_with_sleepers_left_waiting(runner):
    instances = [flow.start() for flow in (*sleepers.values(), *where.values())]
    process = runner("--burst", "--processes", "2")
    assert process.wait() == 0
    assert [fresh(each).status for each in instances] == ["waiting"] * 2 + ["complete"] * 2


def test_a_killed_child_process_is_replaced(runner):
    supervisor = runner("--processes", "2", RUNNER_TIMEOUT="2 s")
    instance = start_held("plain", "held")
    (victim,) = Gate("held").arrivals()
    assert victim != supervisor.pid
    os.kill(victim, signal.SIGKILL)
    Gate("held").open()
    assert instance.result(60) == "abc"
    eventually(lambda: supervisor.log.count(") started") == 3)
    assert f"Runner pid {victim} ended" in supervisor.log

    supervisor.terminate()
    assert supervisor.wait() == 0
    with pytest.raises(ProcessLookupError):
        supervisor.signal_group(0)


def test_children_stop_when_their_supervisor_is_killed(runner):
    supervisor = runner("--processes", "2")
    eventually(lambda: supervisor.log.count(") started") == 2)
    supervisor.kill()
    eventually(lambda: supervisor.log.count("Stopped.") == 2)
