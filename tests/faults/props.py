"""Callbacks and questions that several of the fault tests use."""

import os
from collections import Counter

from django.db import connection
from django.db.models import F

from django_workflows import current_tx, workflow
from django_workflows.models import WorkflowInstance, WorkflowRunner, WorkflowStep
from django_workflows.status import UNFINISHED
from tests.support.journal import Gate, Journal
from tests.support.probes import write
from tests.support.waiting import eventually
from tests.testapp.models import Account, Entry

TIMEOUT = 2
PATIENCE = 60
RUNS = Journal()
GATE = Gate("gate")


def note(label):
    RUNS.record(label)
    return os.getpid()


def hold_first():
    """Hold only the first caller, so that whoever takes over gets through."""
    if not GATE.arrivals():
        GATE.pass_through()


def deposit(label):
    Account.objects.update(balance=F("balance") + 1)
    write(label)


@workflow("faults-abc")
def abc(event, step):
    def slow():
        pid = note("B")
        hold_first()
        return pid

    return [step.do("A", note, "A"), step.do("B", slow), step.do("C", note, "C")]


@workflow("faults-held-write")
def held_write(event, step):
    """Stops between its write and its record, with the accounts locked."""

    def write_and_hold():
        deposit("held")
        note("held")
        hold_first()

    if event.payload == "atomic":
        step.atomic("write", write_and_hold)
    else:
        step.do("write", lambda: current_tx().mutate(write_and_hold))


@workflow("faults-errand")
def errand(event, step):
    """One of each way to record a step, with no retries."""
    id = event.instance_id
    step.do("call", note, id)
    step.atomic("write", write, f"{id} atomic")
    step.sleep("nap", "20 ms")
    step.do("queue", lambda: current_tx().mutate(write, f"{id} mutate"))


def start_errands(count, first=0):
    errand.start_batch([{"id": number} for number in range(first, first + count)])


def assert_errands_ran_once(count):
    errands = WorkflowInstance.objects.filter(workflow_name=errand.name)
    assert statuses(errands) == {"complete": count}
    ids = [str(number) for number in range(count)]
    assert Counter(RUNS.lines()) == Counter(ids)
    assert Counter(labels()) == Counter(f"{id} {way}" for id in ids for way in ("atomic", "mutate"))
    assert not WorkflowStep.objects.filter(attempts__gt=1).exists()


def statuses(instances=WorkflowInstance.objects):
    """How many instances have each status, once all have ended."""
    unfinished = instances.filter(status__in=UNFINISHED)
    eventually(lambda: not unfinished.exists(), PATIENCE, message="Instances were unfinished")
    return Counter(instances.values_list("status", flat=True))


def labels():
    return list(Entry.objects.values_list("label", flat=True))


def wait_for_status(instance, status):
    row = WorkflowInstance.objects.filter(pk=instance.pk, status=status, runner_id=None)
    eventually(row.exists, PATIENCE, message=f"{instance} was not {status}")
    instance.refresh_from_db()


def has_joined(process):
    return WorkflowRunner.objects.alive().filter(pid=process.pid).exists()


def query(sql, *parameters):
    with connection.cursor() as cursor:
        cursor.execute(sql, parameters or None)
        return cursor.fetchall() if cursor.description else None


def other_backends():
    """The process ids of the other connections to the test's database."""
    rows = query(
        "SELECT pid FROM pg_stat_activity WHERE datname = current_database() "
        "AND backend_type = 'client backend' AND pid <> pg_backend_pid()"
    )
    return [pid for (pid,) in rows]
