import re
from datetime import timedelta

import pytest
from django.utils import timezone

from django_workflows.models import WorkflowInstance, WorkflowRunner
from django_workflows.monitoring.summary import Summarizer, summarize
from tests.admin import workflows

pytestmark = pytest.mark.django_db


@pytest.mark.parametrize(
    ("workflow", "sentence", "key"),
    [
        (workflows.quick, r"Completed in .+\.", "do:echo"),
        (workflows.approval, r"Waiting for order\.approved\.", "waitForEvent:approval"),
        (
            workflows.failing,
            "Failed at “charge” with Declined: The card was declined.",
            "do:charge",
        ),
        (workflows.retrying, r"Retrying “charge”: attempt 2 of 5 in 40 s\.", "do:charge"),
        (workflows.sleeping, r"Sleeping in “cool off” until \d+ \w+ \d{4} .+", "sleep:cool off"),
        (workflows.parent, r"Waiting for the children of “delegate”\.", "invoke:delegate"),
        (
            workflows.racing,
            r"Waiting for a until \w{3} \d\d:\d\d \(\+1 other step\)\.",
            "race:first>branch:1>waitForEvent:hear a",
        ),
    ],
)
def test_each_state_has_its_sentence(run, live_runner, workflow, sentence, key):
    summary = summarize(run(workflow))
    assert re.fullmatch(sentence, summary.sentence)
    assert (summary.step_key, summary.stuck) == (key, False)


@pytest.mark.parametrize(
    ("control", "start"),
    [("pause", "Paused"), ("cancel", "Cancelled after"), ("terminate", "Terminated after")],
)
def test_an_operation_shows(run, workflow_harness, control, start):
    instance = run(workflows.approval)
    getattr(instance, control)()
    workflow_harness.run_until_idle()
    instance.reload()
    assert summarize(instance).sentence.startswith(start)


def test_a_delayed_start_says_when(workflow_harness, live_runner):
    assert summarize(workflows.quick.start(delay="2 hours")).sentence == "Due to run in 2 h."


def test_it_says_when_no_runner_is_alive():
    summary = summarize(workflows.quick.start())
    assert summary.stuck
    assert summary.sentence.endswith(", but no runner is alive.")


def test_it_says_when_no_runner_has_the_version(live_runner):
    instance = workflows.quick.start()
    instance.version = 7
    assert summarize(instance).sentence.endswith(", but no live runner has version 7.")


def test_a_running_callback_comes_from_the_heartbeat(workflow_harness, live_runner):
    instance = workflows.quick.start()
    instance.runner_id = live_runner.pk
    began = (timezone.now() - timedelta(minutes=5)).timestamp()
    WorkflowRunner.objects.update(activity={instance.pk: [["do:echo", 2, began]]})
    assert summarize(instance).sentence.startswith("Running attempt 2 of “echo” for ")


def test_many_instances_cost_a_fixed_number_of_queries(run, django_assert_max_num_queries):
    for workflow in [workflows.failing, workflows.approval, workflows.retrying] * 4:
        run(workflow)
    instances = list(WorkflowInstance.objects.all())
    with django_assert_max_num_queries(6):
        summarizer = Summarizer(instances)
        assert all(summarizer.summarize(each).step_key for each in instances)
