"""The OpenAPI schema, and the API fuzzed against it."""

import json

import jsonschema
import pytest
import schemathesis
from django.core import signals
from django.core.wsgi import get_wsgi_application
from django.db import close_old_connections
from drf_spectacular.drainage import GENERATOR_STATS
from drf_spectacular.generators import SchemaGenerator
from drf_spectacular.settings import patched_settings
from drf_spectacular.validation import validate_schema
from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st
from pydantic import InstanceOf
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    response_schema_conformance,
    status_code_conformance,
)

from django_workflows import Trigger, workflow

from . import workflows
from .conftest import ok
from .routes import ROUTES

CHECKS = [
    not_a_server_error,
    status_code_conformance,
    content_type_conformance,
    response_schema_conformance,
]
ROUTE = {"start": [1, 2.5], "weight": 1, "vehicle": {"kind": "van"}, "note": None}


def generate(version="3.1.0", urlconf="tests.urls"):
    GENERATOR_STATS.reset()
    with patched_settings({"OAS_VERSION": version}):
        schema = SchemaGenerator(urlconf=urlconf).get_schema(public=True)
    return json.loads(json.dumps(schema))


@pytest.mark.parametrize("version", ["3.0.3", "3.1.0"])
@pytest.mark.parametrize(("urlconf", "mounts"), [("tests.urls", 1), ("tests.api.urls", 3)])
def test_the_schema_is_valid_and_has_each_route_once(version, urlconf, mounts):
    schema = generate(version, urlconf)

    validate_schema(schema)
    assert not GENERATOR_STATS, "drf-spectacular has warned"
    assert sum(map(len, schema["paths"].values())) == mounts * len(ROUTES)


@pytest.mark.parametrize(
    ("version", "validator"),
    [("3.0.3", jsonschema.Draft4Validator), ("3.1.0", jsonschema.Draft202012Validator)],
)
def test_a_typed_workflows_params_are_a_component(version, validator):
    schema = generate(version)
    reference = {"$ref": "#/components/schemas/api.deliver.params"}
    is_valid = validator(schema | reference).is_valid
    route = ROUTE | {"note": "ring twice"}

    assert reference in schema["components"]["schemas"]["WorkflowParams"]["anyOf"]
    assert is_valid(route | {"legs": [route], "speed": "fast"})
    for wrong in ({"weight": 0}, {"start": [1]}, {"vehicle": {"kind": "ship"}}, {"legs": [{}]}):
        assert not is_valid(route | wrong), wrong


def test_a_type_without_a_json_schema_is_left_undescribed(api):
    @workflow("api.opaque")
    def opaque(event: Trigger[InstanceOf[range]], step):
        pass

    assert {"name": "api.opaque", "versions": [1]} in ok(api.get(""))["workflows"]
    assert "api.opaque.params" not in generate()["components"]["schemas"]


def test_the_example_has_a_valid_schema(start_python):
    arguments = ["example_project/manage.py", "spectacular", "--validate", "--fail-on-warn"]
    command = start_python(*arguments, env={"PYTHONPATH": "."})
    assert command.wait() == 0
    assert "process-order.params" in command.log


def test_the_api_works_without_drf_spectacular(start_python):
    script = (
        "import sys, django; sys.modules['drf_spectacular'] = None; django.setup();"
        "from django.urls import reverse; print(reverse('workflow-instance', args=['a', 'b']))"
    )
    process = start_python("-c", script)
    assert (process.wait(), process.log) == (0, "/api/workflows/a/instances/b\n")


@pytest.fixture
def application(api, settings, workflow_harness, monkeypatch):
    """The site, on the test's transaction, with instances in several states."""
    settings.ALLOWED_HOSTS = ["localhost"]
    monkeypatch.setattr("django_workflows.api.streaming.STREAM_SECONDS", 0)
    for id in "abc":
        workflows.order.start({"order_id": 1, "total": 2}, id=id)
        workflows.echo.start({"text": "\0"}, id=id)
        workflows.count.start(1, id=id)
        workflows.fail.start("retry" if id == "a" else None, id=id)
    workflow_harness.run_until_idle()
    for signal in (signals.request_started, signals.request_finished):
        signal.disconnect(close_old_connections)
    yield get_wsgi_application()
    for signal in (signals.request_started, signals.request_finished):
        signal.connect(close_old_connections)


@pytest.mark.parametrize("name", ROUTES)
def test_generated_requests_get_only_answers_that_the_schema_describes(application, name):
    schema = schemathesis.openapi.from_dict(generate())
    operation = schema.find_operation_by_id(f"api_workflows_{name}")
    cases = operation.as_strategy()
    if name != "workflows":
        cases |= operation.as_strategy(generation_mode=schemathesis.GenerationMode.NEGATIVE)
    known = st.tuples(
        st.sampled_from(["api.fail", "api.order", "api:echo", "api.count"]), st.sampled_from("bac")
    )
    statuses = set()

    @seed(1)
    @settings(max_examples=30, suppress_health_check=list(HealthCheck))
    @given(cases, known | st.none())
    def fuzz(case, instance):
        # A made-up path seldom gets past the 404.
        for key, value in zip(("workflow_name", "instance_id"), instance or (), strict=False):
            if key in case.path_parameters:
                case.path_parameters[key] = value
        response = case.call(app=application, headers={"Authorization": "Basic cm9vdDpzZWNyZXQ="})
        case.validate_response(response, checks=CHECKS)
        statuses.add(response.status_code)

    fuzz()

    assert 200 in statuses
