"""What each route answers."""

import json
from datetime import datetime, timedelta
from decimal import Decimal
from unittest.mock import ANY
from urllib.parse import quote

import pytest

from django_workflows import on_restarted
from django_workflows.models import WorkflowEvent, WorkflowInstance
from django_workflows.registry import registry

from . import workflows
from .conftest import ok, refusal

ORDERS, ECHOES = "api.order/instances", "api:echo/instances"
PARAMS = {"order_id": 7, "total": "19.90"}
ACTIVE = {"status": "active", "runGeneration": 1}


def test_the_root_lists_workflows_with_versions_and_schemas(api):
    listed = {each["name"]: each for each in ok(api.get(""))["workflows"]}

    assert listed["api:echo"] == {"name": "api:echo", "versions": [1]}
    assert listed["api.order"]["paramsSchema"]["required"] == ["order_id", "total"]
    assert listed["api.deliver"]["versions"] == [1, 2]
    assert "paramsSchema" in listed["api.deliver"]


def test_a_hooks_workflow_is_neither_listed_nor_reachable(api):
    on_restarted(lambda transition: None)
    (name,) = registry.hooks["restarted"]

    assert name not in [each["name"] for each in ok(api.get(""))["workflows"]]
    assert refusal(api.post(f"{name}/instances", {})) == (404, "WORKFLOW_NOT_FOUND")
    assert refusal(api.get(f"{name}/instances")) == (404, "WORKFLOW_NOT_FOUND")


def test_create_validates_params_and_is_idempotent(api, workflow_harness):
    assert ok(api.post(ORDERS, {"id": "o", "params": PARAMS})) == {"id": "o", "details": ACTIVE}
    workflow_harness.run_until_idle()
    again = ok(api.post(ORDERS, {"id": "o", "params": PARAMS | {"order_id": 8}}))

    assert again["details"]["status"] == "waiting"
    assert WorkflowInstance.objects.get().params == workflows.OrderParams(7, Decimal("19.90"))


@pytest.mark.parametrize("body", [None, {}, {"id": None, "params": None}])
def test_create_makes_up_an_id(api, body):
    assert workflows.echo.get(ok(api.post(ECHOES, body))["id"]).params is None


@pytest.mark.parametrize("id", ["batch", "a.json", "a:b", "ü ?#%", " padded ", "history", 12])
@pytest.mark.parametrize("slash", ["", "/"])
def test_any_id_can_be_reached_with_or_without_a_slash(api, id, slash):
    path = f"{ECHOES}/{quote(str(id))}"
    ok(api.post(ECHOES + slash, {"id": id}))
    ok(api.post(f"{path}/pause{slash}"))
    ok(api.post(f"{path}/signal/a/b.c{slash}"))

    assert ok(api.get(path + slash))["id"] == str(id)
    assert WorkflowEvent.objects.get().type == "a/b.c"


def test_a_batch_gives_only_new_instances_in_order(api):
    workflows.echo.start(id="old")
    entries = [{"id": "z", "params": 1}, {"id": "old"}, {"id": "a"}, {"id": "z", "params": 2}]

    assert ok(api.post(f"{ECHOES}/batch", {"instances": entries})) == {
        "instances": [{"id": "z", "details": ACTIVE}, {"id": "a", "details": ACTIVE}]
    }
    assert workflows.echo.get("z").params == 1
    assert ok(api.post(f"{ECHOES}/batch", {"instances": []})) == {"instances": []}


def test_detail_and_history_of_an_order(api, workflow_harness):
    workflows.order.start(PARAMS, id="o")
    assert "currentStep" not in ok(api.get(f"{ORDERS}/o"))["meta"]
    workflow_harness.run_until_idle()
    wait = {
        "stepKey": "waitForEvent:approval",
        "parentStepKey": None,
        "depth": 0,
        "name": "approval",
        "type": "waitForEvent",
        "status": "waiting",
        "attempts": 0,
        "maxAttempts": None,
        "timeoutMs": 172_800_000,
        "nextRetryAt": None,
        "wakeAt": ANY,
        "waitEventType": "approved",
    }
    assert ok(api.get(f"{ORDERS}/o")) == {
        "id": "o",
        "details": {"status": "waiting", "runGeneration": 1},
        "meta": {
            "workflowName": "api.order",
            "version": 1,
            "runGeneration": 1,
            "params": PARAMS,
            "state": {"phase": "charged"},
            "createdAt": ANY,
            "updatedAt": ANY,
            "startedAt": ANY,
            "completedAt": None,
            "currentStep": wait,
        },
    }

    ok(api.post(f"{ORDERS}/o/events", {"type": "approved", "payload": {"by": "ops"}}))
    workflow_harness.run_until_idle()
    history = ok(api.get(f"{ORDERS}/o/history"))

    assert ok(api.get(f"{ORDERS}/o"))["details"]["output"] == {"total": "19.90", "by": "ops"}
    assert history.keys() == {"steps", "events", "emissions"}
    charge, approval = history["steps"]
    assert charge["result"] == {"amount": "19.90", "receipt": "AP8="}
    assert approval.keys() == wait.keys() | {"id", "result", "createdAt", "updatedAt"}
    assert history["events"] == [
        {
            "id": str(WorkflowEvent.objects.get().pk),
            "type": "approved",
            "payload": {"by": "ops"},
            "createdAt": ANY,
            "deliveredAt": ANY,
            "consumedByStepKey": "waitForEvent:approval",
        }
    ]


def test_a_null_output_is_shown(api, workflow_harness):
    workflows.echo.start(id="e").result()
    assert ok(api.get(f"{ECHOES}/e"))["details"]["output"] is None


def test_a_retrying_step_shows_its_next_attempt_and_no_traceback(api, workflow_harness):
    workflows.fail.start("retry", id="f")
    workflow_harness.run_until_idle()
    step = ok(api.get("api.fail/instances/f"))["meta"]["currentStep"]

    assert (step["parentStepKey"], step["depth"], step["name"]) == ("do:outer", 1, "charge")
    assert (step["attempts"], step["maxAttempts"], step["wakeAt"]) == (1, 2, None)
    assert step["error"] == {"name": "RuntimeError", "message": "card declined"}
    due = datetime.fromisoformat(step["nextRetryAt"]).timestamp()
    assert due == pytest.approx(workflow_harness.now() + 3600, abs=1)

    workflow_harness.advance("1 hour")
    for path in ("", "/f", "/f/history"):
        text = api.get(f"api.fail/instances{path}").content.decode()
        assert "card declined" in text
        assert "Traceback" not in text


@pytest.mark.parametrize("use_tz", [True, False])
def test_times_are_utc_under_any_settings(api, settings, workflow_harness, use_tz):
    settings.USE_TZ, settings.TIME_ZONE = use_tz, "Asia/Tokyo"
    settings.REST_FRAMEWORK = {"DATETIME_FORMAT": "%d.%m.%Y"}
    workflows.echo.start(id="e")
    created = ok(api.get(f"{ECHOES}/e"))["meta"]["createdAt"]

    assert created.endswith("Z")
    assert datetime.fromisoformat(created).timestamp() == pytest.approx(
        workflow_harness.now(), abs=1
    )


def test_pages_render_with_a_moved_class_or_a_damaged_value(api):
    moved = workflows.order.start(PARAMS, id="moved")
    rows = WorkflowInstance.objects
    rows.filter(pk=moved.pk).update(params_json=moved.params_json.replace("OrderParams", "Gone"))
    rows.filter(pk=workflows.order.start(PARAMS).pk).update(params_json="{")

    damaged, listed = ok(api.get(ORDERS))["instances"]

    assert listed["params"] == PARAMS
    assert "damaged" in damaged["params"]["$unreadable"]


@pytest.mark.parametrize("payload", [{"a": [1]}, {}, [], "text", 0, False, None])
def test_a_signals_body_is_its_payload(api, workflow_harness, payload):
    instance = workflows.listen.start(id="l")
    ok(api.post_raw("api.listen/instances/l/signal/note", json.dumps(payload)))
    assert repr(instance.result()) == repr(payload)


def test_keys_and_event_ids_reach_the_event(api, workflow_harness):
    instance = workflows.listen.start("k", id="l")
    signal, headers = "api.listen/instances/l/signal/note", {"Idempotency-Key": "once"}
    ok(api.post(signal))
    assert ok(api.post(f"{signal}?key=k", "first", headers=headers)) == {"accepted": True}
    assert instance.result() == "first"

    ok(api.post(f"{signal}?key=k", "second", headers=headers))
    ok(api.post("api.listen/instances/l/events", {"type": "note", "id": "once", "key": 5}))
    assert [(event.key, event.payload) for event in instance.events.all()] == [
        (None, None),
        ("k", "first"),
    ]
    assert refusal(api.post(signal)) == (409, "INSTANCE_TERMINAL")


def test_steering(api, workflow_harness):
    workflows.listen.start(id="l")

    def after(command):
        assert ok(api.post(f"api.listen/instances/l/{command}")) == {"ok": True}
        workflow_harness.run_until_idle()
        return ok(api.get("api.listen/instances/l"))["details"]

    assert after("pause")["status"] == "paused"
    assert after("resume")["status"] == "waiting"
    assert after("terminate") == {"status": "terminated", "runGeneration": 1}
    for command in ("pause", "resume", "terminate", "cancel"):
        assert refusal(api.post(f"api.listen/instances/l/{command}")) == (409, "INSTANCE_TERMINAL")
    assert after("restart") == {"status": "waiting", "runGeneration": 2}
    cancelled = after("cancel")
    assert (cancelled["status"], cancelled["error"]["name"]) == ("terminated", "Cancelled")


def test_retry_failed_step(api, workflow_harness):
    path = "api.fail/instances/f/retry-failed-step"
    workflows.fail.start(id="f")
    assert refusal(api.post(path)) == (409, "INSTANCE_NOT_ERRORED")
    workflow_harness.run_until_idle()

    answer = ok(api.post(path, {"delayMs": 60_000}))

    scheduled = datetime.fromisoformat(answer["retry"].pop("scheduledAt"))
    assert scheduled - workflows.fail.get("f").updated_at == timedelta(minutes=1)
    assert answer == {
        "accepted": True,
        "instance": {"id": "f", "details": {"status": "waiting", "runGeneration": 1}},
        "retry": {"stepKey": "do:outer>do:charge", "attempts": 1, "maxAttempts": 2},
    }


def test_retry_without_a_step_to_retry(api, workflow_harness):
    workflows.fail.start("in the body", id="f")
    workflows.undo.start(id="u")
    workflow_harness.run_until_idle()

    assert ok(api.post("api.fail/instances/f/retry-failed-step")) == {
        "accepted": True,
        "instance": {"id": "f", "details": ACTIVE},
    }
    undone = api.post("api.undo/instances/u/retry-failed-step")
    assert refusal(undone) == (409, "FAILED_STEP_NOT_RETRYABLE")


def test_restart_or_create(api, workflow_harness):
    def call(statuses, **condition):
        precondition = {"status": {"in": statuses}, **condition}
        body = {"create": {"params": 5}, "restart": {"precondition": precondition}}
        return ok(api.post(f"{ECHOES}/e/restart-or-create", body))

    assert call(["active"]) == {"action": "created", "id": "e", "details": ACTIVE}
    workflow_harness.run_until_idle()
    unchanged = {
        "action": "unchanged",
        "id": "e",
        "details": {"status": "complete", "runGeneration": 1, "output": 5},
        "observedStatus": "complete",
    }
    assert call(["errored"]) == unchanged
    assert call(["complete"], runGeneration={"equals": 2}) == unchanged
    assert call(["errored", "Complete"], runGeneration={"equals": 1}) == {
        "action": "restarted",
        "id": "e",
        "details": {"status": "active", "runGeneration": 2},
        "previousStatus": "complete",
    }


@pytest.mark.parametrize("accept", ["text/html", "application/x-ndjson", "application/json"])
def test_answers_are_json_whatever_is_accepted(api, accept):
    assert "workflows" in ok(api.get("?format=api", headers={"Accept": accept}))
    missing = api.get(f"{ECHOES}/none/current-step/emissions", headers={"Accept": accept})
    assert refusal(missing) == (404, "INSTANCE_NOT_FOUND")
