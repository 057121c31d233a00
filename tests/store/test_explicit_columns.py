"""What operations and claims make of a step's kind and status, and of an instance's quarantine."""

from operator import itemgetter

import pytest
from django.db import connection
from django.utils import timezone

from django_workflows import Limit, Rate, workflow
from django_workflows.db.private import PrivateSession
from django_workflows.models import WorkflowInstance, WorkflowStep
from django_workflows.models.tables import caller_session
from django_workflows.store.claiming import claim_quarantined
from django_workflows.store.limits.claimer import Claimer

pytestmark = pytest.mark.django_db


def nothing(event, step):
    pass


free = workflow("columns-free")(nothing)
limited = workflow("columns-limited", concurrency=Limit(1))(nothing)
holding = workflow(
    "columns-holding",
    concurrency=Limit(150, itemgetter("tenant"), while_waiting=True),
    rate=Rate(1, "1 hour", itemgetter("user")),
)(nothing)


def add_step(instance, number, kind, status, **columns):
    now = timezone.now()
    return WorkflowStep.objects.create(
        instance=instance,
        run=1,
        number=number,
        key=f"{kind}:a",
        kind=kind,
        **{"status": status, "attempts": 2, "created_at": now, "updated_at": now} | columns,
    )


def test_terminating_abandons_running_and_waiting_steps():
    instance = free.start()
    add_step(instance, 0, "do", "running")
    add_step(instance, 1, "sleep", "waiting")
    instance.terminate()
    assert [each.status for each in instance.steps.exclude(ended_at=None)] == ["abandoned"] * 2


def test_a_retry_knows_a_callback_by_its_kind():
    instance = free.start()
    add_step(instance, 0, "do", "errored", ended_at=timezone.now())
    add_step(instance, 1, "waitForEvent", "errored", max_attempts=1, timeout_ms=5)
    WorkflowInstance.objects.update(status="errored", failed_steps="[0, 1]")
    instance.retry_failed_step()
    reopened = instance.steps.values_list("status", "max_attempts", "timeout_ms", "ended_at")
    assert list(reopened) == [("waiting", 3, None, None), ("waiting", None, None, None)]


@pytest.mark.parametrize("operation", ["terminate", "restart"])
def test_ending_a_run_lifts_its_quarantine(operation):
    instance = free.start()
    WorkflowInstance.objects.update(quarantined=True, crashes=2)
    getattr(instance, operation)()
    assert (instance.quarantined, instance.crashes) == (False, 0)


def test_a_full_key_hides_none_of_the_instances_that_hold_its_slots():
    holding.start_batch([{"params": {"tenant": "a", "user": user}} for user in range(200)])
    holders = set(WorkflowInstance.objects.order_by("-pk").values_list("pk", flat=True)[:150])
    WorkflowInstance.objects.filter(pk__in=holders).update(admission="holds", priority=-1)
    claimer, session = Claimer([holding.definition]), caller_session()
    assert {each.pk for _ in range(40) for each in claimer.claim(session, 1, 16)} == holders


@pytest.mark.django_db(transaction=True)
def test_no_query_of_a_claim_reads_every_instance(monkeypatch):
    for each in (free, limited):
        each.start_batch([{}] * 500)
    if connection.vendor == "postgresql":
        # Or the plans would depend on which earlier test autovacuum last happened to sample.
        with connection.cursor() as cursor:
            cursor.execute(f"ANALYZE {WorkflowInstance._meta.db_table}")
    session, plans = PrivateSession("default"), []
    execute = session._execute
    explain = "EXPLAIN QUERY PLAN" if connection.vendor == "sqlite" else "EXPLAIN"

    def explaining(query, parameters):
        plans.append(str(execute(f"{explain} {query}", parameters)))
        return execute(query, parameters)

    monkeypatch.setattr(session, "_execute", explaining)
    try:
        Claimer([free.definition, limited.definition]).claim(session, 1, 16)
        Claimer([free.definition]).claim(session, 1, 16)
        assert "workflows_ready" in plans[-1]
        claim_quarantined(session, 1, [free.definition])
        assert "workflows_quarantined" in plans[-1]
    finally:
        session.reset()
    usage = next(plan for plan in plans if "ratemark" in plan)
    assert "workflows_owned" in usage
    assert "workflows_quarantined" in usage
    assert not any("Seq Scan on django_workflows_instance" in plan for plan in plans)
