from decimal import Decimal

import pytest

from django_workflows.definitions.hooks import on_terminal
from django_workflows.models import WorkflowInstance
from django_workflows.registry import registry

from . import workflows
from .pages import LIST, action_of, admin_log, page_of

START = f"{LIST}add/"


def test_an_instance_is_started_from_the_form(staff):
    params = '\ufeff{"number": 7,\r\n "total": "9.50"}\r\n'
    data = {"workflow": "admin-typed", "id": " inv-7 ", "params": params, "delay": "2 Hours"}

    response = staff("view", "add").post(START, data)

    instance = workflows.typed.get("inv-7")
    assert response.url == page_of(instance)
    assert (instance.params, instance.status) == (workflows.Invoice(7, Decimal("9.50")), "waiting")
    assert admin_log() == [("admin-typed/inv-7", "Started.")]


@pytest.mark.parametrize(("text", "params"), [("", None), ("[]", []), ("{}", {}), ('""', "")])
def test_empty_params_stay_what_they_are(operator, text, params):
    operator.post(START, {"workflow": "admin-quick", "params": text})
    assert WorkflowInstance.objects.get().params == params


@pytest.mark.parametrize(
    ("field", "value", "cause"),
    [
        ("params", "{'number': 1}", "line 1 column 2"),
        ("params", '{"number": "x"}', "total: Field required"),
        ("params", "[" * 100_000, "recursion limit"),
        ("params", '{"total": 1, "total": 2}', "appears twice"),
        ("id", "a/b", "contains '/'"),
        ("id", "taken", "is taken"),
        ("delay", "5", "Add a unit"),
        ("workflow", "gone", "valid choice"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_start_names_its_cause(operator, field, value, cause):
    workflows.typed.start({"number": 1, "total": 1}, id="taken")
    data = {"workflow": "admin-typed", "params": '{"number": 1, "total": 1}', field: value}

    form = operator.post(START, data).context["form"]

    assert cause in form.errors[field][0]
    assert form[field].value() == value
    assert WorkflowInstance.objects.count() == 1


def test_the_form_shows_the_declared_types_that_have_a_schema(operator):
    shapes = dict(operator.get(START).context["form"].shapes())
    assert "total" in shapes["admin-typed"]
    assert not shapes.keys() & {"admin-quick", "admin-opaque"}


def test_starting_needs_its_permission(staff):
    client = staff("view", "change", "signal", "delete")
    assert client.post(START, {"workflow": "admin-quick"}).status_code == 403


def test_hooks_cannot_be_started(operator, monkeypatch):
    monkeypatch.setattr(registry, "versions", dict(registry.versions))
    monkeypatch.setattr(registry, "hooks", {"terminal": {}, "restarted": {}})
    on_terminal(workflows.decline)
    (name,) = registry.hooks["terminal"]
    assert "workflow" in operator.post(START, {"workflow": name}).context["form"].errors


@pytest.mark.parametrize("key", ["round-2", " spaced "])
def test_the_awaited_event_is_filled_in_and_a_double_click_sends_one(operator, run, key):
    instance = run(workflows.approval, key)
    address = action_of(instance, "send_event")
    form = operator.post(address).context["form"]
    data = {name: form[name].value() for name in ("type", "key", "token")} | {"payload": "[1]"}

    operator.post(address, data)
    operator.post(address, data)

    assert instance.events.count() == 1
    assert instance.result() == [1]
    assert admin_log()[0] == (str(instance), "Sent the event “order.approved”.")


def test_spaces_around_a_typed_event_are_dropped(operator, run):
    instance = run(workflows.approval)
    operator.post(action_of(instance, "send_event"), {"type": " order.approved ", "payload": "1"})
    assert instance.result() == 1


@pytest.mark.parametrize(
    ("workflow", "data", "cause"),
    [
        (workflows.approval, {"type": "rated", "payload": '"high"'}, "valid integer"),
        (workflows.approval, {"type": "any", "payload": "NaN"}, "payload"),
        (workflows.approval, {"type": "  "}, "required"),
        (workflows.approval, {"type": "a\tb"}, "unprintable"),
        (workflows.quick, {"type": "late"}, "takes no more events"),
    ],
)
def test_a_refused_event_names_its_cause(operator, run, workflow, data, cause):
    instance = run(workflow)
    form = operator.post(action_of(instance, "send_event"), data).context["form"]
    assert cause in form.errors.as_text()
    assert (instance.events.count(), admin_log()) == (0, [])
