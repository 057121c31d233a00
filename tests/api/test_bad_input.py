"""Bad input gets a 4xx that names its cause, and stores nothing."""

import json
from io import BytesIO

import pytest
from django.contrib.auth.models import User
from django.core.handlers.asgi import ASGIRequest
from django.urls import resolve
from rest_framework.test import force_authenticate

from django_workflows.models import WorkflowEvent

from . import workflows
from .conftest import ok, refusal
from .routes import ONE, RESTART, ROUTES, W, stored

pytestmark = pytest.mark.usefixtures("errored")

INVALID, TOO_LARGE = (400, "VALIDATION_ERROR"), (413, "PAYLOAD_TOO_LARGE")
BAD_ID = (400, "INVALID_INSTANCE_ID")
CARRIERS = {
    W: b'{"params": %s}',
    f"{W}/batch": b'{"instances": [{"id": "good"}, {"id": "bad", "params": %s}]}',
    f"{ONE}/events": b'{"type": "note", "payload": %s}',
    f"{ONE}/signal/note": b"%s",
    f"{W}/new/restart-or-create": b'{"create": {"params": %%s}, "restart": %s}'
    % json.dumps(RESTART["restart"]).encode(),
}
BAD_VALUES = {
    "NaN": (b"NaN", INVALID, "JSON"),
    "-Infinity": (b"[-Infinity]", INVALID, "JSON"),
    "1e999": (b'{"a": 1e999}', INVALID, "finite"),
    "NUL": (rb'["a\u0000"]', INVALID, "NUL"),
    "NUL in a key": (rb'{"\\\u0000": 1}', INVALID, "NUL"),
    "raw NUL": (b'"\0"', INVALID, "control character"),
    "lone surrogate": (rb'"\ud800"', INVALID, "hex escape"),
    "lone low surrogate": (rb'{"\udc00": 1}', INVALID, "surrogate"),
    "Latin-1": (b'"\xe9"', INVALID, "UTF-8"),
    "50,000 arrays": (b"[" * 50_000 + b"]" * 50_000, INVALID, "recursion limit"),
    "50,000 objects": (b'{"a":' * 50_000 + b"1" + b"}" * 50_000, INVALID, "recursion limit"),
    "150 arrays": (b"[" * 150 + b"]" * 150, TOO_LARGE, "MAX_VALUE_DEPTH"),
    "a million digits": (b"9" * 1_000_000, INVALID, "out of range"),
    "a large value": (b'"%s"' % (b"a" * 2000), TOO_LARGE, "MAX_VALUE_SIZE"),
    "a large body": (b'"%s"' % (b"a" * 3_000_000), TOO_LARGE, "DATA_UPLOAD_MAX_MEMORY_SIZE"),
    "a key twice": (b'{"a": 1, "a": 2}', INVALID, "'a' appears twice"),
    "cut short": (b'{"a": ', INVALID, "line 1"),
}


@pytest.fixture
def nothing_stored(errored):
    before = stored()
    yield
    assert stored() == before


@pytest.mark.parametrize("name", BAD_VALUES)
def test_a_bad_value_is_refused_on_every_route(api, settings, nothing_stored, name):
    settings.WORKFLOWS = {"MAX_VALUE_SIZE": 1000}
    value, expected, cause = BAD_VALUES[name]
    for path, template in CARRIERS.items():
        response = api.post_raw(path, template % value)
        assert refusal(response) == expected, path
        assert cause in response.json()["message"]
        assert len(response.content) < 1000


@pytest.mark.parametrize(
    "value",
    [2**63, -(2**64) - 1, 10**400 + 1, 0.1, "\\u0000", "😀", {"$type": "decimal", "value": "1"}],
)
def test_awkward_values_come_back_whole(api, value):
    ok(api.post(W, {"id": "new", "params": value}))
    ok(api.post(f"{W}/new/signal/note", [value]))

    assert workflows.fail.get("new").params == value
    assert ok(api.get(f"{W}/new"))["meta"]["params"] == value
    assert ok(api.get(f"{W}/new/history"))["events"][0]["payload"] == [value]


def test_a_byte_order_mark_and_a_charset_are_fine(api):
    body = '\ufeff{\r\n"type": "grüß"\r\n}'.encode()
    ok(api.post_raw(f"{ONE}/events", body, "application/json; charset=utf-8"))
    assert WorkflowEvent.objects.get().type == "grüß"


@pytest.mark.parametrize("id", ["", "a/b", "..", "a\0", "a\n", "x" * 256, True, 1.5, [], {}])
def test_a_bad_id(api, nothing_stored, id):
    assert refusal(api.post(W, {"id": id})) == BAD_ID
    assert refusal(api.post(f"{W}/batch", {"instances": [{"id": "a"}, {"id": id}]})) == BAD_ID


@pytest.mark.parametrize("name", [name for name in ROUTES if ROUTES[name].path.startswith(ONE)])
def test_a_bad_path(api, nothing_stored, name):
    def call(start):
        route = ROUTES[name]
        return refusal(route._replace(path=route.path.replace(ONE, start)).call(api))

    assert call(f"{W}/a%00b") == call(f"{W}/a%0A") == call(f"{W}/{'x' * 256}") == BAD_ID
    assert call("none/instances/a") == call("%00/instances/a") == (404, "WORKFLOW_NOT_FOUND")
    if name != "restart_or_create":
        assert call(f"{W}/none") == (404, "INSTANCE_NOT_FOUND")


@pytest.mark.parametrize(
    ("path", "body", "bad_fields"),
    [
        (W, [], [""]),
        (W, {"param": 1}, ["param"]),
        (f"{W}/batch", {}, ["instances"]),
        (f"{W}/batch", {"instances": [{"id": n} for n in range(101)]}, ["instances"]),
        (f"{W}/batch", {"instances": [{}, {"id": 1}, 5]}, ["instances.0.id", "instances.2"]),
        (f"{W}/batch", {"instances": [{"id": None}]}, ["instances.0.id"]),
        (f"{ONE}/events", {"id": "\0", "key": []}, ["type", "id", "key"]),
        (f"{ONE}/signal/a%00?key=%0A", None, ["type", "key"]),
        (f"{ONE}/retry-failed-step", {"delayMs": -1}, ["delayMs"]),
        (f"{ONE}/retry-failed-step", {"delayMs": 2_592_000_001}, ["delayMs"]),
        (f"{ONE}/restart-or-create", {}, ["create", "restart"]),
        (
            f"{ONE}/restart-or-create",
            {"create": {}, "restart": {"precondition": {"status": {"in": ["errored", "done"]}}}},
            ["restart.precondition.status.in.1"],
        ),
    ],
)
def test_a_bad_body_names_its_fields(api, nothing_stored, path, body, bad_fields):
    response = api.post(path, body)
    assert refusal(response) == INVALID
    assert [issue["path"] for issue in response.json()["issues"]] == bad_fields


def test_values_of_the_wrong_type_name_their_fields(api):
    def bad_fields(path, body, code):
        response = api.post(f"api.order/instances{path}", body)
        assert refusal(response) == (400, code)
        return [issue["path"] for issue in response.json()["issues"]]

    good, bad = {"order_id": 1, "total": 2}, {"total": "NaN"}
    workflows.order.start(good, id="o")
    before = stored()
    batch = {"instances": [{"id": "a", "params": good}, {"id": "b", "params": bad}]}

    assert bad_fields("", {"params": bad}, "WORKFLOW_PARAMS_INVALID") == ["order_id", "total"]
    assert bad_fields("/batch", batch, "WORKFLOW_PARAMS_INVALID") == [
        "instances.1.params.order_id",
        "instances.1.params.total",
    ]
    assert bad_fields("/o/signal/approved", {"by": 1}, "EVENT_PAYLOAD_INVALID") == ["by"]
    assert stored() == before


@pytest.mark.parametrize(
    "path",
    [
        *[f"{W}?status={value}" for value in ("done", "%00", "%ED%A0%80")],
        *[f"{W}?pageSize={value}" for value in ("0", "101", "x", "1e999", "9" * 5000)],
        f"{W}?{'a=1&' * 2000}",
        *[f"{ONE}/current-step/emissions?{each}" for each in ("once=2", f"after={2**63}")],
    ],
    ids=lambda path: path[-30:],
)
def test_a_bad_filter(api, path):
    assert refusal(api.get(path)) == INVALID


@pytest.mark.parametrize("query", ["status=%20Errored%20", "status=&cursor=&pageSize=&other=1"])
def test_a_loosely_typed_filter(api, query):
    assert len(ok(api.get(f"{W}?{query}"))["instances"]) == 1


def test_a_form_without_fields_is_no_body(admin_client):
    instance = ok(admin_client.post(f"/api/workflows/{W}"))["id"]
    assert ok(admin_client.post(f"/api/workflows/{W}/{instance}/signal/go")) == {"accepted": True}
    assert admin_client.post(f"/api/workflows/{W}", {"id": "a"}).status_code == 415


def test_a_form_is_refused_with_the_remedy(api, nothing_stored):
    response = api.post_raw(W, "id=a", "application/x-www-form-urlencoded")
    assert refusal(response) == (415, "UNSUPPORTED_MEDIA_TYPE")
    assert "application/json" in response.json()["message"]


@pytest.mark.parametrize("method", ["get", "put", "delete", "options"])
def test_another_method_changes_nothing(api, nothing_stored, method):
    assert refusal(getattr(api, method)(f"{ONE}/restart")) == (405, "METHOD_NOT_ALLOWED")


@pytest.mark.parametrize(("padding", "status"), [(0, 200), (3_000_000, 413)])
def test_under_asgi_a_body_needs_no_length_but_is_still_limited(api, padding, status):
    scope = {"method": "POST", "path": "/", "headers": [(b"content-type", b"application/json")]}
    request = ASGIRequest(scope, BytesIO(b"[1]" + b" " * padding))
    force_authenticate(request, User.objects.get())
    view, _, kwargs = resolve(f"/api/workflows/{ONE}/signal/note")

    assert view(request, **kwargs).status_code == status
    assert [event.payload for event in WorkflowEvent.objects.all()] == [[1]] * (status == 200)
