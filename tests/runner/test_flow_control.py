"""Limits, rates, priorities and queues across real runners."""

import os
import signal
import time
from collections import Counter
from operator import itemgetter

import pytest
from django.core.management import CommandError, call_command
from django.db import transaction

from django_workflows import Limit, Rate, workflow
from django_workflows.models import WorkflowInstance, WorkflowRunner
from tests.support.journal import Gate, Journal
from tests.support.waiting import eventually

runs = Journal()
tenant = itemgetter("tenant")


def occupy(key, gate):
    runs.record([key, 1, os.getpid()])
    if gate:
        Gate(gate).pass_through()
    else:
        time.sleep(0.01)
    runs.record([key, -1, os.getpid()])


@workflow("flow-limited", concurrency=Limit(2, tenant))
def limited(event, step):
    step.do("occupy", occupy, event.payload["tenant"], event.payload.get("gate"))


@workflow("flow-rated", rate=Rate(5, "1 s"))
def rated(event, step):
    step.do("note", lambda: runs.record(time.time()))


def note(event, step):
    step.do("note", runs.record, event.payload)


first_come = workflow("flow-first-come")(note)
single = workflow("flow-single", concurrency=Limit(1))(note)
mail = workflow("flow-mail", queue="mail")(note)


@workflow("flow-blocker")
def blocker(event, step):
    step.do("block", Gate(event.payload).pass_through)


@pytest.fixture
def start_two(start_runner):
    def start(*args, **options):
        runners = [start_runner(*args, modules=[__name__], **options) for _ in range(2)]
        for runner in runners:
            runner.wait_for_log("started", timeout=60)
        return runners

    return start


def wait_for_complete(count):
    eventually(lambda: WorkflowInstance.objects.filter(status="complete").count() == count, 90)


def peaks(lines):
    """The most that ran at once for each key. A line with no key marks a process's death."""
    running, most = Counter(), Counter()
    for key, change, pid in lines:
        if key is None:
            running = Counter({each: n for each, n in running.items() if each[1] != pid})
            continue
        running[key, pid] += change
        most[key] = max(most[key], sum(n for each, n in running.items() if each[0] == key))
    return most


def test_a_limit_is_reached_and_never_passed_even_across_a_kill(start_two):
    runners = start_two("--concurrency=4", workflows_settings={"RUNNER_TIMEOUT": "3 s"})
    gate = Gate("held")
    limited.start_batch([{"params": {"tenant": "held", "gate": gate.name}}] * 6)
    victim = gate.wait_until_reached(2)
    limited.start_batch([{"params": {"tenant": key}} for key in "abc" * 40])
    wait_for_complete(120)
    assert len(gate.arrivals()) == 2
    assert {pid for _, _, pid in runs.lines()} == {runner.pid for runner in runners}

    lost = gate.arrivals().count(victim)
    os.kill(victim, signal.SIGKILL)
    runs.record([None, 0, victim])
    gate.wait_until_reached(2 + lost, timeout=60)
    gate.open()
    wait_for_complete(126)
    assert peaks(runs.lines()) == {"held": 2, "a": 2, "b": 2, "c": 2}


def test_a_rate_holds_in_every_window_and_a_burst_waits_for_it(start_runner):
    rated.start_batch([{}] * 25)
    runners = [start_runner("--burst", modules=[__name__]) for _ in range(2)]
    assert [runner.wait() for runner in runners] == [0, 0]
    assert WorkflowInstance.objects.filter(status="complete").count() == 25
    # By the claims, because a busy machine can hold up any one callback.
    times = sorted(WorkflowInstance.objects.values_list("started_at", flat=True))
    spans = [(last - first).total_seconds() for first, last in zip(times, times[5:], strict=False)]
    assert min(spans) > 1
    assert len(runs.lines()) == 25


def test_higher_priority_goes_first(start_two):
    start_two("--concurrency=1")
    gates = [Gate("one"), Gate("two")]
    for gate in gates:
        blocker.start(gate.name)
        gate.wait_until_reached()
    priorities = [3, -2, 7, 0, 9, 1, -8, 5]
    for priority, wf in zip(priorities, [first_come, single] * 4, strict=True):
        wf.start(priority, priority=priority)
    first_come.start_batch([{"params": -9, "priority": -9}])
    gates[0].open()
    wait_for_complete(10)
    for own in (priorities[0::2], priorities[1::2]):
        assert [each for each in runs.lines() if each in own] == sorted(own, reverse=True)
    assert runs.lines()[0] == 9


def test_a_runner_takes_only_its_queues(start_runner):
    first_come.start("default")
    mail.start("mail")
    assert start_runner("--burst", "--queue=mail", modules=[__name__]).wait() == 0
    assert runs.lines() == ["mail"]


@pytest.mark.django_db(transaction=True)
def test_an_unknown_queue_is_refused():
    with pytest.raises(CommandError, match=r"queue 'mial'. The queues are: .*mail"):
        call_command("run_workflows", "--queue=mial")
    assert not WorkflowRunner.objects.exists()


@pytest.mark.postgres
def test_a_locked_instance_does_not_hold_up_its_key(start_runner):
    locked, following = single.start("locked"), single.start("following")
    with transaction.atomic():
        WorkflowInstance.objects.select_for_update().get(pk=locked.pk)
        start_runner(modules=[__name__])
        eventually(runs.lines, 60)
    locked.result(30)
    following.result(30)
    assert runs.lines() == ["following", "locked"]
