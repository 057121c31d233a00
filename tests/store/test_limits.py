"""Limits, rates and priorities, on the harness's clock."""

from dataclasses import dataclass, replace
from operator import itemgetter
from uuid import UUID

import pytest

from django_workflows import InvalidInput, InvalidParams, Limit, Rate, Trigger, workflow
from django_workflows.models import RateMark, WorkflowInstance
from django_workflows.models.tables import caller_session
from django_workflows.registry import registry
from django_workflows.store.limits.backfill import PartitionBackfill

pytestmark = pytest.mark.django_db

tenant = itemgetter("tenant")
begun = []


@pytest.fixture(autouse=True)
def _forget():
    begun.clear()


def serve(event, step):
    step.do("begin", begun.append, event.instance_id)
    command = step.wait_for_event("command", type="go").payload
    if command == "fail":
        step.do("fail", divmod, 1, 0 if begun.count(event.instance_id) == 1 else 1)
        step.wait_for_event("again", type="go")
    elif command:
        step.continue_as_new({"tenant": command})


async def aserve(event, step):
    await step.do("begin", begun.append, event.instance_id)
    await step.wait_for_event("command", type="go")


executing = workflow("limits-executing", concurrency=Limit(1, tenant))(serve)
holding = workflow("limits-holding", concurrency=Limit(1, tenant, while_waiting=True))(serve)
aholding = workflow("limits-aholding", concurrency=Limit(1, tenant, while_waiting=True))(aserve)
rated = workflow("limits-rated", rate=Rate(2, "1 min", tenant))(serve)
both = workflow(
    "limits-both", concurrency=Limit(1, tenant, while_waiting=True), rate=Rate(3, "1 min")
)(serve)
free = workflow("limits-free")(serve)
urgent = workflow("limits-urgent", priority=5)(serve)


@dataclass
class Job:
    tenant: UUID | int | str


@workflow("limits-typed", concurrency=Limit(1, lambda job: job.tenant, while_waiting=True))
def typed(event: Trigger[Job], step):
    serve(event, step)


@workflow("limits-parent")
def parent(event, step):
    step.invoke_many("children", holding, [{"tenant": "a"}] * 2)


def start(wf, *ids, **options):
    """The first letter of each id is its tenant."""
    return [wf.start({"tenant": id[0]}, id=id, **options) for id in ids]


def test_a_waiting_instance_gives_up_its_slot(workflow_harness):
    start(executing, "a1", "a2")
    workflow_harness.run_until_idle()
    assert begun == ["a1", "a2"]


@pytest.mark.parametrize("wf", [holding, aholding], ids=["plain", "async"])
def test_while_waiting_keeps_the_slot_to_the_end(workflow_harness, wf):
    first, *_ = start(wf, "a1", "a2", "a3", "b1")
    workflow_harness.advance("1 day")
    assert begun == ["a1", "b1"]
    first.send_event("go")
    workflow_harness.run_until_idle()
    assert begun == ["a1", "b1", "a2"]


@pytest.mark.parametrize("ending", ["terminate", "cancel", "delete", "restart"])
def test_any_ending_frees_the_slot(workflow_harness, ending):
    first, _ = start(holding, "a1", "a2")
    workflow_harness.advance("1 s")
    getattr(first, ending)()
    workflow_harness.run_until_idle()
    assert begun == ["a1", "a2"]


def test_a_paused_instance_keeps_its_slot(workflow_harness):
    first, _ = start(holding, "a1", "a2")
    workflow_harness.run_until_idle()
    first.pause()
    workflow_harness.run_until_idle()
    assert begun == ["a1"]


def test_a_retried_instance_waits_for_the_slot_that_it_lost(workflow_harness):
    first, second = start(holding, "a1", "a2")
    first.send_event("go", "fail")
    workflow_harness.run_until_idle()
    begun.append("a1")
    first.retry_failed_step()
    workflow_harness.run_until_idle()
    assert first.steps.get(key="do:fail").attempts == 1
    second.terminate()
    workflow_harness.run_until_idle()
    assert first.steps.get(key="do:fail").status == "completed"


def test_a_queued_instance_is_cancelled_without_a_slot(workflow_harness):
    _, second = start(holding, "a1", "a2")
    workflow_harness.run_until_idle()
    second.cancel()
    assert (second.status, second.error["name"]) == ("terminated", "Cancelled")


def test_the_next_generation_keeps_its_slot_or_queues_under_its_new_key(workflow_harness):
    first, _, other = start(holding, "a1", "a2", "b1")
    first.send_event("go", "a")
    workflow_harness.run_until_idle()
    assert sorted(begun) == ["a1", "a1", "b1"]
    first.send_event("go", "b")
    workflow_harness.run_until_idle()
    assert begun[3:] == ["a2"]
    other.send_event("go")
    workflow_harness.run_until_idle()
    assert begun[3:] == ["a2", "a1"]


def test_children_keep_to_their_limit(workflow_harness):
    parent.start()
    workflow_harness.run_until_idle()
    assert len(begun) == 1


def test_a_rate_holds_over_a_sliding_window(workflow_harness):
    start(rated, "a1")
    workflow_harness.advance("40 s")
    start(rated, "a2", "a3", "a4", "a5", "b1")
    workflow_harness.advance("19 s")
    assert begun == ["a1", "a2", "b1"]
    workflow_harness.advance("1 s")
    assert begun[3:] == ["a3"]
    workflow_harness.advance("39 s")
    assert begun[3:] == ["a3"]
    workflow_harness.advance("21 s")
    assert begun[3:] == ["a3", "a4", "a5"]


def test_a_rate_does_not_hold_back_later_passages(workflow_harness):
    first, *_ = start(rated, "a1", "a2", "a3")
    workflow_harness.run_until_idle()
    first.send_event("go")
    assert first.result(timeout=0) is None
    assert begun == ["a1", "a2"]


def test_deleting_instances_does_not_refill_a_rate(workflow_harness):
    start(rated, "a1", "a2")
    workflow_harness.run_until_idle()
    WorkflowInstance.objects.all().delete()
    start(rated, "a3")
    workflow_harness.run_until_idle()
    assert begun == ["a1", "a2"]
    workflow_harness.advance("1 hour")
    assert begun[2:] == ["a3"]
    assert not RateMark.objects.exists()


def test_a_blocked_instance_uses_up_none_of_the_rate(workflow_harness):
    start(both, "a1", "a2", "a3", "b1", "c1", "d1")
    workflow_harness.run_until_idle()
    assert begun == ["a1", "b1", "c1"]
    workflow_harness.advance("1 min")
    assert begun[3:] == ["d1"]


def test_priority_orders_limited_and_free_workflows_together(workflow_harness):
    start(free, "low", priority=-1)
    start(executing, "a1")
    start(free, "b1")
    start(urgent, "five")
    start(executing, "nine", priority=9)
    start(urgent, "two", priority=2)
    workflow_harness.run_until_idle()
    assert begun == ["nine", "five", "two", "a1", "b1", "low"]


def test_a_free_key_is_found_behind_hundreds_of_blocked_ones(workflow_harness):
    blocked = [{"params": {"tenant": f"{number:03}"}} for number in range(250)]
    holding.start_batch(blocked)
    WorkflowInstance.objects.update(status="waiting", admission="holds", due_at=None)
    holding.start_batch(blocked)
    start(holding, "z1")
    workflow_harness.run_until_idle()
    assert begun == ["z1"]


def test_a_limit_added_later_covers_stored_instances(workflow_harness, monkeypatch):
    start(free, "a1")
    workflow_harness.run_until_idle()
    start(free, "a2", "b1")
    free.start({}, id="keyless")
    limited = replace(free.definition, concurrency=Limit(1, tenant, while_waiting=True))
    monkeypatch.setitem(registry.versions[free.name], 1, limited)
    PartitionBackfill([limited], lambda: None)(caller_session())
    workflow_harness.run_until_idle()
    assert begun == ["a1", "b1", "keyless"]


def test_a_limit_removed_later_holds_nothing_back(workflow_harness, monkeypatch):
    start(holding, "a1", "a2")
    unlimited = replace(holding.definition, concurrency=None)
    monkeypatch.setitem(registry.versions[holding.name], 1, unlimited)
    workflow_harness.run_until_idle()
    assert begun == ["a1", "a2"]


def test_any_text_is_a_key(workflow_harness):
    keys = ["", "\0", "\ud800", "%'", "é" * 5000, "é" * 5001, 7, UUID(int=1)]
    typed.start_batch([{"params": Job(key)} for key in keys if key != "\ud800"] * 2)
    holding.start_batch([{"params": {"tenant": "\ud800"}}] * 2)
    workflow_harness.run_until_idle()
    assert len(begun) == len(keys)


@pytest.mark.parametrize(("params", "cause"), [({}, "KeyError"), ({"tenant": None}, "NoneType")])
def test_params_without_a_key_are_refused(params, cause):
    with pytest.raises(InvalidParams, match=cause):
        holding.start(params)
    assert not WorkflowInstance.objects.exists()


@pytest.mark.parametrize(
    ("define", "message"),
    [
        (lambda: Limit(0), "from 1"),
        (lambda: Limit(True), "from 1"),
        (lambda: Limit(1, key="tenant"), "function of the payload"),
        (lambda: Rate(1.5, "1 s"), "from 1"),
        (lambda: Rate(1, "0 s"), "longer than zero"),
        (lambda: Rate(1, 60), "unit"),
        (lambda: workflow("limits-bad", concurrency=2)(serve), r"Limit\(2\)"),
        (lambda: workflow("limits-bad", rate=Limit(2))(serve), "not a Rate"),
        (lambda: workflow("limits-bad", queue="")(serve), "queue is empty"),
        (lambda: workflow("limits-bad", retention=30)(serve), "unit"),
        (lambda: free.start(priority="high"), "whole number"),
    ],
)
def test_bad_options_are_refused(define, message):
    with pytest.raises(InvalidInput, match=message):
        define()
