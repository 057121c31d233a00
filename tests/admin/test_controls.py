import pytest
from django.contrib.admin.models import DELETION, LogEntry
from django.test import Client

from django_workflows.admin import actions
from django_workflows.admin.controls import CONTROLS
from django_workflows.models import WorkflowEvent, WorkflowInstance, WorkflowStep
from django_workflows.models.operations import APPLIES_TO

from . import workflows
from .pages import BUTTONS, LIST, action_of, admin_log, bulk, buttons_in, messages_of, page_of

CONFIRMED = {"post": "yes", "type": "order.approved"}


def statuses():
    return dict(WorkflowInstance.objects.values_list("instance_id", "status"))


def everything():
    return [list(model.objects.values()) for model in (WorkflowInstance, WorkflowEvent, LogEntry)]


@pytest.mark.parametrize(
    ("workflow", "offered"),
    [
        (workflows.approval, "send_event pause cancel terminate restart"),
        (workflows.quick, "restart delete"),
        (workflows.failing, "send_event retry_failed_step cancel restart delete"),
        (workflows.undone, "send_event cancel restart delete"),
    ],
)
def test_buttons_show_only_where_they_apply(operator, run, workflow, offered):
    assert buttons_in(operator.get(page_of(run(workflow)))) == set(offered.split())


@pytest.mark.parametrize(
    ("permission", "offered"),
    [
        ("view", ""),
        ("signal", "send_event"),
        ("change", "retry_failed_step cancel restart"),
        ("delete", "delete"),
    ],
)
def test_buttons_show_only_to_those_who_may_press_them(staff, run, permission, offered):
    response = staff("view", permission).get(page_of(run(workflows.failing)))
    assert buttons_in(response) == set(offered.split())


@pytest.mark.parametrize(
    ("workflow", "name", "status", "logged"),
    [
        (workflows.approval, "pause", "paused", "Paused."),
        (workflows.approval, "cancel", "terminated", "Cancelled."),
        (workflows.approval, "terminate", "terminated", "Terminated."),
        (workflows.approval, "restart", "waiting", "Restarted."),
        (workflows.repairable, "retry_failed_step", "complete", "Retried."),
    ],
)
def test_a_control_acts_and_is_logged(
    operator, run, workflow_harness, journal, workflow, name, status, logged
):
    instance = run(workflow, id="one")
    workflows.REPAIRS.record("done")

    response = operator.post(action_of(instance, name), CONFIRMED)
    workflow_harness.run_until_idle()

    assert response.url == page_of(instance)
    assert statuses() == {"one": status}
    assert admin_log() == [(str(instance), logged)]


def test_a_paused_instance_is_resumed(operator, run):
    instance = run(workflows.approval, id="one")
    instance.pause()
    assert "pause" not in buttons_in(operator.get(page_of(instance)))
    operator.post(action_of(instance, "resume"))
    assert statuses() == {"one": "active"}


@pytest.mark.parametrize("name", ["cancel", "terminate", "restart", "delete"])
def test_destructive_controls_ask_first(operator, run, name):
    instance = run(workflows.failing if name == "delete" else workflows.approval)
    before = everything()
    assert "Yes, I" in operator.post(action_of(instance, name)).text
    assert "Yes, I" in operator.post(LIST, bulk(name, instance, index=0)).text
    assert everything() == before


def test_nothing_changes_without_a_post_a_token_and_the_permission(operator, staff, run):
    instances = [run(workflows.approval), run(workflows.failing)]
    addresses = {action_of(each, name): name for each in instances for name in BUTTONS}
    strict = Client(enforce_csrf_checks=True)
    strict.cookies = operator.cookies
    before = everything()

    for address in addresses:
        assert operator.get(address, CONFIRMED).status_code == 405
        assert strict.post(address, CONFIRMED).status_code == 403
        assert "/login/" in Client().post(address, CONFIRMED).url
    operator.get(f"{LIST}{instances[1].pk}/delete/", CONFIRMED)
    for address, name in addresses.items():
        needed = {"send_event": "signal", "delete": "delete"}.get(name, "change")
        client = staff(*{"view", "add", "change", "delete", "signal"} - {needed})
        assert client.post(address, CONFIRMED).status_code == 403
        client.post(LIST, bulk(name, *instances, **CONFIRMED))

    assert everything() == before


@pytest.mark.parametrize("key", ["", "abc/", "999/", "9" * 5000 + "/", "1/actions/x/", "1%00/"])
def test_an_action_without_a_real_instance_is_not_found(operator, run, key):
    run(workflows.approval, id="one")
    assert operator.post(f"{LIST}{key}actions/terminate/", CONFIRMED).status_code == 404
    assert statuses() == {"one": "waiting"}


def test_a_control_that_no_longer_applies_says_so(operator, run):
    response = operator.post(action_of(run(workflows.quick), "terminate"), CONFIRMED)
    assert "does not apply" in messages_of(response)[0]
    assert admin_log() == []


def test_history_cannot_be_edited(operator, run):
    response = operator.post(page_of(run(workflows.approval)), {"status": "complete"})
    assert response.status_code == 403


def test_only_finished_instances_are_deleted(operator, run):
    waiting, finished = run(workflows.approval, id="waiting"), run(workflows.quick)
    assert operator.post(f"{LIST}{waiting.pk}/delete/", CONFIRMED).status_code == 403
    assert operator.post(action_of(waiting, "delete"), CONFIRMED).status_code == 403

    operator.post(LIST, bulk("delete", waiting, finished, **CONFIRMED))

    assert statuses() == {"waiting": "waiting"}
    assert not WorkflowStep.objects.filter(instance=finished.pk).exists()
    assert LogEntry.objects.get(action_flag=DELETION).object_repr == str(finished)


def test_the_stock_delete_address_works(operator, run):
    assert operator.post(f"{LIST}{run(workflows.quick).pk}/delete/", CONFIRMED).url == LIST
    assert statuses() == {}


def test_a_bulk_action_takes_the_whole_filtered_list(operator, monkeypatch):
    monkeypatch.setattr(actions, "_AT_ONCE", 50)
    first, *_rest = workflows.approval.start_batch([{}] * 120)
    workflows.quick.start(id="other")
    address = f"{LIST}?workflow_name=admin-approval"

    question = operator.post(address, bulk("terminate", first, select_across=1, index=0))
    assert "Terminate 120 instances?" in question.text
    workflows.approval.start(id="late")
    response = operator.post(address, dict(question.context["hidden"]) | {"post": "yes"})

    assert messages_of(response) == ["Terminated 120 instances."]
    assert {id for id, status in statuses().items() if status == "active"} == {"other", "late"}
    assert len(admin_log()) == 120


def test_a_filter_that_matches_nothing_does_not_widen_a_bulk_action(operator):
    instance = workflows.quick.start(id="one")
    for query in ("error_name=Gone", "workflow_name=gone", "version=9"):
        operator.post(f"{LIST}?{query}", bulk("pause", instance, select_across=1, index=0))
    assert statuses() == {"one": "active"}


def test_a_bulk_action_logs_only_what_it_changed(operator, run):
    instances = [run(workflows.failing), run(workflows.undone), run(workflows.quick)]
    response = operator.post(LIST, bulk("retry_failed_step", *instances, index=0))
    done, left = messages_of(response)
    assert done == "Retried 1 instance."
    assert left.startswith("Left 2 instances unchanged")
    assert admin_log() == [(str(instances[0]), "Retried.")]


def test_one_bad_instance_does_not_stop_the_rest(operator, run):
    good, bad = (run(workflows.typed, {"number": 1, "total": 2}, id=id) for id in ("good", "bad"))
    WorkflowInstance.objects.filter(pk=bad.pk).update(version=0, params_json="{}")

    response = operator.post(LIST, bulk("restart", good, bad, **CONFIRMED))

    assert statuses() == {"good": "active", "bad": "complete"}
    assert messages_of(response)[1].startswith("admin-typed/bad: Invalid params")


def test_every_operation_has_a_control():
    assert CONTROLS.keys() == APPLIES_TO.keys()
