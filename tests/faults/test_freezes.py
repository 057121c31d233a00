"""Runners that stop for a while and come back. On SQLite, a frozen runner keeps its instances."""

import signal

import pytest

from django_workflows import Limit, workflow
from django_workflows.models import WorkflowStep
from tests.support.journal import Gate
from tests.support.waiting import eventually
from tests.testapp.models import Account

from .props import GATE, PATIENCE, RUNS, abc, has_joined, held_write, labels, note

pytestmark = pytest.mark.postgres


def thaw(process):
    GATE.open()
    process.send_signal(signal.SIGCONT)
    process.wait_for_log("taken over")
    eventually(lambda: has_joined(process))


def test_thawed_runner_records_nothing_starts_nothing_and_rejoins(runner):
    frozen = runner()
    instance = abc.start()
    GATE.wait_until_reached()
    frozen.send_signal(signal.SIGSTOP)
    other = runner()
    assert instance.result(PATIENCE) == [frozen.pid, other.pid, other.pid]
    history = list(WorkflowStep.objects.values())

    thaw(frozen)
    assert list(WorkflowStep.objects.values()) == history
    assert RUNS.lines() == ["A", "B", "B", "C"]
    other.terminate()
    assert other.wait() == 0
    assert abc.start().result(PATIENCE) == [frozen.pid] * 3


def test_runner_frozen_in_a_transaction_loses_its_row_locks(runner):
    account = Account.objects.create()
    frozen = runner()
    instance = held_write.start("atomic")
    GATE.wait_until_reached()
    frozen.send_signal(signal.SIGSTOP)
    runner()
    instance.result(PATIENCE)

    thaw(frozen)
    account.refresh_from_db()
    assert (account.balance, labels()) == (1, ["held"])
    assert RUNS.lines() == ["held", "held"]


SLOT = Gate("slot")


@workflow("faults-one-at-a-time", concurrency=Limit(1))
def one_at_a_time(event, step):
    step.do(
        "work",
        lambda: note(event.instance_id) and (SLOT if GATE.arrivals() else GATE).pass_through(),
    )


def test_thawed_runner_frees_no_slot(runner):
    frozen = runner()
    first = one_at_a_time.start(id="first")
    GATE.wait_until_reached()
    frozen.send_signal(signal.SIGSTOP)
    runner()
    SLOT.wait_until_reached()
    second = one_at_a_time.start(id="second")

    thaw(frozen)
    # By the end of a later instance, a runner has considered the second one too.
    abc.start().result(PATIENCE)
    second.refresh_from_db()
    assert second.started_at is None
    SLOT.open()
    first.result(PATIENCE)
    second.result(PATIENCE)
    assert RUNS.lines() == ["first", "first", "A", "B", "C", "second"]
