"""A runner that asks for a fresh process, or loses one of its own threads."""

import asyncio
import atexit
import gc
import os
import signal
import threading

import pytest
from django.core.management import CommandError, call_command

from django_workflows import workflow
from django_workflows.engine.changes import Change
from django_workflows.engine.drivers.shared_loop import SharedLoop
from django_workflows.models import WorkflowRunner
from django_workflows.runner.maintenance.jobs import Maintenance
from django_workflows.runner.process import Runner
from tests.support.journal import Gate, Journal
from tests.support.probes import fresh
from tests.support.waiting import eventually

REASON = "it is worn out"

if os.environ.get("TEST_RESTLESS_MAINTENANCE"):
    Maintenance.seconds_to_next = lambda self: 0.05


def this_runner():
    (runner,) = (
        each for each in gc.get_objects() if type(each) is Runner and not each._drained.is_set()
    )
    return runner


def wear_out():
    """The first time, ask for a replacement and never return. Later, give the crashes counted."""
    if Journal().lines():
        return worn.get("worn").crashes
    Journal().record("asked")
    atexit.register(Journal().record, "tidied")
    os.chdir("/")
    this_runner().replace(REASON)
    return threading.Event().wait()


@workflow("replacement-worn")
async def worn(event, step):
    async def stick():
        # The interpreter waits for these threads before it exits.
        return await asyncio.to_thread(wear_out)

    return await step.do("stick", stick)


@pytest.mark.parametrize(
    "arguments", ["", "--burst", "--processes 2", "--processes 2 --burst"], ids=repr
)
def test_a_fresh_process_takes_over_with_no_crash_counted(start_runner, journal, arguments):
    instance = worn.start(id="worn")
    runner = start_runner("--shutdown-grace=100 ms", *arguments.split(), modules=[__name__])
    assert instance.result(60) == 0
    if "--burst" not in arguments:
        eventually(lambda: runner.log.count(") started") == (3 if arguments else 2))
        runner.terminate()
    assert runner.wait() == 0
    assert runner.log.count(") started") == (3 if "--processes" in arguments else 2)
    assert f"must be replaced: {REASON}" in runner.log
    assert journal.lines() == ["asked", "tidied"]


@pytest.mark.parametrize("processes", [1, 2])
def test_sigterm_wins_over_a_replacement(start_runner, processes):
    instance = held.start()
    runner = start_runner("--processes", processes, modules=[__name__])
    runner.wait_for_log("Stopping: waiting")
    eventually(lambda: runner.log.count(") started") == processes)
    runner.signal_group(signal.SIGTERM)
    Gate("held").open()
    assert runner.wait() == 0
    assert runner.log.count(") started") == processes
    assert fresh(instance).runner_id is None
    assert not WorkflowRunner.objects.exists()


@workflow("replacement-held")
def held(event, step):
    def hold():
        threading.Thread(target=threading.Event().wait, daemon=False).start()
        this_runner().replace(REASON)
        Gate("held").pass_through()

    step.do("hold", hold)


def test_call_command_raises_the_reason(transactional_db):
    def body(event, step):
        step.do("ask", lambda: this_runner().replace(REASON))

    instance = workflow("replacement-called")(body).start()
    with pytest.raises(CommandError, match=REASON):
        call_command("run_workflows")
    assert (fresh(instance).runner_id, fresh(instance).crashes) == (None, 0)


class Fault(BaseException):
    pass


def fail(*args, **kwargs):
    raise Fault("out of order")


def break_thread(name):
    runner = this_runner()
    (claim,) = runner.host.claims
    match name:
        case "writer":
            runner.host.writer.send(Change(claim, done=fail))
        case "writer, on a worker's thread":
            runner.host.writer.send(Change(claim, done=fail), wake=False)
            runner.host.writer.write_now()
        case "dispatcher":
            runner.dispatcher.run_once = fail
        case "maintenance":
            runner.maintenance.seconds_to_next = fail
        case "heartbeat":
            runner.heartbeat.beat = fail
        case "loop":
            (loop,) = (each for each in gc.get_objects() if type(each) is SharedLoop)
            loop._run_once = fail
            loop.call_soon_threadsafe(int)
    threading.Event().wait()


@workflow("replacement-breaking")
async def breaking(event, step):
    await step.do("break", break_thread, event.payload)


@pytest.mark.parametrize(
    "name",
    ["writer", "writer, on a worker's thread", "dispatcher", "maintenance", "heartbeat", "loop"],
)
def test_a_runner_that_loses_a_thread_exits_with_the_cause(start_runner, name):
    instance = breaking.start(name)
    runner = start_runner(modules=[__name__], env={"TEST_RESTLESS_MAINTENANCE": "1"})
    assert runner.wait() == 1
    assert f"lost its {name.split(',')[0]} thread to Fault('out of order')" in runner.log
    # Left for another runner to rescue, which counts the crash.
    assert fresh(instance).runner_id is not None


def test_a_callback_cannot_stop_the_loop(transactional_db):
    async def stop():
        asyncio.get_running_loop().stop()
        await asyncio.sleep(0.01)
        return "went on"

    async def body(event, step):
        return await step.do("stop", stop)

    instance = workflow("replacement-stopping")(body).start()
    call_command("run_workflows", burst=True)
    assert instance.result(0) == "went on"
