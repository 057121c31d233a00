"""The statements behind limits, called as two runners would call them."""

import json
from operator import itemgetter

import pytest
from django.db import connection

from django_workflows import Limit, Rate, workflow
from django_workflows.db.session import Session
from django_workflows.engine.changes import Change, HandBack
from django_workflows.models import WorkflowInstance
from django_workflows.models.tables import caller_session
from django_workflows.store.committing import commit
from django_workflows.store.limits import admission
from django_workflows.store.limits.claimer import Claimer

pytestmark = pytest.mark.django_db


def nothing(event, step):
    pass


limited = workflow("admission-limited", concurrency=Limit(2, itemgetter("tenant")))(nothing)
rated = workflow("admission-rated", rate=Rate(1, "1 hour"))(nothing)
both = workflow(
    "admission-both",
    concurrency=Limit(1, itemgetter("tenant")),
    rate=Rate(1, "1 hour", itemgetter("user")),
)(nothing)
free = workflow("admission-free")(nothing)


def claim(wf, limit=16):
    return Claimer([wf.definition]).claim(caller_session(), 1, limit)


@pytest.fixture
def queries(monkeypatch):
    """Each query of the engine's, with its parameters."""
    seen = []
    execute = Session._execute

    def noting(session, query, parameters):
        seen.append((query, parameters))
        return execute(session, query, parameters)

    monkeypatch.setattr(Session, "_execute", noting)
    return seen


def test_a_choice_made_before_another_runners_claim_takes_nothing():
    session, definition = caller_session(), limited.definition
    limited.start_batch([{"params": {"tenant": "a"}}] * 4)
    admission.add_counter(session, limited.name)
    last_two = sorted(admission.most_urgent(session, [definition], 4))[2:]
    usage = admission.read_usage(session, definition, last_two)
    assert usage.slots == {}
    assert len(claim(limited)) == 2
    assert admission.admit(session, 2, definition, last_two, usage.counter, 0) is None
    assert WorkflowInstance.objects.exclude(runner_id=None).count() == 2


def test_an_instance_handed_back_unrun_must_pass_its_rate_again():
    rated.start()
    (held,) = claim(rated)
    commit(caller_session(), [Change(held, ending=HandBack(), release=True)])
    assert WorkflowInstance.objects.get().runner_id is None
    assert claim(rated) == []


def test_a_workflow_without_limits_is_claimed_in_one_statement(queries):
    free.start()
    queries.clear()
    assert len(claim(free)) == 1
    assert len(queries) == 1


def test_the_work_of_a_claim_does_not_grow_with_a_blocked_backlog(queries):
    limited.start_batch([{"params": {"tenant": "big"}}] * 5000)
    assert len(claim(limited)) == 2
    small = limited.start({"tenant": "small"})
    with connection.cursor() as cursor:
        cursor.execute("ANALYZE")
    queries.clear()
    assert [each.pk for each in claim(limited)] == [small.pk]
    ((walk, parameters),) = [each for each in queries if "RECURSIVE" in each[0]]
    with connection.cursor() as cursor:
        if connection.vendor == "sqlite":
            plan = str(cursor.execute(f"EXPLAIN QUERY PLAN {walk}", parameters).fetchall())
        else:
            cursor.execute(f"EXPLAIN (ANALYZE, FORMAT JSON) {walk}", parameters)
            (explained,) = cursor.fetchone()[0]
            assert _rows_read(explained["Plan"]) < 100
            plan = json.dumps(explained)
    assert plan.count("workflows_partitions") == (4 if connection.vendor == "sqlite" else 2)
    assert "workflows_ready" not in plan


def test_a_full_key_is_skipped_with_all_its_rate_keys():
    both.start_batch([{"params": {"tenant": "big", "user": user}} for user in range(1000)])
    assert len(claim(both)) == 1
    small = both.start({"tenant": "small", "user": "small"})
    claimer = Claimer([both.definition])
    assert [each.pk for _ in range(2) for each in claimer.claim(caller_session(), 1, 16)] == [
        small.pk
    ]


def _rows_read(node):
    own = (node["Actual Rows"] + node.get("Rows Removed by Filter", 0)) * node["Actual Loops"]
    return own + sum(map(_rows_read, node.get("Plans", [])))
