"""How the routes use the database: their queries, their plans and their transactions."""

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from django_workflows.api.views import InstanceViewSet
from django_workflows.models import WorkflowEmission, WorkflowInstance, WorkflowStep
from django_workflows.models.tables import INSTANCES

from . import workflows
from .conftest import ok, refusal
from .routes import ONE, ROUTES, W, stored

MOST_QUERIES = {
    "workflows": 0,
    "list": 1,
    "retrieve": 2,
    "history": 4,
    "emissions": 3,
    "create": 2,
    "batch": 2,
    "events": 3,
    "signal": 3,
}


def queries_of(call):
    with CaptureQueriesContext(connection) as captured:
        assert call().status_code == 200
    return [query["sql"] for query in captured if "SAVEPOINT" not in query["sql"]]


def add_history(instance, size):
    step = instance.steps.values().first()
    WorkflowStep.objects.bulk_create(
        WorkflowStep(**step | {"id": None, "number": 10 + n}) for n in range(size)
    )
    for n in range(size):
        instance.send_event("note", n)
        WorkflowEmission.objects.create(
            instance=instance,
            attempt=1,
            sequence=n,
            payload_json="1",
            created_at=step["created_at"],
        )
    workflows.fail.start_batch([{}] * size)


@pytest.mark.parametrize("name", ROUTES)
def test_the_number_of_queries_does_not_grow_with_the_data(api, workflow_harness, name):
    route, counts = ROUTES[name], []
    for size in (1, 30):
        WorkflowInstance.objects.all().delete()
        instance = workflows.fail.start(id="ann:1")
        workflow_harness.run_until_idle()
        add_history(instance, size)
        route.prepare()
        counts.append(len(queries_of(lambda: route.call(api))))

    assert counts[0] == counts[1] <= MOST_QUERIES.get(name, 25)


def test_a_batch_of_100_is_one_insert(api):
    body = {"instances": [{"id": number, "params": number} for number in range(100)]}
    queries = queries_of(lambda: api.post(f"{W}/batch", body))

    assert [query.split()[0] for query in queries] == ["INSERT", "SELECT"]
    assert WorkflowInstance.objects.count() == 100


@pytest.mark.postgres
@pytest.mark.parametrize("query", ["", "?status=complete"])
def test_a_page_reads_few_rows_even_if_its_status_is_only_among_the_oldest(api, query):
    with connection.cursor() as cursor:
        cursor.execute(f"""
            INSERT INTO {INSTANCES}
                (workflow_name, instance_id, version, status, params_json, created_at, updated_at)
            SELECT 'api.fail', n, 1, CASE WHEN n < 5000 THEN 'complete' ELSE 'waiting' END,
                'null', now(), now()
            FROM generate_series(1, 10000) AS n;
            ANALYZE {INSTANCES}
        """)
        (sql,) = queries_of(lambda: api.get(W + query))
        cursor.execute(f"EXPLAIN (ANALYZE, FORMAT JSON) {sql}")
        nodes = [cursor.fetchone()[0][0]["Plan"]]
    for node in nodes:
        nodes += node.get("Plans", [])
        assert node["Actual Rows"] + node.get("Rows Removed by Filter", 0) < 100, node


@pytest.fixture
def atomic_requests(transactional_db, monkeypatch):
    monkeypatch.setitem(connection.settings_dict, "ATOMIC_REQUESTS", True)


@pytest.mark.parametrize("name", ROUTES)
def test_every_route_works_under_atomic_requests(atomic_requests, api, errored, name):
    route = ROUTES[name]
    route.prepare()
    before = stored()

    assert route.call(api).status_code == 200
    assert (stored() != before) == (route.method == "post" and name != "create")


def test_a_late_refusal_rolls_back_under_atomic_requests(
    atomic_requests, api, errored, monkeypatch
):
    restart = InstanceViewSet.restart

    def restart_then_retry(self, request, **kwargs):
        restart(self, request, **kwargs)
        return self.retry_failed_step(request, **kwargs)

    monkeypatch.setattr(InstanceViewSet, "restart", restart_then_retry)
    before = stored()

    assert refusal(api.post(f"{ONE}/restart")) == (409, "INSTANCE_NOT_ERRORED")
    assert stored() == before
    assert ok(api.post(W, {"id": "next"}))["id"] == workflows.fail.get("next").instance_id
