"""The admin, the HTTP API and the command agree on the step that an instance is at."""

import json
from datetime import timedelta
from io import StringIO

import pytest
from django.core.management import call_command
from django.utils import timezone

from django_workflows.models import WorkflowInstance, WorkflowRunner
from django_workflows.status import Status, StepKind, StepStatus
from tests.admin import workflows
from tests.admin.pages import page_of

pytestmark = pytest.mark.usefixtures("live_runner")


@pytest.fixture
def shown(admin_client, settings):
    """Gives the current step, the sentence and the timeline, once all three front ends agree."""

    def shown(instance):
        page = admin_client.get(page_of(instance)).context
        call_command("workflows", "show", str(instance), "--json", stdout=(out := StringIO()))
        command = json.loads(out.getvalue())
        urls, settings.ROOT_URLCONF = settings.ROOT_URLCONF, "django_workflows.api.urls"
        path = f"/{instance.workflow_name}/instances/{instance.instance_id}"
        step = admin_client.get(path).json()["meta"]["currentStep"]
        history = admin_client.get(f"{path}/history").json()["steps"]
        settings.ROOT_URLCONF = urls
        assert (command["meta"]["currentStep"], command["steps"]) == (step, history)
        assert page["summary"].step_key == step["stepKey"]
        return step, page["summary"].sentence, page["timeline"].rows

    return shown


def change(instance, **values):
    WorkflowInstance.objects.filter(pk=instance.pk).update(**values)


def add_step(instance, key, kind, status, **values):
    now = timezone.now()
    number = instance.steps.count() + 1
    defaults = {"run": 1, "number": number, "attempts": 0, "created_at": now, "updated_at": now}
    instance.steps.create(key=key, kind=kind, status=status, **defaults | values)


def report(instance, key, attempt):
    WorkflowRunner.objects.update(
        activity={instance.pk: [[key, attempt, timezone.now().timestamp()]]}
    )


@pytest.fixture
def held(live_runner):
    instance = workflows.quick.start()
    change(instance, runner_id=live_runner.pk, started_at=timezone.now())
    return instance


def test_an_event_comes_before_a_later_sleep(run, shown):
    instance = run(workflows.approval)
    add_step(instance, "sleep:nap", StepKind.SLEEP, StepStatus.WAITING, wake_at=timezone.now())
    assert shown(instance)[0]["stepKey"] == "waitForEvent:approval"


def test_a_running_row_waits_once_its_runner_has_died(held, shown):
    began = timezone.now() - timedelta(minutes=5)
    add_step(held, "do:a", StepKind.DO, StepStatus.RUNNING, max_attempts=1, started_at=began)
    add_step(held, "sleep:b", StepKind.SLEEP, StepStatus.COMPLETED)
    report(held, "do:a", 1)
    step, sentence, rows = shown(held)
    assert (step["stepKey"], step["status"], step["attempts"]) == ("do:a", "running", 0)
    assert sentence.startswith("Running “a” for 5 min")
    assert "other" not in sentence
    assert [row.status for row in rows] == ["running", "completed"]

    WorkflowRunner.objects.all().delete()
    step, sentence, rows = shown(held)
    assert (step["stepKey"], step["status"], rows[0].status) == ("do:a", "waiting", "waiting")
    assert sentence.startswith("Ready to run")


def test_an_atomic_step_is_known_from_the_heartbeat_until_its_row_says_more(held, shown):
    report(held, "do:a", 1)
    step, _sentence, [row] = shown(held)
    assert (step["type"], step["status"], row.status) == ("do", "running", "running")

    retry = {"attempts": 1, "max_attempts": 3, "wake_at": timezone.now()}
    add_step(held, "do:a", StepKind.ATOMIC, StepStatus.WAITING, **retry)
    step, _sentence, [row] = shown(held)
    assert (step["status"], step["wakeAt"], row.status) == ("waiting", None, "retrying")

    report(held, "do:a", 2)
    step, sentence, [row] = shown(held)
    assert (step["status"], step["nextRetryAt"], row.attempts) == ("running", None, 2)
    assert sentence.startswith("Running attempt 2 of “a”")


def test_asyncio_timers_are_waits(held, shown):
    soon = timezone.now() + timedelta(hours=2, seconds=30)
    change(held, status=Status.WAITING, runner_id=None, due_at=soon)
    add_step(held, "restart:asyncio", StepKind.RESTART, StepStatus.COMPLETED)
    assert shown(held)[1] == "Due to run in 2 h."

    add_step(held, "timer:asyncio#1", StepKind.TIMER, StepStatus.WAITING, wake_at=soon)
    step, sentence, rows = shown(held)
    assert (step["type"], bool(step["wakeAt"])) == ("timer", True)
    assert sentence.startswith("Waiting for an asyncio timer until")
    assert [row.shape for row in rows] == ["wait", "wait"]


def test_a_cancelled_step_is_not_drawn_as_a_failure(held, shown):
    add_step(held, "sleep:a", StepKind.SLEEP, StepStatus.ERRORED, cancelled=True)
    assert shown(held)[2][0].status_label == "Cancelled"
