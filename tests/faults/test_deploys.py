"""Code that changes under instances. A runner's `RELEASE` says which code it has."""

import os
from dataclasses import dataclass

from django.urls import reverse

from django_workflows import workflow
from django_workflows.models import WorkflowInstance

from .props import PATIENCE, RUNS, note, statuses, wait_for_status

RELEASE = os.environ.get("RELEASE")


def deploy(runner, release, previous=None, **settings):
    if previous is not None:
        previous.terminate()
        assert previous.wait() == 0
    return runner(env={"RELEASE": release}, **settings)


def report_release(event, step):
    return RELEASE


known = workflow("faults-known")(report_release)
if RELEASE != "old":
    new_name = workflow("faults-new")(report_release)
    new_version = workflow("faults-known", version=2)(report_release)


def test_instances_that_a_runner_cannot_run_wait_for_one_that_can(runner, admin_client):
    for unknown in (new_name, new_version):
        unknown.start_batch([{"id": id} for id in range(200)])
    deploy(runner, "old")
    assert known.start(id="behind them").result(PATIENCE) == "old"
    untouched = WorkflowInstance.objects.filter(status="active", started_at=None, token=0)
    assert untouched.count() == 400

    for unknown in (new_name, new_version):
        page = admin_client.get(admin_page(unknown.get(0)))
        assert "no live runner has" in page.text.lower()
    deploy(runner, "new")
    assert statuses() == {"complete": 401}
    assert WorkflowInstance.objects.filter(output_json='"new"').count() == 400


@workflow("faults-edited")
def edited(event, step):
    first = step.do("first", lambda: note("first") and RELEASE)
    step.wait_for_event("word", type="word")
    results = [first, step.do("second", lambda: RELEASE)]
    if RELEASE == "new":
        results.append(step.do("third", lambda: "added"))
    return results


def test_edited_step_and_new_last_step_under_a_waiting_instance(runner):
    old = deploy(runner, "old")
    instance = edited.start()
    wait_for_status(instance, "waiting")
    deploy(runner, "new", old)
    instance.send_event("word")
    assert instance.result(PATIENCE) == ["old", "new", "added"]
    assert RUNS.lines() == ["first"]


@dataclass
class Invoice:
    total: int


if RELEASE == "old":

    @dataclass
    class Bill:
        total: int

    class Declined(ValueError):
        pass


@workflow("faults-moved")
def moved(event, step):
    def decline():
        raise Declined("No funds.")

    bill = step.do("bill", lambda: note("bill") and Bill(5))
    step.set_state(bill)
    try:
        step.do("charge", decline)
    except ValueError as error:
        reason = str(error)
    step.wait_for_event("word", type="word")
    return [type(bill).__name__, bill.total, reason]


def admin_page(instance):
    return reverse("admin:django_workflows_workflowinstance_change", args=[instance.pk])


def test_classes_that_history_holds_are_moved_and_deleted(runner, admin_client):
    old = deploy(runner, "old")
    instance = moved.start(id="1")
    wait_for_status(instance, "waiting")
    new = deploy(runner, "new", old)
    instance.send_event("word")
    wait_for_status(instance, "errored")
    assert "MOVED_CLASSES" in instance.error["message"]

    assert "Declined" in admin_client.get(admin_page(instance)).text
    assert "Declined" in admin_client.get(f"/api/workflows/{moved.name}/instances/1/history").text

    deploy(runner, "new", new, MOVED_CLASSES={f"{__name__}.Bill": f"{__name__}.Invoice"})
    instance.retry_failed_step()
    assert instance.result(PATIENCE) == ["Invoice", 5, "No funds."]
    assert RUNS.lines() == ["bill"]
