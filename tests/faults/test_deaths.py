"""Runners that are killed, replaced, or only slow."""

import os
import time
from pathlib import Path

import pytest
from django.db import connection, transaction

from django_workflows import workflow
from django_workflows.models import WorkflowInstance, WorkflowRunner
from tests.support.journal import Gate
from tests.support.waiting import eventually

from . import props
from .props import GATE, PATIENCE, RUNS, TIMEOUT, abc, held_write, labels, note, statuses

FUSE = Gate("fuse")


def test_killed_runners_instance_resumes_within_15_seconds_by_default(start_runner):
    first = start_runner(modules=[props.__name__])
    instance = abc.start()
    GATE.wait_until_reached()
    second = start_runner(modules=[props.__name__])
    second.wait_for_log(") started")

    first.kill()
    killed_at = time.monotonic()
    assert instance.result(PATIENCE) == [first.pid, second.pid, second.pid]
    print(f"Taken over in {(seconds := time.monotonic() - killed_at):.1f} s")
    assert seconds < 15
    assert RUNS.lines() == ["A", "B", "B", "C"]
    assert [step.attempts for step in instance.steps.all()] == [1, 1, 1]


@pytest.mark.parametrize("way", ["atomic", "mutate"])
def test_kill_between_a_write_and_its_record_leaves_one_row(runner, way):
    first = runner()
    instance = held_write.start(way)
    GATE.wait_until_reached()
    first.kill()
    runner()

    instance.result(PATIENCE)
    assert RUNS.lines() == ["held", "held"]
    assert labels() == ["held"]


@pytest.mark.parametrize("stopping", [False, True])
def test_step_that_outlasts_the_timeout_runs_once(runner, stopping):
    first = runner()
    instance = abc.start()
    GATE.wait_until_reached()
    runner()
    if stopping:
        first.terminate()

    time.sleep(TIMEOUT * (2 if stopping else 5))
    GATE.open()
    assert instance.result(PATIENCE)[1] == first.pid
    assert RUNS.lines() == ["A", "B", "C"]


@workflow("faults-poison")
def poison(event, step):
    def exit_at_once():
        note("poison")
        FUSE.pass_through()
        os._exit(1)

    step.do("exit", exit_at_once)


@workflow("faults-bystander")
def bystander(event, step):
    # Outlasts the poison's step, so that it is running at every death that it can be.
    step.do("work", lambda: FUSE.pass_through() or time.sleep(0.1))


@pytest.mark.parametrize(("threads", "limit"), [(32, 3), (2, 3), (32, 1)])
def test_only_the_instance_that_kills_runners_errors(runner, threads, limit):
    culprit = poison.start()
    bystander.start_batch([{"id": number} for number in range(20)])
    supervisor = runner("--processes=2", f"--concurrency={threads}", MAX_CRASHES=limit)
    FUSE.wait_until_reached(min(threads, 21))
    FUSE.open()

    assert statuses() == {"complete": 20, "errored": 1}
    culprit.refresh_from_db()
    assert culprit.error["name"] == "RunnerCrashed"
    # One death in company proves nothing, so a limit of 1 allows a second.
    assert len(RUNS.lines()) == max(limit, 2)
    assert supervisor.poll() is None


def test_last_strike_spares_a_suspect_that_died_beside_another(runner):
    poison.start()
    innocent = bystander.start()
    # As when a shutdown has handed back the two of them.
    WorkflowInstance.objects.update(crashes=2)
    first = runner()
    FUSE.wait_until_reached(2)
    first.kill()
    FUSE.open()
    runner("--processes=2")

    assert statuses() == {"complete": 1, "errored": 1}
    innocent.result(0)


def test_suspect_that_waits_for_a_thread_stays_apart(runner):
    runner("--concurrency=1")
    abc.start()
    GATE.wait_until_reached()
    with transaction.atomic():
        suspect = WorkflowInstance.objects.filter(pk=bystander.start().pk)
        suspect.update(crashes=2, quarantined=True)
    eventually(suspect.filter(token=1).exists)
    # Others that wait so long are handed back.
    time.sleep(1)
    assert suspect.get().token == 1
    GATE.open()
    FUSE.open()
    assert statuses() == {"complete": 2}


@workflow("faults-stumbler")
def stumbler(event, step):
    def exit_the_first_time(label):
        if label not in RUNS.lines():
            note(label)
            os._exit(1)

    for label in "xy":
        step.do(label, exit_the_first_time, label)


def test_a_committed_step_clears_the_count_of_crashes(runner):
    instance = stumbler.start()
    runner("--processes=2", MAX_CRASHES=2)
    instance.result(PATIENCE)
    assert RUNS.lines() == ["x", "y"]


def test_rolling_restart_on_one_host_repeats_nothing_and_waits_for_no_timeout(runner):
    old = runner(RUNNER_TIMEOUT="1 hour")
    running = abc.start()
    GATE.wait_until_reached()
    old.terminate()
    old.wait_for_log("Stopping")
    late = abc.start()
    new = runner(RUNNER_TIMEOUT="1 hour")

    assert late.result(PATIENCE) == [new.pid] * 3
    assert len({*WorkflowRunner.objects.values_list("host")}) == 1
    GATE.open()
    assert old.wait() == 0
    assert running.result(PATIENCE) == [old.pid, old.pid, new.pid]
    assert sorted(RUNS.lines()) == [*"AABBCC"]


def test_step_that_outlasts_the_grace_is_handed_back(runner):
    old = runner("--shutdown-grace=100 ms", RUNNER_TIMEOUT="1 hour")
    instance = held_write.start("atomic")
    GATE.wait_until_reached()
    old.terminate()
    assert old.wait() == 0

    # On SQLite that step held the only write lock to the end, so its exit looks like a death.
    runner(RUNNER_TIMEOUT="1 hour", MAX_CRASHES=3 if connection.vendor == "sqlite" else 1)
    instance.result(PATIENCE)
    assert labels() == ["held"]


@pytest.mark.sqlite
def test_lock_files_do_not_pile_up(runner):
    database = Path(connection.settings_dict["NAME"])

    def lock_files():
        return {*database.parent.glob(f"{database.name}-runner-*")}

    others = lock_files()
    runner().kill()
    survivor = runner()
    eventually(lambda: WorkflowRunner.objects.count() == 1)
    assert len(lock_files() - others) == 1
    survivor.terminate()
    assert survivor.wait() == 0
    assert not lock_files() - others
