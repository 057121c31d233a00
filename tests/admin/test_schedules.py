import pytest
from django.utils import timezone

from django_workflows import schedule
from django_workflows.models import WorkflowInstance, WorkflowSchedule
from django_workflows.registry import registry

from . import workflows
from .pages import OVERVIEW, SCHEDULES, action_of, admin_log, buttons_in, messages_of

STEER = ("view_workflowschedule", "change_workflowschedule")


@pytest.fixture
def nightly(db, monkeypatch):
    monkeypatch.setattr(registry, "schedules", {})
    schedule("nightly", "0 3 * * *", workflows.quick)
    return WorkflowSchedule.objects.create(
        name="nightly",
        expression="0 3 * * *",
        zone="UTC",
        workflow_name="admin-quick",
        seen_at=timezone.now(),
    )


def test_a_schedule_is_paused_resumed_and_run(staff, nightly):
    client = staff("view", "add", *STEER)
    assert buttons_in(client.get(OVERVIEW)) == {"pause", "run_now"}

    assert client.post(action_of(nightly, "pause", SCHEDULES), {"page": OVERVIEW}).url == OVERVIEW
    assert buttons_in(client.get(SCHEDULES)) == {"resume", "run_now"}
    elsewhere = {"page": "//example.com/"}
    assert client.post(action_of(nightly, "resume", SCHEDULES), elsewhere).url == SCHEDULES
    client.post(action_of(nightly, "run_now", SCHEDULES))

    nightly.refresh_from_db()
    assert nightly.next_run_at.hour == 3
    started = f"Started {WorkflowInstance.objects.get()}."
    assert [message for _name, message in admin_log()] == ["Paused.", "Resumed.", started]


def test_schedules_have_their_own_permissions(staff, nightly):
    client = staff("view", "add", "change")
    assert "nightly" not in client.get(OVERVIEW).text
    assert client.get(SCHEDULES).status_code == 403
    assert client.post(action_of(nightly, "pause", SCHEDULES)).status_code == 403
    assert staff(*STEER).post(action_of(nightly, "run_now", SCHEDULES)).status_code == 403
    assert client.get(action_of(nightly, "pause", SCHEDULES)).status_code == 405


def test_only_a_schedule_that_left_the_code_is_deleted(staff, nightly):
    client = staff("add", "delete_workflowschedule", *STEER)
    address = f"{SCHEDULES}{nightly.pk}/delete/"
    assert client.post(address, {"post": "yes"}).status_code == 403

    registry.schedules.clear()
    refused = client.post(action_of(nightly, "run_now", SCHEDULES))
    assert "no longer in the code" in messages_of(refused)[0]
    assert address in client.get(SCHEDULES).text
    client.post(address, {"post": "yes"})
    assert not WorkflowSchedule.objects.exists()
