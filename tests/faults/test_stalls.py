"""Runners whose process exists, but runs no Python."""

import json
import os
import re
import signal
from io import StringIO

import pytest
from django.core.management import CommandError, call_command

from django_workflows import workflow
from django_workflows.models import WorkflowRunner
from django_workflows.monitoring.summary import summarize
from tests.admin.pages import OVERVIEW
from tests.support.probes import fresh
from tests.support.waiting import eventually

from .props import GATE, PATIENCE, abc, wait_for_status


@workflow("faults-runaway", queue="patterns")
def runaway(event, step):
    step.do("match", lambda: bool(re.match("(a+)+$", "a" * event.payload + "!")))


def command(*args):
    out = StringIO()
    call_command("workflows", *args, stdout=out)
    return out.getvalue()


def complaint(*args):
    try:
        command("health", "--timeout=30s", *args)
    except CommandError as error:
        return str(error)
    return None


def test_supervisor_kills_frozen_children_until_the_culprit_errors(runner):
    supervisor = runner("--processes=2", RUNNER_TIMEOUT="1 s", MAX_CRASHES=2)
    culprit = runaway.start(100)
    wait_for_status(culprit, "errored")
    assert culprit.error["name"] == "RunnerCrashed"
    supervisor.wait_for_log("has been silent for 2 s. Killing it.")
    runaway.start(1).result(PATIENCE)


def test_supervisor_kills_a_stopped_child_and_no_other(runner):
    supervisor = runner("--processes=2")
    instance = abc.start()
    stopped = GATE.wait_until_reached()
    os.kill(stopped, signal.SIGSTOP)
    supervisor.wait_for_log(f"pid {stopped} ended with -9")
    assert instance.result(PATIENCE)[1] != stopped
    assert supervisor.log.count("Killing it") == 1


def test_health_tells_which_queue_has_no_working_runner(runner):
    runner("--queue=default")
    runner("--queue=patterns")
    eventually(lambda: not complaint("--queue=default", "--queue=patterns"))
    runaway.start(100)
    eventually(lambda: "the queue 'patterns'" in (complaint("--queue=patterns") or ""))
    eventually(lambda: not complaint("--queue=default"))
    assert "The queues are" in complaint("--queue=pattern")


@pytest.mark.sqlite
def test_stopped_runner_is_shown_as_stalled_and_keeps_its_instances(runner, admin_client):
    stopped, instance = runner(), abc.start()
    GATE.wait_until_reached()
    stopped.send_signal(signal.SIGSTOP)
    eventually(lambda: "is stalled" in (complaint() or ""))
    name = str(WorkflowRunner.objects.get())
    assert f"Runner {name} is stalled" in admin_client.get(OVERVIEW).text
    assert re.search(f"{name} +stalled(?s:.*)0 live runner.s., 1 stalled", command("stats"))
    figures = json.loads(command("stats", "--json"))
    assert (figures["runners"], figures["runnerDetails"][0]["stalled"]) == (0, True)
    assert summarize(fresh(instance)).sentence.endswith("but its runner is stalled.")

    GATE.open()
    stopped.send_signal(signal.SIGCONT)
    assert instance.result(PATIENCE) == [stopped.pid] * 3
    eventually(lambda: not complaint())
