"""Context providers reach an isolated step's process."""

from contextlib import contextmanager
from contextvars import ContextVar

import pytest
from django_tenants.utils import schema_context

from django_workflows import workflow
from tests.context.test_tenants import schema

shop = ContextVar("shop", default=None)


class Shop:
    def capture(self):
        return shop.get()

    @contextmanager
    def enter(self, value):
        token = shop.set(value)
        try:
            yield
        finally:
            shop.reset(token)


def current_shop():
    return shop.get()


@workflow("isolated-shop")
def shops(event, step):
    with Shop().enter("north"):
        inside = step.do("inside", current_shop, isolate=True)
    return [inside, step.do("outside", current_shop, isolate=True)]


@workflow("isolated-schema")
def schemas(event, step):
    with schema_context("tenant_1"):
        inside = step.do("inside", schema, isolate=True)
    return [inside, step.do("outside", schema, isolate=True)]


WORKFLOWS = {"CONTEXT": [f"{__name__}.Shop"]}


def test_a_provider_on_a_runner(start_runner):
    start_runner(modules=[__name__], workflows_settings=WORKFLOWS)
    assert shops.start().result(60) == ["north", None]


def test_in_the_harness_only_a_provider_carries_a_variable(workflow_harness, settings):
    assert shops.start().result() == [None, None]
    settings.WORKFLOWS = WORKFLOWS
    assert shops.start().result() == ["north", None]


@pytest.mark.postgres
def test_the_schema_of_django_tenants(start_runner):
    start_runner(
        modules=[__name__], env={"DJANGO_SETTINGS_MODULE": "tests.context.tenant_settings"}
    )
    assert schemas.start().result(60) == ["tenant_1", "public"]
