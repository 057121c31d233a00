"""An async workflow's plain callback may wait long for a thread. It must not start regardless."""

import pytest

from django_workflows import workflow
from django_workflows.models import WorkflowRunner
from tests.support.journal import Gate, Journal
from tests.support.probes import fresh
from tests.support.waiting import eventually

runs = Journal()


@workflow("queued.hog")
def hog(event, step):
    step.do("hold the only thread", Gate("hog").pass_through)


@workflow("queued.caller")
async def caller(event, step):
    await getattr(step, event.payload)("call", runs.record, event.instance_id)


@pytest.fixture
def queued(start_runner):
    runner = start_runner("--concurrency=1", modules=[__name__])
    hog.start()
    Gate("hog").wait_until_reached()
    ids = [f"{kind} {number}" for kind in ("do", "atomic") for number in (1, 2, 3)]
    instances = [caller.start(id.split()[0], id=id) for id in ids]
    beats = set()

    def has_waited_a_whole_beat():
        row = WorkflowRunner.objects.get()
        if len(row.activity) > len(instances):
            beats.add(row.heartbeat_at)
        return len(beats) > 1

    eventually(has_waited_a_whole_beat)
    return runner, instances


def test_not_after_a_pause_a_cancel_or_a_termination(queued):
    _, instances = queued
    for instance, verb in zip(instances, ["pause", "cancel", "terminate"] * 2, strict=True):
        getattr(instance, verb)()
    Gate("hog").open()
    caller.start("do", id="last in the queue").result(30)
    eventually(lambda: all(fresh(each).status in ("paused", "terminated") for each in instances))
    assert runs.lines() == ["last in the queue"]


def test_not_after_sigterm(queued):
    runner, instances = queued
    runner.terminate()
    runner.wait_for_log("Stopping")
    Gate("hog").open()
    assert runner.wait() == 0
    assert runs.lines() == []
    assert {(fresh(each).status, each.runner_id) for each in instances} == {("active", None)}
