"""A database that crashes, and connections that break or hang."""

import signal
import time

import psutil
import pytest
from django.db import connection

from django_workflows import current_tx, workflow
from django_workflows.models import WorkflowRunner
from tests.support.probes import write
from tests.support.waiting import eventually
from tests.testapp.models import Account

from .props import (
    GATE,
    PATIENCE,
    RUNS,
    TIMEOUT,
    abc,
    assert_errands_ran_once,
    deposit,
    has_joined,
    held_write,
    labels,
    note,
    other_backends,
    query,
    start_errands,
)
from .proxy import Link

pytestmark = pytest.mark.postgres


def crash(cluster, seconds=0):
    cluster.crash()
    connection.close()
    time.sleep(seconds)
    cluster.start()


def test_crashes_under_load_cost_no_attempt_and_no_runner(cluster, runner):
    runners = [runner(), runner()]
    for round, seconds in enumerate([0, TIMEOUT * 1.5]):
        start_errands(300, first=round * 300)
        eventually(lambda round=round: len(RUNS.lines()) > round * 300 + 50)
        crash(cluster, seconds)

    assert_errands_ran_once(600)
    for each in runners:
        assert has_joined(each)
        assert "Lost the database" in each.log
        assert "taken for dead" not in each.log


def test_crash_in_the_middle_of_a_rescue_counts_one_death(cluster, runner):
    # The rescue's last write waits for a lock that only the crash releases.
    query(f"""
        CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN OLD; END';
        CREATE TRIGGER hold BEFORE DELETE ON {WorkflowRunner._meta.db_table}
            FOR EACH ROW EXECUTE FUNCTION hold();
        SELECT pg_advisory_lock(1)
    """)
    dead = runner()
    instance = abc.start()
    GATE.wait_until_reached()
    dead.kill()
    rescuer = runner(MAX_CRASHES=2)
    eventually(lambda: query("SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND NOT granted"))
    crash(cluster)

    assert instance.result(PATIENCE) == [dead.pid, rescuer.pid, rescuer.pid]
    assert RUNS.lines() == ["A", "B", "B", "C"]


def test_a_server_that_stalls_makes_no_runner_look_dead(cluster, runner):
    runners = [runner(), runner()]
    instance = abc.start()
    GATE.wait_until_reached()
    backends = [psutil.Process(pid) for pid in other_backends()]
    try:
        for backend in backends:
            backend.suspend()
        time.sleep(TIMEOUT * 1.5)
    finally:
        for backend in backends:
            backend.resume()
            time.sleep(TIMEOUT / 4 / len(backends))

    time.sleep(TIMEOUT * 1.5)
    GATE.open()
    instance.result(PATIENCE)
    assert RUNS.lines() == ["A", "B", "C"]
    assert not any("taken for dead" in each.log for each in runners)


@workflow("faults-marked")
def marked(event, step):
    """The first that the database hears of "MARK" is the step's write, or else its record."""

    def call():
        note("call")
        if event.payload == "atomic":
            deposit("MARK")
        elif event.payload == "mutate":
            current_tx().mutate(deposit, "MARK")
        return "MARK"

    return (step.atomic if event.payload == "atomic" else step.do)("call", call)


@pytest.mark.parametrize(
    ("way", "failure", "calls"),
    [
        ("do", Link.lose_reply, 1),
        ("do", Link.stall, 1),
        ("mutate", Link.lose_reply, 1),
        ("mutate", Link.lose_request, 1),
        ("atomic", Link.lose_reply, 1),
        ("atomic", Link.lose_request, 2),
        ("atomic", Link.stall, 2),
    ],
)
def test_connection_that_fails_at_the_commit_records_the_step_once(
    proxy, runner, way, failure, calls
):
    account = Account.objects.create()
    proxy.trap(failure, "MARK", *([] if way == "do" else ["COMMIT"]))
    runner(url=proxy.url)
    instance = marked.start(way)

    assert instance.result(PATIENCE) == "MARK"
    assert proxy.sprung.is_set()
    assert RUNS.lines() == ["call"] * calls
    assert [(step.status, step.attempts) for step in instance.steps.all()] == [("completed", 1)]
    account.refresh_from_db()
    assert account.balance == len(labels()) == (way != "do")


def test_claim_whose_reply_is_lost_is_taken_again(proxy, runner):
    instance = abc.start()
    GATE.open()
    # The statement is prepared first, and then run with the names of the workflows.
    proxy.trap(Link.lose_reply, "SET runner_id", abc.name)
    runner(url=proxy.url, RUNNER_TIMEOUT="1 hour")

    instance.result(PATIENCE)
    assert proxy.sprung.is_set()
    assert RUNS.lines() == ["A", "B", "C"]


def test_runner_whose_join_is_not_answered_starts_all_the_same(proxy, runner):
    proxy.trap(Link.lose_reply, f'INSERT INTO "{WorkflowRunner._meta.db_table}"', "COMMIT")
    process = runner(url=proxy.url)
    assert proxy.sprung.is_set()
    assert WorkflowRunner.objects.get().pid == process.pid


def test_runner_behind_a_silent_proxy_is_unhealthy_and_obeys_sigterm(proxy, runner, is_healthy):
    account = Account.objects.create()
    cut_off = runner("--shutdown-grace=100 ms", url=proxy.url)
    instance = held_write.start("atomic")
    GATE.wait_until_reached()
    assert is_healthy(url=proxy.url)
    proxy.is_stalled = True
    GATE.open()

    cut_off.wait_for_log("Unhealthy")
    assert not is_healthy()
    assert not is_healthy("--timeout=500 ms", url=proxy.url)
    cut_off.send_signal(signal.SIGTERM)
    runner()
    assert cut_off.wait() == 0
    instance.result(PATIENCE)
    account.refresh_from_db()
    assert account.balance == 1


def test_runner_replaces_connections_that_a_proxy_has_forgotten(proxy, runner):
    process = runner(url=proxy.url, options={"connect_timeout": 2})
    start_errands(20)
    assert_errands_ran_once(20)
    proxy.is_stalled = True
    process.wait_for_log("Unhealthy")
    proxy.is_stalled = False

    start_errands(20, first=20)
    assert_errands_ran_once(40)
    assert has_joined(process)


@workflow("faults-one-attempt")
def one_attempt(event, step):
    step.do("write", lambda: note("call") and write("row"))


def test_dropped_idle_connections_are_replaced_and_none_is_left_at_exit(cluster, runner):
    process = runner("--concurrency=2")
    for round in range(1, 6):
        one_attempt.start().result(PATIENCE)
        assert len(RUNS.lines()) == len(labels()) == round
        # The runner's own five, and one for each thread.
        assert len(other_backends()) <= 5 + 2
        # A connection that was in use a moment ago is trusted, and costs a free retry if it died.
        time.sleep(0.2)
        query("SELECT pg_terminate_backend(pid) FROM unnest(%s) pid", other_backends())
        eventually(lambda: len(other_backends()) >= 2)

    process.terminate()
    assert process.wait() == 0
    eventually(lambda: not other_backends())
