from decimal import Decimal

import pytest
from django.db import connection, transaction
from django.test.utils import CaptureQueriesContext

from django_workflows import Transition, on_restarted, on_terminal
from django_workflows.models import WorkflowInstance
from tests.support.probes import Calls

pytestmark = pytest.mark.usefixtures("empty_registry", "harness")


@pytest.fixture
def order(define):
    @define
    async def order(event, step):
        return Decimal(6) / (await step.wait_for_event("wait", type="go")).payload

    return order


@pytest.fixture
def heard(empty_registry):
    heard = []

    @on_terminal
    def ended(transition):
        heard.append(transition)

    return heard


def test_every_ending_is_heard_once(order, heard, harness):
    order.start(id="complete").send_event("go", 3)
    order.start(id="errored").send_event("go", "text")
    order.start(id="terminated").terminate()
    order.start(id="cancelled").cancel()
    order.start(id="waiting")
    harness.advance("1 day")

    assert Transition(order.name, "complete", 1, "complete", Decimal(2), None) in heard
    assert sorted(
        (each.instance_id, each.status, each.error and each.error["name"]) for each in heard
    ) == [
        ("cancelled", "terminated", "Cancelled"),
        ("complete", "complete", None),
        ("errored", "errored", "TypeError"),
        ("terminated", "terminated", None),
    ]
    assert WorkflowInstance.objects.count() == 5


def test_each_ending_of_one_instance_is_heard_and_so_is_its_restart(order, heard, harness):
    @on_restarted
    async def restarted(transition):
        heard.append(transition)

    instance = order.start()
    instance.send_event("go", "text")
    for revive in (instance.retry_failed_step, instance.restart, instance.terminate):
        harness.run_until_idle()
        revive()
    instance.delete()
    harness.run_until_idle()
    endings = [(each.run_generation, each.status) for each in heard]
    assert endings == [(1, "errored"), (1, "errored"), (2, "active"), (2, "terminated")]


def test_a_failing_hook_is_retried_and_holds_up_no_other(order, heard, harness):
    calls = Calls("id")

    @on_terminal
    def flaky(transition):
        calls.note(transition.instance_id)

    order.start(id="id").terminate()
    harness.advance("2 s")
    assert (len(calls), len(heard)) == (2, 1)
    calls.broken.clear()
    harness.advance("1 day")
    assert (len(calls), len(heard)) == (3, 1)


def test_hooks_made_by_one_factory_are_all_called(order, harness):
    calls = Calls()
    for label in "ab":
        on_terminal(lambda transition, label=label: calls.note(label))
    order.start().terminate()
    harness.run_until_idle()
    assert sorted(calls) == ["a", "b"]


def test_an_ending_that_rolls_back_is_not_heard(order, heard, harness):
    instance = order.start()
    with transaction.atomic():
        instance.terminate()
        transaction.set_rollback(True)
    harness.run_until_idle()
    assert heard == []


def test_only_a_registered_hook_costs_queries(order, workflow_harness):
    def inserts():
        instance = order.start()
        instance.send_event("go", 1)
        with CaptureQueriesContext(connection) as queries:
            instance.result()
            instance.restart()
            instance.terminate()
        table = WorkflowInstance._meta.db_table
        return sum(f"INSERT INTO {table} " in query["sql"] for query in queries)

    assert inserts() == 0
    on_terminal(print)
    assert inserts() == 2
