"""The backend for `django.tasks`."""

from datetime import timedelta

import django
import pytest

if django.VERSION < (6, 0):
    pytest.skip("needs Django 6.0", allow_module_level=True)

from django.core.exceptions import ImproperlyConfigured
from django.db import transaction
from django.tasks import task, task_backends
from django.tasks.exceptions import TaskResultDoesNotExist, TaskResultMismatch
from django.tasks.signals import task_enqueued, task_finished, task_started
from django.utils import timezone

from django_workflows import InvalidParams, Retries, UnstorableValue, get_workflow
from django_workflows.models import WorkflowInstance, WorkflowStep
from django_workflows.registry import registry
from django_workflows.status import StepStatus
from django_workflows.tasks import WorkflowBackend
from tests.support.journal import Gate
from tests.support.waiting import eventually
from tests.testapp.models import Entry

pytestmark = pytest.mark.django_db


@task
def divide(a, b=1):
    return divmod(a, b)


@task
async def adivide(a, b=1):
    await Entry.objects.acreate(label="async")
    return divmod(a, b)


@task
def write(label):
    Entry.objects.create(label=label)


@task(takes_context=True)
def flaky(context, attempts):
    if context.attempt < attempts:
        raise ConnectionError
    return [context.task_result.id, context.task_result.status, len(context.task_result.errors)]


@task(queue_name="mail")
def held():
    Gate("task").pass_through()


@task
def unstorable():
    return object()


def bare():
    return "bare"


def refreshed(result):
    result.refresh()
    return result


@pytest.fixture
def signals():
    heard = []

    def hear(sender, task_result, **kwargs):
        heard.append((sender, task_result.status))

    every = [task_enqueued, task_started, task_finished]
    for each in every:
        each.connect(hear)
    yield heard
    for each in every:
        each.disconnect(hear)


@pytest.mark.parametrize("function", [divide, adivide], ids=["plain", "async"])
def test_a_task_runs_and_keeps_its_result(workflow_harness, signals, function):
    result = function.enqueue(7, b=2)
    assert (refreshed(result).status, result.attempts, result.started_at) == ("READY", 0, None)
    workflow_harness.run_until_idle()
    result = function.get_result(result.id)
    assert (result.return_value, result.args, result.kwargs) == ([3, 1], [7], {"b": 2})
    assert (result.attempts, result.errors) == (1, [])
    assert result.enqueued_at <= result.started_at <= result.finished_at
    assert signals == [(WorkflowBackend, each) for each in ("READY", "RUNNING", "SUCCESSFUL")]


@pytest.mark.parametrize("function", [divide, adivide], ids=["plain", "async"])
def test_a_failure_is_kept_and_can_be_retried(workflow_harness, signals, caplog, function):
    result = function.enqueue(1, 0)
    workflow_harness.run_until_idle()
    (error,) = refreshed(result).errors
    assert (result.status, error.exception_class) == ("FAILED", ZeroDivisionError)
    assert "divmod(a, b)" in error.traceback
    assert [status for _, status in signals] == ["READY", "RUNNING", "FAILED"]
    assert len([record for record in caplog.records if record.exc_info]) == 1
    WorkflowInstance.objects.retry_failed_step()
    assert refreshed(result).status == "READY"


def test_deferral_and_priority(workflow_harness):
    write.using(run_after=timezone.now() + timedelta(hours=1), priority=100).enqueue("later")
    write.using(run_after=timezone.now() - timedelta(hours=1), priority=-5).enqueue("low")
    write.using(priority=5).enqueue("high")
    labels = Entry.objects.order_by("pk").values_list("label", flat=True)
    workflow_harness.advance("59 min")
    assert list(labels.all()) == ["high", "low"]
    workflow_harness.advance("2 min")
    assert list(labels.all()) == ["high", "low", "later"]


def test_enqueue_joins_the_transaction():
    with transaction.atomic():
        result = divide.enqueue(1)
        transaction.set_rollback(True)
    with pytest.raises(TaskResultDoesNotExist):
        result.refresh()


def test_retries_are_an_option(workflow_harness, signals, settings, monkeypatch):
    monkeypatch.setattr(registry, "versions", {})
    options = {"RETRIES": Retries(2, "1 s")}
    settings.TASKS = {"default": {**settings.TASKS["default"], "OPTIONS": options}}
    result = flaky.enqueue(3)
    workflow_harness.advance("1 min")
    assert refreshed(result).return_value == [result.id, "RUNNING", 2]
    assert [error.exception_class for error in result.errors] == [ConnectionError] * 2
    assert result.attempts == 3
    assert [status for _, status in signals] == ["READY", *["RUNNING"] * 3, "SUCCESSFUL"]


def test_endings_that_are_not_the_tasks_own_error(workflow_harness):
    terminated = divide.enqueue(1)
    WorkflowInstance.objects.terminate()
    refused = unstorable.enqueue()
    workflow_harness.run_until_idle()
    assert refreshed(terminated).status == "FAILED"
    assert "terminated" in terminated.errors[0].traceback
    assert refreshed(refused).errors[0].exception_class is UnstorableValue


def test_a_task_is_running_only_while_its_runner_lives(workflow_harness, live_runner):
    result = divide.enqueue(1, 0)
    workflow_harness.run_until_idle()
    WorkflowInstance.objects.retry_failed_step()
    WorkflowInstance.objects.update(runner_id=live_runner.pk)
    WorkflowStep.objects.update(status=StepStatus.RUNNING, started_at=(began := timezone.now()))
    assert (refreshed(result).status, result.attempts) == ("RUNNING", 2)
    assert result.last_attempted_at == began
    live_runner.delete()
    assert (refreshed(result).status, result.attempts) == ("READY", 1)


def test_a_task_made_without_the_decorator(workflow_harness):
    result = task(bare).enqueue()
    workflow_harness.run_until_idle()
    assert refreshed(result).return_value == "bare"


def test_mistakes_are_refused():
    with pytest.raises(TypeError):
        divide.enqueue(timezone.now())
    for id in ("missing", "\0", ""):
        with pytest.raises(TaskResultDoesNotExist):
            divide.get_result(id)
    result = divide.enqueue(1)
    with pytest.raises(TaskResultMismatch):
        write.get_result(result.id)
    with pytest.raises(ImproperlyConfigured, match="unknown option 'RETRY'"):
        WorkflowBackend("other", {"OPTIONS": {"RETRY": 1}})


def test_only_enqueue_can_name_the_function():
    divide.enqueue(1)
    instance = WorkflowInstance.objects.get()
    workflow = get_workflow(instance.workflow_name)
    with pytest.raises(InvalidParams, match="enqueue"):
        workflow.start(vars(instance.params))
    assert workflow.definition.params.json_schema()


def test_empty_queues_take_any_name_and_draw_a_warning(settings, workflow_harness, monkeypatch):
    monkeypatch.setattr(registry, "versions", {})
    settings.TASKS = {"default": {**settings.TASKS["default"], "QUEUES": []}}
    result = divide.using(queue_name="anything").enqueue(1)
    workflow_harness.run_until_idle()
    assert refreshed(result).return_value == [1, 0]
    assert [each.id for each in task_backends["default"].check()] == ["django_workflows.W201"]


@pytest.mark.django_db(transaction=True)
def test_a_runner_runs_tasks_by_queue_without_being_told_their_modules(start_runner):
    other, result = divide.enqueue(1), held.enqueue()
    start_runner("--queue=mail")
    Gate("task").wait_until_reached(timeout=60)
    assert (refreshed(result).status, result.attempts) == ("RUNNING", 1)
    Gate("task").open()
    eventually(lambda: refreshed(result).status == "SUCCESSFUL")
    assert refreshed(other).status == "READY"
