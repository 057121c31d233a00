"""Where the runner's threads and clock differ from the harness's."""

import signal
from contextlib import suppress

import pytest
from django.db import transaction

from django_workflows import Retries, WaitForEventTimeoutError, current_tx, workflow
from tests.support.flavours import FLAVOURS, in_both_flavours
from tests.support.journal import Gate, Journal
from tests.support.probes import Flaky, assert_errored, fresh, history, write, written
from tests.support.waiting import eventually
from tests.testapp.models import Entry

hooks = Journal("hooks")


@in_both_flavours("edges-nested")
async def nested(event, step):
    async def outer():
        await step.sleep("nap", "3 s")
        with suppress(WaitForEventTimeoutError):
            await step.wait_for_event("w", type="never", timeout="50 ms")
        return current_tx().attempt

    return await step.do("outer", outer, timeout="2 s")


@in_both_flavours("edges-commit")
async def commits(event, step):
    def callback():
        tx = current_tx()
        label = f"{event.instance_id} {tx.attempt}"
        tx.mutate(transaction.on_commit, lambda: hooks.record(label))
        tx.mutate(transaction.on_commit, Flaky())
        tx.mutate(Entry.objects.create, label=label, account_id=404 if tx.attempt == 1 else None)

    await step.do("work", callback, retries=Retries(2, "0 s"))


@in_both_flavours("edges-spinning")
async def spinning(event, step):
    while True:
        with suppress(BaseException):
            await step.sleep("nap", "1 h")


@workflow("edges-async-orm")
async def async_orm(event, step):
    async def callback():
        current_tx().mutate(write, "queued")
        return (await Entry.objects.acreate(label="direct")).label

    return await step.do("work", callback)


@in_both_flavours("edges-last")
async def last_step(event, step):
    await step.do("last", Gate(event.instance_id).pass_through)
    return "done"


@pytest.fixture
def runner(start_runner):
    return start_runner(modules=[__name__])


def test_nesting_commits_and_spinning(runner):
    sleepers = [flow.start() for flow in nested.values()]
    for flavour in FLAVOURS:
        instance = commits[flavour].start(id=flavour)
        instance.result(30)
        assert [each["name"] for each in instance.steps.get().failures] == ["IntegrityError"]

        spinner = spinning[flavour].start()
        eventually(lambda spinner=spinner: fresh(spinner).is_finished)
        assert_errored(spinner, "WorkflowUsageError", "keeps catching")
    assert written() == hooks.lines() == ["plain 2", "async 2"]

    assert async_orm.start().result(30) == "direct"
    assert written()[2:] == ["direct", "queued"]
    assert [instance.result(30) for instance in sleepers] == [1, 1]


def test_an_instance_paused_in_its_last_step_ends_only_after_the_resume(runner):
    for flavour in FLAVOURS:
        instance = last_step[flavour].start(id=flavour)
        Gate(flavour).wait_until_reached()
        instance.pause()
        Gate(flavour).open()
        eventually(lambda instance=instance: fresh(instance).runner_id is None)
        assert (instance.status, history(instance)) == ("paused", {"do:last": "completed"})
        instance.resume()
        assert instance.result(30) == "done"


def test_one_ctrl_c_in_a_terminal_gives_supervised_runners_their_grace(start_runner):
    supervisor = start_runner("--processes", "2", modules=[__name__])
    eventually(lambda: supervisor.log.count(") started") == 2)
    instance = last_step["plain"].start(id="held")
    Gate("held").wait_until_reached()
    supervisor.signal_group(signal.SIGINT)
    supervisor.wait_for_log("Stopping")
    supervisor.wait_for_log("Stopped.")
    Gate("held").open()
    assert supervisor.wait() == 0
    assert history(instance) == {"do:last": "completed"}
