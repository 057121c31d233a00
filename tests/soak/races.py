"""The two races that the fence and the wake counter exist for, staged so that they always happen.

A runner also compares its claims with the rows now and then, so a random fault reaches these
safeguards only if it strikes between the runner's last look and its commit. Here the commit is
held at just that point: it has been built, and is about to be sent.
"""

import signal
import time

import psycopg
from django.db.models import F

from django_workflows import workflow
from django_workflows.models import WorkflowInstance
from django_workflows.models.tables import INSTANCES
from tests.support.journal import Gate, Journal
from tests.support.waiting import eventually

from . import mix
from .evidence import Silence, note_run, seen

LATE_RESULT = Gate("late result")
LATE_SUSPENSION = Gate("late suspension")
SECOND_CALL = Gate("second call")
SENT = Journal("held statements")


def hold_statement(gate, *fragments):
    """In this runner, the next statement that has all these fragments waits at the gate."""
    execute = psycopg.Cursor.execute

    def execute_late(cursor, query, params=None, **options):
        if not all(fragment in f"{query} {params}" for fragment in fragments):
            return execute(cursor, query, params, **options)
        psycopg.Cursor.execute = execute
        gate.pass_through()
        result = execute(cursor, query, params, **options)
        SENT.record(gate.name)
        return result

    psycopg.Cursor.execute = execute_late


def call_twice():
    nonce = note_run().nonce
    if LATE_RESULT.arrivals():
        SECOND_CALL.pass_through()
    else:
        hold_statement(LATE_RESULT, nonce)
    return nonce


@workflow("soak-overtaken")
def overtaken(event, step):
    seen(step.do("work", call_twice))


@workflow("soak-unheard")
def unheard_event(event, step):
    step.do("arm", hold_statement, LATE_SUSPENSION, f"UPDATE {INSTANCES}", '"waiting"')
    step.wait_for_event("letter", type="answer", key="late")


mix.MIX |= dict.fromkeys([overtaken, unheard_event], mix.Kind(0, lambda random: None))


def stage(site, fleet):
    _result_comes_after_a_takeover(_start(site, overtaken), fleet)
    _event_comes_before_a_suspension(_start(site, unheard_event))
    fleet.sample()


def _start(site, workflow):
    site.started[workflow.name] = workflow.name
    return workflow.start(id=workflow.name)


def _result_comes_after_a_takeover(instance, fleet):
    pid = LATE_RESULT.wait_until_reached()
    [runner] = [each for each in fleet.runners if each.pid == pid]
    frozen_at = time.time()
    runner.send_signal(signal.SIGSTOP)
    # What a rescue does, except that it would also end the connection that holds the statement.
    WorkflowInstance.objects.filter(pk=instance.pk).update(runner_id=None, token=F("token") + 1)
    SECOND_CALL.wait_until_reached()
    runner.send_signal(signal.SIGCONT)
    fleet.note_silence(Silence(pid, frozen_at, time.time()))
    _send(LATE_RESULT)
    SECOND_CALL.open()


def _event_comes_before_a_suspension(instance):
    LATE_SUSPENSION.wait_until_reached()
    instance.reload()
    unheard = WorkflowInstance.objects.filter(pk=instance.pk, wakes=instance.wakes)
    instance.send_event("answer", "late", key="late")
    eventually(lambda: not unheard.exists())
    _send(LATE_SUSPENSION)


def _send(gate):
    gate.open()
    eventually(lambda: gate.name in SENT.lines())
