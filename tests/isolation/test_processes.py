"""Isolated steps on a real runner: what kills their processes, and what survives them."""

import os
import signal
import sys
from threading import Thread

import psutil
import pytest
from django.core.management import call_command
from django.db import connection

from django_workflows import workflow
from django_workflows.runner.isolation import pool
from tests.support.flavours import FLAVOURS
from tests.support.journal import Gate
from tests.support.probes import CANCELLED, assert_errored, failure, fresh, history, written
from tests.support.waiting import eventually

from . import functions
from .functions import ordinary, pids, start

FAMILY = 5
"""The processes of `fork_and_spin`, with its guardian."""

IS_RUNNER = "run_workflows" in sys.argv
if IS_RUNNER:

    def only_in_the_runner(): ...

elif "TEST_START_GATE" in os.environ:
    Gate(os.environ["TEST_START_GATE"]).pass_through()


@workflow("isolated-missing")
def missing(event, step):
    step.do("work", only_in_the_runner, isolate=True)


@pytest.fixture
def launch(start_runner):
    return lambda *args, **env: start_runner(*args, modules=[__name__], env=env)


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def survivors():
    return [pid for pid in pids.lines() if is_running(pid)]


def start_family(**options):
    instance = start(functions.fork_and_spin, **options)
    eventually(lambda: len(survivors()) == FAMILY, 60)
    return instance


@pytest.mark.parametrize("flavour", FLAVOURS)
def test_a_timeout_kills_the_step_with_all_that_it_started(launch, flavour):
    runner = launch(PYTHONUNBUFFERED="")
    instance = start(functions.fork_and_spin, flavour=flavour, timeout="4 s")
    assert failure(instance, 60) == ("errored", "StepTimeoutError")
    assert (len(pids.lines()), survivors()) == (FAMILY, [])
    assert "about to spin" in runner.log
    assert start(functions.locale).result(60)


@pytest.mark.parametrize("flavour", FLAVOURS)
def test_other_work_goes_on_until_terminate_kills_the_step(launch, flavour):
    runner = launch()
    instance = start_family(flavour=flavour)
    assert ordinary.start().result(60) == runner.pid
    assert start(functions.process_ids).result(60)[0] not in [runner.pid, *pids.lines()]
    instance.terminate()
    eventually(lambda: not survivors())
    runner.terminate()
    assert runner.wait() == 0
    assert "Traceback" not in runner.log


@pytest.mark.parametrize("end", ["kill", "kill the group", "outlast the grace"])
def test_nothing_outlives_the_runner(launch, end):
    runner = launch("--shutdown-grace", "100 ms")
    start_family()
    if end == "kill the group":
        runner.signal_group(signal.SIGKILL)
    else:
        runner.send_signal(signal.SIGKILL if end == "kill" else signal.SIGTERM)
    runner.wait()
    eventually(lambda: not survivors())


def test_a_stop_that_signals_every_process_lets_the_step_finish(launch):
    runner = launch()
    instance = start(functions.wait_at, "gate")
    worker = Gate("gate").wait_until_reached(timeout=60)
    family = [worker, psutil.Process(worker).ppid()]
    for pid in [*family, runner.pid]:
        os.kill(pid, signal.SIGTERM)
    runner.wait_for_log("Stopping")
    Gate("gate").open()
    assert runner.wait() == 0
    assert history(instance) == {"do:work": "completed"}
    eventually(lambda: not any(map(is_running, family)))


def test_a_crash_fails_only_its_attempt(launch):
    runner = launch()
    for function, name, fragment in [
        (functions.segfault, "StepCrashed", "Segmentation fault"),
        (functions.exit_and_leave_a_fork, "StepCrashed", "exited with code 3"),
        (functions.be_killed_once, "StepCrashed", "out of memory"),
        (functions.allocate_too_much, "MemoryError", ""),
    ]:
        failure(instance := start(function), 60)
        assert_errored(instance, name, fragment)
    assert (len(pids.lines()), survivors()) == (1, [])
    assert "in segfault" in runner.log
    assert start(functions.be_killed_once, retries=1).result(60) == "survived"
    assert ordinary.start().result(60) == runner.pid


def test_a_child_is_reused_and_replaced_if_it_dies_while_idle(launch):
    launch()
    worker, guardian = start(functions.process_ids).result(60)
    assert start(functions.process_ids).result(60) == [worker, guardian]
    os.kill(worker, signal.SIGKILL)
    eventually(lambda: not is_running(guardian))
    assert start(functions.process_ids).result(60)[0] != worker


def test_forks_output_and_a_function_that_is_missing(launch):
    runner = launch(PYTHONUNBUFFERED="")
    assert start(functions.use_a_pool).result(60) == [1, 2]
    assert start(functions.return_twice).result(60) is True
    start(functions.speak, id="order-1").result(60)
    assert "order-1 do:work logged" in runner.log
    assert "printed" in runner.log
    failure(instance := missing.start(), 60)
    assert_errored(instance, "WorkflowUsageError", "cannot import", "only_in_the_runner")


def test_a_cancel_is_seen(launch):
    launch()
    instance = start(functions.wait_for_cancel)
    eventually(pids.lines, 60)
    instance.cancel()
    assert failure(instance, 60) == CANCELLED
    assert instance.steps.get().result is True


def test_a_call_leaves_no_session_behind(launch):
    launch()
    worker = start(functions.dirty_the_session).result(60)
    assert start(functions.use_the_session).result(60) == [worker, "en-us"]
    assert written() == ["committed"]
    process = psutil.Process(worker)
    if connection.vendor == "sqlite":
        assert not [each for each in process.open_files() if "sqlite3" in each.path]
    else:
        # Only its channel to the runner.
        assert len(process.net_connections("all")) == 1


def test_a_slow_start_uses_no_timeout(launch):
    launch(TEST_START_GATE="start")
    instance = start(functions.locale, timeout="2 s")
    Gate("start").wait_until_reached(timeout=60)
    # The passing of this much time is what is tested.
    with pytest.raises(TimeoutError):
        instance.result(2.5)
    Gate("start").open()
    assert instance.result(60)


@pytest.fixture
def burst(transactional_db, journal, monkeypatch):
    """Starts a runner in this process, with one child. Its settings name another database."""
    monkeypatch.setattr("django_workflows.runner.host.most_children", lambda concurrency: 1)
    thread = Thread(target=call_command, args=["run_workflows", "--burst"], daemon=True)
    yield thread.start
    for gate in ["first", "last"]:
        Gate(gate).open()
    thread.join(60)
    assert not thread.is_alive()


@pytest.mark.parametrize("flavour", FLAVOURS)
def test_steps_wait_their_turn_and_can_be_called_off_meanwhile(burst, flavour):
    first = start(functions.wait_at, "first")
    burst()
    worker = Gate("first").wait_until_reached(timeout=60)
    waiting = [
        start(functions.write_async, label, flavour=flavour, timeout="4 s")
        for label in ["patient", "cancelled", "terminated", "paused"]
    ]
    eventually(lambda: all(history(each) == {"do:work": "running"} for each in waiting))
    patient, cancelled, terminated, paused = waiting
    cancelled.cancel()
    terminated.terminate()
    paused.pause()
    assert failure(cancelled, 60) == CANCELLED
    with pytest.raises(TimeoutError):
        patient.result(4.5)
    eventually(lambda: fresh(paused).runner_id is None)
    paused.resume()
    assert written() == []
    Gate("first").open()
    assert [each.result(60) for each in (first, patient, paused)] == [worker, "patient", "paused"]
    assert written() == ["patient", "paused"]


def test_an_idle_child_is_let_go(burst, monkeypatch):
    monkeypatch.setattr(pool, "IDLE_SECONDS", 0.2)

    @workflow("idle")
    def idle(event, step):
        for pid in step.do("work", functions.process_ids, isolate=True):
            step.do("note", pids.record, pid)
        step.do("hold", Gate("last").pass_through)

    idle.start()
    burst()
    Gate("last").wait_until_reached(timeout=60)
    assert len(pids.lines()) == 2
    eventually(lambda: not survivors())


@pytest.mark.parametrize(
    ("cores", "concurrency", "most"), [(1, None, 2), (8, None, 8), (8, 3, 3), (2, 200, 8)]
)
def test_the_number_of_children(monkeypatch, cores, concurrency, most):
    monkeypatch.setattr(os, "cpu_count", lambda: cores)
    assert pool.most_children(concurrency) == most
