"""Steps that start processes of their own."""

import logging
import multiprocessing
import os
import signal
import subprocess
import sys
import time
import warnings

import pytest
from django.db import connection, connections, transaction

from django_workflows import workflow
from django_workflows.models import WorkflowRunner
from tests.support.journal import Gate
from tests.support.probes import write, written
from tests.support.waiting import eventually

FORK = multiprocessing.get_context("fork")
# From 3.12, Python warns of every fork from a process with threads.
warnings.filterwarnings("ignore", ".*use of fork", DeprecationWarning)


def pools():
    results = []
    for _ in range(20):
        with FORK.Pool(2) as pool:
            results.append(pool.map(abs, [-1, -2]))
    return results


def terminate_at_once():
    codes = set()
    for _ in range(20):
        (process := FORK.Process(target=time.sleep, args=[600])).start()
        process.terminate()
        process.join()
        codes.add(process.exitcode)
    return sorted(codes)


def backend_pid():
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_backend_pid()")
        return cursor.fetchone()[0]


def use_the_database():
    with transaction.atomic():
        write("fork")
    pid = backend_pid()
    connections.close_all()
    return pid


def query_in_a_fork():
    with transaction.atomic():
        write("step")
        ours = backend_pid()
        with FORK.Pool(1) as pool:
            return pool.apply(use_the_database) != ours == backend_pid()


def log_in_a_fork():
    logger = logging.getLogger("django_workflows")
    logger.info("Before the fork.")
    (process := FORK.Process(target=logger.info, args=["In the fork."])).start()
    process.join()


def leave_a_fork():
    FORK.Process(target=Gate("fork").pass_through).start()


def read_input():
    code = "import sys; print(len(sys.stdin.read()))"
    return int(subprocess.check_output([sys.executable, "-c", code]))


@workflow("subprocesses-call")
def call(event, step):
    return step.do("call", globals()[event.payload])


@pytest.fixture
def runner(start_runner):
    return lambda *args, **env: start_runner(*args, modules=[__name__], env=env)


def test_a_pool_in_a_step_returns(runner):
    runner()
    assert call.start("pools").result(60) == [[1, 2]] * 20


def test_a_fork_obeys_a_signal_that_comes_at_once(runner):
    process = runner()
    assert call.start("terminate_at_once").result(60) == [-signal.SIGTERM]
    process.terminate()
    assert process.wait() == 0


@pytest.mark.postgres
@pytest.mark.parametrize("options", ["{}", '{"pool": true}'])
def test_a_fork_has_connections_of_its_own(runner, options):
    runner(DJANGO_SETTINGS_MODULE="tests.faults.settings", TEST_OVERRIDES=f"[{{}}, {options}]")
    assert call.start("query_in_a_fork").result(60) is True
    assert sorted(written()) == ["fork", "step"]


def test_a_fork_logs_its_own_lines_only(runner):
    call.start("log_in_a_fork")
    process = runner("--burst")
    assert process.wait() == 0
    assert (process.log.count("Before the fork."), process.log.count("In the fork.")) == (1, 1)


@pytest.mark.sqlite
def test_a_fork_does_not_keep_its_dead_runner_alive(runner):
    process = runner()
    call.start("leave_a_fork")
    fork = Gate("fork").wait_until_reached()
    process.kill()
    eventually(lambda: not WorkflowRunner.objects.alive().exists())
    os.kill(fork, 0)


def test_a_supervised_steps_subprocess_reaches_the_end_of_its_input(runner):
    runner("--processes=2")
    assert call.start("read_input").result(60) == 0
