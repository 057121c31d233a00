"""Poolers, several processes, routers and isolation levels."""

import json
import signal
import time

import dj_database_url
import psutil
import psycopg
import pytest
from django.db import connection

from django_workflows import workflow
from django_workflows.models import WorkflowInstance, WorkflowRunner
from tests.runner import test_notices
from tests.support.probes import write
from tests.support.processes import database_url
from tests.support.waiting import eventually
from tests.testapp.models import Account

from .pgbouncer import pgbouncer
from .props import (
    GATE,
    PATIENCE,
    RUNS,
    TIMEOUT,
    assert_errands_ran_once,
    deposit,
    errand,
    has_joined,
    held_write,
    labels,
    query,
    start_errands,
    statuses,
)
from .proxy import through


@pytest.fixture
def pooled_url(cluster):
    with pgbouncer(cluster, connections=6) as port:
        yield through(database_url(), port)


@pytest.mark.postgres
def test_runners_work_through_pgbouncer_and_leave_its_sessions_as_they_were(pooled_url, runner):
    runners = [runner(url=pooled_url, RUNNER_TIMEOUT="10 s") for _ in range(2)]
    start_errands(200)
    assert_errands_ran_once(200)
    assert not any("WARNING" in each.log or "ERROR" in each.log for each in runners)
    with psycopg.connect(pooled_url, autocommit=True, prepare_threshold=None) as client:
        for _ in range(12):
            assert client.execute(
                "SELECT current_setting('enable_seqscan'), count(*) FROM pg_prepared_statements"
            ).fetchone() == ("on", 0)


@pytest.mark.postgres
def test_runner_frozen_behind_pgbouncer_loses_its_row_locks(pooled_url, runner):
    Account.objects.create()
    frozen = runner(url=pooled_url)
    instance = held_write.start("atomic")
    GATE.wait_until_reached()
    frozen.send_signal(signal.SIGSTOP)
    runner(url=pooled_url)
    instance.result(PATIENCE)
    assert Account.objects.get().balance == 1


@pytest.mark.postgres
def test_runner_behind_pgbouncer_is_told_of_a_pause_between_two_steps(pooled_url, start_runner):
    modules = [test_notices.__name__, "tests.runner.trusting"]
    start_runner(modules=modules, env={"DATABASE_URL": pooled_url})
    test_notices.stop_between_steps("pause")


@workflow("faults-hog")
def hog(event, step):
    step.atomic("hold a connection", GATE.pass_through)


@pytest.mark.postgres
def test_djangos_pool_with_fewer_slots_than_threads_starves_no_heartbeat(runner):
    process = runner(options={"pool": {"min_size": 1, "max_size": 2}})
    hog.start_batch([{"id": 1}, {"id": 2}])
    GATE.wait_until_reached(2)
    start_errands(100)
    time.sleep(TIMEOUT * 1.5)
    assert has_joined(process)
    GATE.open()
    assert_errands_ran_once(100)
    assert "WARNING" not in process.log


def test_processes_share_no_socket_and_end_with_their_supervisor(runner):
    supervisor = runner("--processes=2")
    eventually(lambda: WorkflowRunner.objects.count() == 2)
    start_errands(100)
    assert_errands_ran_once(100)

    parent = psutil.Process(supervisor.pid)
    sockets = [
        each.laddr for process in (parent, *parent.children()) for each in process.net_connections()
    ]
    assert len(sockets) == len(set(sockets))
    assert sockets or connection.vendor == "sqlite"
    supervisor.kill()
    eventually(lambda: not WorkflowRunner.objects.exists())


@workflow("faults-routed")
def routed(event, step):
    word = step.wait_for_event("word", type="word").payload
    step.atomic("write", write, "routed")
    return [word, step.invoke("child", errand, id="child")]


@pytest.mark.postgres
def test_router_with_another_alias_a_stale_replica_and_atomic_requests(
    cluster, new_database, runner, start_python
):
    urls = {name: cluster.url_for(new_database()) for name in ("default", "replica")}
    urls["workflows"] = database_url()
    overrides = {
        "DATABASES": {
            name: dj_database_url.parse(url) | {"ATOMIC_REQUESTS": name != "replica"}
            for name, url in urls.items()
        },
        "DATABASE_ROUTERS": ["tests.faults.split_site.Router"],
        "ROOT_URLCONF": "tests.faults.split_site",
        "ALLOWED_HOSTS": ["testserver"],
    }
    process = runner(django=overrides)
    environment = {
        "DJANGO_SETTINGS_MODULE": "tests.faults.settings",
        "TEST_OVERRIDES": json.dumps([overrides, {}]),
    }
    assert start_python("-m", "tests.faults.split_site", env=environment).wait() == 0

    assert {each.instance_id for each in WorkflowInstance.objects.all()} == {"good", "child"}
    assert RUNS.lines() == ["child"]
    assert "ERROR" not in process.log
    with psycopg.connect(urls["default"]) as site:
        assert site.execute("SELECT count(*) FROM testapp_entry").fetchone() == (3,)


@workflow("faults-depositor")
def depositor(event, step):
    step.atomic("deposit", deposit, event.instance_id)
    step.wait_for_event("word", type="word")
    step.atomic("deposit", deposit, event.instance_id)


@pytest.mark.postgres
@pytest.mark.parametrize("level", ["REPEATABLE READ", "SERIALIZABLE"])
def test_conflicts_under_a_stricter_isolation_level_use_no_attempt(cluster, runner, level):
    account = Account.objects.create()
    name = connection.settings_dict["NAME"]
    query(f"ALTER DATABASE {name} SET default_transaction_isolation = '{level}'")
    runners = [runner(), runner()]
    for instance in depositor.start_batch([{"id": id} for id in range(50)]):
        instance.send_event("word")

    assert statuses() == {"complete": 50}
    account.refresh_from_db()
    assert account.balance == len(labels()) == 100
    assert not any("ERROR" in each.log for each in runners)
