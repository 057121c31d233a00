"""The site and the runners, at the same rows at the same time."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest
from django.db import connections, transaction
from django.db.models import F

from django_workflows import current_tx, workflow
from django_workflows.models import WorkflowEvent, WorkflowInstance
from tests.support.waiting import eventually
from tests.testapp.models import Account

from .props import (
    GATE,
    PATIENCE,
    RUNS,
    TIMEOUT,
    assert_errands_ran_once,
    deposit,
    errand,
    has_joined,
    held_write,
    labels,
    start_errands,
    statuses,
    wait_for_status,
)


@contextmanager
def requests(*functions):
    """Run each function on a thread and a connection of its own. Any error fails the test."""

    def serve(function):
        with closing(connections["default"]):
            function()

    with ThreadPoolExecutor(len(functions)) as pool:
        futures = [pool.submit(serve, function) for function in functions]
        try:
            yield
        finally:
            GATE.open()
    for future in futures:
        future.result()


@workflow("faults-listener")
def listener(event, step):
    return [step.wait_for_event("word", type="word").payload for _ in range(event.payload)]


@workflow("faults-async-listener")
async def async_listener(event, step):
    return [(await step.wait_for_event("word", type="word")).payload for _ in range(event.payload)]


@pytest.mark.postgres
def test_open_transaction_of_a_sender_delays_nobody(runner):
    process = runner()
    committed, rolled_back, locked = (listener.start(1) for _ in range(3))
    for instance in (committed, rolled_back, locked):
        wait_for_status(instance, "waiting")

    def send(instance):
        with transaction.atomic():
            instance.send_event("word", "slow")
            GATE.pass_through()
            transaction.set_rollback(instance is rolled_back)

    def lock():
        with transaction.atomic():
            locked.pause()
            GATE.pass_through()
            locked.resume()

    with requests(lambda: send(committed), lambda: send(rolled_back), lock):
        GATE.wait_until_reached(3)
        locked.send_event("word", "quick")
        start_errands(50)
        assert_errands_ran_once(50)
        time.sleep(TIMEOUT * 1.5)
        assert has_joined(process)
        assert not WorkflowInstance.objects.filter(pk=committed.pk, status="complete").exists()

    assert committed.result(PATIENCE) == ["slow"]
    assert locked.result(PATIENCE) == ["quick"]
    rolled_back.send_event("word", "later")
    assert rolled_back.result(PATIENCE) == ["later"]


VOLLEYS = 5


def volley(step, other, id):
    def hit():
        deposit("hit")
        other.send_event(id, "ball")

    for _ in range(VOLLEYS):
        step.atomic("hit", hit)
        step.do("shout", lambda: current_tx().mutate(other.send_event, id, "noise"))
        step.wait_for_event("return", type="ball")


@workflow("faults-server")
def server(event, step):
    id = step.start("opponent", receiver, id=event.instance_id)
    volley(step, receiver, id)
    step.wait_for_event("whistle", type="whistle")


@workflow("faults-receiver")
def receiver(event, step):
    volley(step, server, event.instance_id)
    step.wait_for_event("whistle", type="whistle")


def test_senders_that_share_rows_with_steps_never_deadlock(runner):
    pairs, cheers = 10, 60
    account = Account.objects.create()
    runners = [runner(), runner()]
    server.start_batch([{"id": id} for id in range(pairs)])

    def cheer():
        for number in range(cheers):
            # The opposite order to the step's, which updates and then sends.
            with transaction.atomic():
                server.send_event(number % pairs, "noise")
                Account.objects.update(balance=F("balance") + 1)

    with requests(cheer, cheer):
        pass
    balls = WorkflowEvent.objects.filter(type="ball", consumed_by__isnull=False)
    eventually(lambda: balls.count() == 2 * pairs * VOLLEYS, PATIENCE)
    for instance in WorkflowInstance.objects.all():
        instance.send_event("whistle")

    assert statuses() == {"complete": 2 * pairs}
    account.refresh_from_db()
    assert account.balance == 2 * pairs * VOLLEYS + 2 * cheers
    assert not any("failed" in each.log for each in runners)


def test_thousands_of_sends_that_race_a_suspension_all_arrive(runner):
    instances, words = 40, 50
    runner()
    runner()

    def converse(flavour):
        flavour.start_batch([{"id": id, "params": words} for id in range(instances // 2)])
        events = WorkflowEvent.objects.filter(instance__workflow_name=flavour.name)
        for word in range(words):
            for id in range(instances // 2):
                flavour.send_event(id, "word", word)
            # A later send would make up for a lost wake-up, so each must be heard alone.
            eventually(lambda: not events.filter(consumed_by=None).exists(), PATIENCE)

    with requests(lambda: converse(listener), lambda: converse(async_listener)):
        pass
    assert statuses() == {"complete": instances}
    assert {tuple(each.output) for each in WorkflowInstance.objects.all()} == {(*range(words),)}


@workflow("faults-slow-to-suspend")
def slow_to_suspend(event, step):
    try:
        return step.wait_for_event("word", type="word").payload
    finally:
        GATE.pass_through()


def test_send_between_the_last_look_and_the_suspension_wakes_the_instance(runner):
    runner()
    instance = slow_to_suspend.start()
    GATE.wait_until_reached()
    instance.send_event("word", "just then")
    eventually(WorkflowInstance.objects.filter(wakes=1).exists)
    GATE.open()
    assert instance.result(PATIENCE) == "just then"


@pytest.mark.sqlite
def test_two_runners_and_a_writing_site_share_sqlite(runner):
    account = Account.objects.create()
    runners = [runner(), runner()]
    for id in range(500):
        with transaction.atomic():
            Account.objects.update(balance=F("balance") + 1)
            errand.start(id=id)

    assert_errands_ran_once(500)
    account.refresh_from_db()
    assert account.balance == 500
    assert not any("WARNING" in each.log or "ERROR" in each.log for each in runners)


@pytest.mark.sqlite
def test_long_atomic_step_makes_no_runner_look_unhealthy(runner, is_healthy):
    # With so short a wait for the lock, the other runner's writes fail again and again.
    runners = [runner(RUNNER_TIMEOUT="1 s", options={"timeout": 0.1}) for _ in range(2)]
    instance = held_write.start("atomic")
    GATE.wait_until_reached()
    time.sleep(3)
    assert is_healthy()
    assert all(has_joined(each) for each in runners)
    GATE.open()

    instance.result(PATIENCE)
    assert RUNS.lines() == labels() == ["held"]
    assert not any("WARNING" in each.log or "ERROR" in each.log for each in runners)
