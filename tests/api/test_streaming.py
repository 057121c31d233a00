"""The emissions stream, and what else differs between real WSGI and ASGI servers."""

import json

import pytest
import requests
from django.db import connection

from django_workflows.models import WorkflowInstance
from tests.support.waiting import eventually

from . import workflows
from .servers import COMMANDS, LOGIN, serve

COUNTED = "api.count/instances/c/current-step/emissions"


def lines_of(response):
    assert response["Content-Type"] == "application/x-ndjson"
    return [json.loads(line) for line in response.getvalue().splitlines()]


@pytest.fixture
def counted(workflow_harness):
    """It has emitted more than one poll's worth, and is still waiting."""
    instance = workflows.count.start(450, id="c")
    workflow_harness.run_until_idle()
    return instance


@pytest.fixture
def http(transactional_db, api):
    with requests.Session() as session:
        session.auth, session.trust_env = LOGIN, False
        yield session


def test_once_gives_what_is_stored_and_after_resumes(api, counted):
    lines = lines_of(api.get(COUNTED, {"once": "1"}, headers={"Accept": "application/x-ndjson"}))
    rest = lines_of(api.get(COUNTED, {"once": "true", "after": lines[447]["id"]}))

    assert [(line["sequence"], line["payload"]) for line in lines] == [(n, n) for n in range(450)]
    assert rest == lines[448:]


def test_a_stream_ends_when_its_time_is_up(api, counted, monkeypatch):
    monkeypatch.setattr("django_workflows.api.streaming.STREAM_SECONDS", 0)
    assert lines_of(api.get(COUNTED))[0]["payload"] == 0


@pytest.mark.parametrize(("end", "count"), [("terminate", 450), ("delete", 0)])
def test_a_stream_ends_with_its_instance(api, counted, monkeypatch, end, count):
    monkeypatch.setattr("django_workflows.api.streaming.STREAM_SECONDS", 3600)
    response = api.get(COUNTED)
    getattr(counted, end)()
    assert len(lines_of(response)) == count


def transactions_of_others():
    if connection.vendor == "sqlite":
        # Any open transaction, even one that only reads, would keep this from finishing.
        query = "PRAGMA wal_checkpoint(TRUNCATE)"
    else:
        query = """
            SELECT count(*) FROM pg_stat_activity
            WHERE datname = current_database() AND state = 'idle in transaction'
        """
    with connection.cursor() as cursor:
        cursor.execute(query)
        return cursor.fetchone()[0]


@pytest.mark.parametrize("protocol", COMMANDS)
def test_a_real_server_streams_and_reads_chunked_bodies(start_python, start_runner, http, protocol):
    start_runner(modules=[workflows.__name__])
    address = serve(start_python, protocol, workflows.__name__)
    path = f"{address}/api.report/instances/r"
    instance = workflows.report.start(id="r")
    workflows.FIRST_REPORT.wait_until_reached(timeout=60)

    chunked = http.post(
        f"{path}/signal/note", iter([b"[1,", b"2]"]), headers={"Content-Type": "application/json"}
    )
    # WSGI does not deliver such a body, and it must not be taken for an empty one.
    expected = {"wsgi": (400, []), "asgi": (200, [[1, 2]])}[protocol]
    assert (chunked.status_code, [event.payload for event in instance.events.all()]) == expected

    with http.get(f"{path}/current-step/emissions", stream=True, timeout=60) as stream:
        lines = (json.loads(line)["payload"] for line in stream.iter_lines(chunk_size=None))
        workflows.FIRST_REPORT.open()
        assert next(lines) == {"done": 0}
        assert http.get(path).json()["details"]["status"] == "active"
        eventually(lambda: transactions_of_others() == 0, 10)
        workflows.SECOND_REPORT.open()
        assert list(lines) == [{"done": 1}]
    assert WorkflowInstance.objects.get().status == "complete"


@pytest.mark.postgres
@pytest.mark.parametrize("protocol", COMMANDS)
def test_open_streams_leave_a_pooled_connection_for_others(start_python, http, protocol):
    address = serve(start_python, protocol, workflows.__name__, TEST_POOL_SIZE="1")
    path = f"{address}/api.listen/instances/l"
    workflows.listen.start(id="l")

    streams = [http.get(f"{path}/current-step/emissions", stream=True, timeout=60) for _ in "ab"]

    assert http.post(f"{path}/terminate").json() == {"ok": True}
    assert [(stream.status_code, stream.content) for stream in streams] == [(200, b"")] * 2
