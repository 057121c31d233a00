"""Operations on an instance that a runner holds: the runner hears, and the slot stays taken."""

import signal
from functools import partial
from operator import itemgetter

import pytest
from django.db import transaction

from django_workflows import Limit, workflow
from django_workflows.db import notify
from django_workflows.engine.scope import current_scope
from django_workflows.models import Notice, WorkflowInstance
from django_workflows.models.tables import caller_session
from django_workflows.runner.maintenance.cleanup import clean_up
from tests.support.journal import Gate, Journal
from tests.support.waiting import eventually

runs, reviews = Journal(), Journal("reviews")
gate = Gate("callback")
tenant = itemgetter("tenant")


def occupy(event, step):
    step.do("occupy", gate.pass_through if event.payload["blocks"] else int)


async def aoccupy(event, step):
    await step.do("occupy", gate.apass_through if event.payload["blocks"] else int)


def outrun(event, step):
    if event.payload["blocks"]:
        loser = partial(step.do, "occupy", gate.pass_through)
        step.race("race", loser, partial(step.do, "win", gate.wait_until_reached))


executing = workflow("notices-executing", concurrency=Limit(1, tenant))(occupy)
aexecuting = workflow("notices-aexecuting", concurrency=Limit(1, tenant))(aoccupy)
holding = workflow("notices-holding", concurrency=Limit(1, tenant, while_waiting=True))(occupy)
racing = workflow("notices-racing", concurrency=Limit(1, tenant, while_waiting=True))(outrun)
pair = workflow("notices-pair", concurrency=Limit(2, tenant))(occupy)
quick = workflow("notices-quick")(lambda event, step: step.do("work", int))


@workflow("notices-parent")
def parent(event, step):
    step.invoke("child", executing, {"tenant": "a", "blocks": True})


@workflow("notices-between")
def between(event, step):
    step.do("first", runs.record, "first")
    phase = current_scope.get().passage.phase
    if not phase.is_winding_down:
        Gate("body").pass_through()
        eventually(lambda: phase.stopped, 60)
        runs.record("heard")
    step.do("second", runs.record, "second")


@workflow("notices-suicidal", concurrency=Limit(1))
def suicidal(event, step):
    step.do("end", WorkflowInstance.objects.filter(instance_id=event.instance_id).terminate)


def start(wf, key="a", blocks=False):
    return wf.start({"tenant": key, "blocks": blocks})


def assert_held_back(wf, instance):
    """A later instance with another key overtakes it, so runners have had their chance."""
    start(wf, "b").result(60)
    instance.reload()
    assert (instance.status, instance.started_at) == ("active", None)


@pytest.mark.parametrize(
    ("wf", "operation"),
    [
        (executing, "terminate"),
        (aexecuting, "terminate"),
        (holding, "terminate"),
        (executing, "delete"),
        (holding, "restart"),
    ],
    ids=lambda each: getattr(each, "name", each),
)
def test_a_running_callback_keeps_the_slot(start_runner, wf, operation):
    start_runner(modules=[__name__])
    first, second = start(wf, blocks=True), start(wf)
    gate.wait_until_reached(timeout=60)
    getattr(first, operation)()
    if operation == "terminate":
        assert first.status == "terminated"
    elif operation == "restart":
        assert_held_back(wf, first)
    assert_held_back(wf, second)
    gate.open()
    second.result(60)
    if operation == "restart":
        first.result(60)
    assert not Notice.objects.exists()


def test_a_child_that_ends_with_its_parent_keeps_its_slot(start_runner):
    start_runner(modules=[__name__])
    instance = parent.start()
    gate.wait_until_reached(timeout=60)
    second = start(executing)
    instance.terminate()
    assert_held_back(executing, second)
    gate.open()
    second.result(60)


def test_several_operations_take_up_one_slot(start_runner):
    start_runner(modules=[__name__])
    first = start(pair, blocks=True)
    gate.wait_until_reached(timeout=60)
    first.pause()
    start(pair).result(60)
    first.terminate()
    start(pair).result(60)


def test_a_races_loser_keeps_the_slot_of_an_instance_that_has_ended(start_runner):
    start_runner(modules=[__name__])
    first, second = start(racing, blocks=True), start(racing)
    first.result(60)
    assert_held_back(racing, second)
    gate.open()
    second.result(60)


def test_the_slot_holds_for_other_runners_until_its_own_dies(start_runner):
    options = {"modules": [__name__], "workflows_settings": {"RUNNER_TIMEOUT": "5 s"}}
    owner = start_runner("--concurrency=1", **options)
    first, second = start(holding, blocks=True), start(holding)
    gate.wait_until_reached(timeout=60)
    first.terminate()
    start_runner(**options)
    assert_held_back(holding, second)
    owner.send_signal(signal.SIGKILL)
    second.result(60)
    clean_up(caller_session())
    assert not Notice.objects.exists()


def test_an_operation_that_rolls_back_leaves_no_notice(start_runner):
    start_runner(modules=[__name__])
    first = start(executing, blocks=True)
    gate.wait_until_reached(timeout=60)
    with transaction.atomic():
        first.terminate()
        assert Notice.objects.exists()
        transaction.set_rollback(True)
    assert not Notice.objects.exists()
    gate.open()
    first.result(60)


@pytest.mark.django_db
def test_the_harness_keeps_no_slot_for_a_passage_that_is_over(workflow_harness):
    suicidal.start_batch([{}] * 2)
    workflow_harness.run_until_idle()
    assert WorkflowInstance.objects.filter(status="terminated").count() == 2


def stop_between_steps(operation):
    instance = between.start()
    Gate("body").open()
    Gate("body").wait_until_reached(timeout=60)
    getattr(instance, operation)()
    eventually(lambda: "heard" in runs.lines(), 60)
    eventually(lambda: not WorkflowInstance.objects.exclude(runner_id=None).exists())
    assert "second" not in runs.lines()


@pytest.mark.parametrize("operation", ["terminate", "pause", "cancel", "delete"])
def test_a_runner_is_told_between_two_steps(start_runner, monkeypatch, operation):
    # As when this process has only just sent another notification.
    monkeypatch.setattr(notify, "QUIET_SECONDS", float("inf"))
    start_runner(modules=[__name__, "tests.runner.trusting"])
    stop_between_steps(operation)


def test_other_work_causes_no_review(start_runner):
    start_runner(modules=[__name__, "tests.runner.trusting"])
    start(executing, blocks=True)
    gate.wait_until_reached(timeout=60)
    before = reviews.lines()
    assert before
    quick.start(delay="1 hour").terminate()
    for _ in range(3):
        quick.start().result(60)
    assert reviews.lines() == before
