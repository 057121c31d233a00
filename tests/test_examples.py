"""The manual's short examples, which lean on names that the reader would supply."""

import sys
import unittest
from dataclasses import dataclass
from decimal import Decimal
from logging.config import DictConfigurator
from types import ModuleType, SimpleNamespace

import pytest

import django_workflows
from django_workflows import WorkflowFailed, workflow
from django_workflows.conf import Settings
from django_workflows.models import WorkflowInstance
from django_workflows.testing import Harness
from tests.support.docs import blocks

pytestmark = pytest.mark.usefixtures("empty_registry")


@pytest.fixture
def run(monkeypatch):
    def run(page, number=0, **names):
        module = ModuleType("example")
        monkeypatch.setitem(sys.modules, "example", module)
        public = {name: getattr(django_workflows, name) for name in django_workflows.__all__}
        vars(module).update(public, **names)
        exec(blocks(page, "python")[number], vars(module))
        return module

    return run


@pytest.fixture
def calls():
    return []


@pytest.fixture
def readme(run, harness, calls):
    def noting(name):
        return lambda value: calls.append(name) or name

    names = ["reserve", "release", "charge", "refund", "ship"]
    return run("../README.md", **{name: noting(name) for name in names}).process_order


def test_the_readmes_order_ships(readme, calls):
    assert readme.get("order-7").result() == "ship"
    assert calls == ["reserve", "charge", "ship"]


def test_the_readmes_order_is_undone_without_its_approval(readme, calls):
    readme.get("order-7").terminate()
    with pytest.raises(WorkflowFailed, match="WaitForEventTimeoutError"):
        readme.start({"order_id": 8}).result()
    assert calls == ["reserve", "charge", "refund", "release"]


def test_defining_workflows(run, harness):
    page = "reference/workflows.md"
    plain = run(page, dataclass=dataclass, Decimal=Decimal, charge=str).process_order
    assert plain.start({"order_id": 1, "total": "9.90"}).result() == "9.90"
    report = run(page, 1, download=str.upper, save_report=len).fetch_report
    assert report.start("text").result() == 4


def test_a_callback_and_a_finally_block(run, harness, calls):
    provider = SimpleNamespace(charge=lambda total, idempotency_key: f"paid {total}")
    payment = SimpleNamespace(objects=SimpleNamespace(create=lambda **row: calls.append(row)))
    charge = run("reference/steps.md", 1, provider=provider, Payment=payment).charge
    hold = blocks("reference/steps.md", "python")[2]

    @workflow("examples.steps")
    def flow(event, step):
        step.do("charge", charge, 1, 5)
        exec(hold, {"step": step, "release": lambda: calls.append("released")})

    flow.start().result()
    assert calls == [{"order_id": 1, "reference": "paid 5"}, "released"]


def test_a_test_with_a_mocked_step(run, db):
    @workflow("examples.order")
    def order(event, step):
        assert step.do("charge", pytest.fail) == "receipt-1"
        step.sleep("patience", "2 days")
        return "refunded"

    names = {"TestCase": unittest.TestCase, "Harness": Harness, "process_order": order}
    case = run("reference/testing.md", **names).OrderTests
    result = unittest.defaultTestLoader.loadTestsFromTestCase(case).run(unittest.TestResult())
    assert (result.testsRun, result.errors, result.failures) == (1, [], [])


def test_retrying_in_bulk(run, harness):
    down = [type("ProviderDown", (Exception,), {})()]

    def call():
        if down:
            raise down.pop()

    instance = workflow("examples.flaky")(lambda event, step: step.do("call", call)).start()
    harness.run_until_idle()
    run("reference/instances.md", 1, WorkflowInstance=WorkflowInstance)
    assert instance.result() is None


def test_flow_control_and_retention(run, harness):
    assert run("how-to/flow-control.md").sync_account.start({"tenant": "a"}).result() is None
    assert run("how-to/retention.md").send_receipt.start().result() is None


@pytest.mark.parametrize("page", ["how-to/retention", "reference/settings", "reference/values"])
def test_settings(run, page):
    example = run(f"{page}.md").WORKFLOWS
    assert Settings.model_validate(example).model_fields_set == set(example)


def test_the_log_filter(run):
    configuration = DictConfigurator(run("how-to/observability.md").LOGGING)
    made = configuration.configure_filter(configuration.config["filters"]["workflow"])
    assert isinstance(made, django_workflows.WorkflowLogFilter)


def test_a_django_task(run, harness, settings):
    pytest.importorskip("django.tasks", reason="needs Django 6.0")
    settings.TASKS = run("how-to/django-tasks.md").TASKS
    result = run("how-to/django-tasks.md", 1, order=SimpleNamespace(pk=1)).result
    harness.run_until_idle()
    result.refresh()
    assert result.status == "SUCCESSFUL"
