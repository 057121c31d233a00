from datetime import timedelta
from decimal import Decimal

import pytest

from django_workflows import (
    InstanceNotFound,
    InstanceTerminal,
    InvalidName,
    ReceivedEvent,
    Retries,
    UnstorableValue,
    WaitForEventTimeoutError,
    WorkflowFailed,
)
from tests.support.probes import Declined, assert_errored, fresh, history, write, written


async def approval(event, step):
    try:
        return (await step.wait_for_event("first", type="go", timeout="1 h")).payload
    except WaitForEventTimeoutError:
        return "late", (await step.wait_for_event("second", type="go")).payload


def consumers(instance):
    return [(event.payload, event.consumed_by) for event in instance.events.all()]


def test_each_wait_takes_the_oldest_unconsumed_event_of_its_type(define, harness):
    @define
    async def flow(event, step):
        return [(await step.wait_for_event("w", type=kind)).payload for kind in "aba"]

    instance = flow.start()
    for payload, kind in enumerate("baaa"):
        instance.send_event(kind, payload)
    assert instance.result() == [1, 0, 2]
    keys = ["waitForEvent:w#1", "waitForEvent:w", "waitForEvent:w#2", None]
    assert consumers(instance) == list(enumerate(keys))


def test_a_received_event_is_storable(define, harness):
    @define
    async def flow(event, step):
        received = await step.wait_for_event("w", type="go")
        return await step.do("keep", lambda: received)

    instance = flow.start(id=7)
    flow.send_event(7, "go", {"total": Decimal(1)})
    sent_at = instance.events.get().created_at
    assert instance.result() == ReceivedEvent("go", {"total": Decimal(1)}, sent_at)


def test_a_wait_with_a_key_takes_only_that_key(run, workflow_harness):
    @run
    async def instance(event, step):
        keyed = await step.wait_for_event("keyed", type="go", key=2)
        return keyed.payload, (await step.wait_for_event("any", type="go")).payload

    instance.send_event("go", "stale", key="1")
    instance.send_event("go", "keyless")
    workflow_harness.advance("1000 days")
    assert fresh(instance).status == "waiting"
    instance.send_event("go", "wanted", key="2")
    assert instance.result() == ("wanted", "stale")


def test_an_event_in_time_is_delivered_however_late_the_runner(run, workflow_harness):
    instance = run(approval)
    instance.pause()
    workflow_harness.advance("59 min")
    instance.send_event("go", "in time")
    workflow_harness.advance("1 day")
    instance.resume()
    assert instance.result() == "in time"


def test_a_late_event_stays_for_the_next_wait(run, workflow_harness):
    instance = run(approval)
    instance.pause()
    workflow_harness.advance("61 min")
    instance.send_event("go", "too late")
    instance.resume()
    assert instance.result() == ("late", "too late")
    assert consumers(instance) == [("too late", "waitForEvent:second")]


def test_a_timeout_replays_as_one_for_ever(run, workflow_harness):
    instance = run(approval)
    workflow_harness.advance("1 h")
    assert history(instance) == {"waitForEvent:first": "errored", "waitForEvent:second": "waiting"}
    instance.send_event("go", 1)
    assert instance.result() == ("late", 1)


def test_a_zero_timeout_takes_what_is_buffered(define, harness):
    @define
    async def flow(event, step):
        taken = []
        while True:
            try:
                taken.append((await step.wait_for_event("w", type="go", timeout="0 s")).payload)
            except WaitForEventTimeoutError:
                return taken

    instance = flow.start()
    instance.send_event("go", 1)
    instance.send_event("go", 2)
    assert instance.result() == [1, 2]


def test_a_timeout_does_not_retry_the_step_around_it(run, workflow_harness):
    @run
    async def instance(event, step):
        async def outer():
            await step.wait_for_event("w", type="go", timeout=timedelta(hours=1))

        await step.do("outer", outer, retries=Retries(3, "1 s"))

    workflow_harness.advance("1 h")
    assert_errored(instance, "WaitForEventTimeoutError", "'go'")
    assert instance.steps.get(key="do:outer").attempts == 1


def test_on_consume_writes_once(define, harness):
    @define
    async def flow(event, step):
        await step.wait_for_event("w", type="go", on_consume=lambda got: write(got.payload))
        await step.sleep("nap", "1 s")

    instance = flow.start()
    instance.send_event("go", "approved")
    instance.result()
    assert written() == ["approved"]


def test_if_on_consume_raises_the_wait_fails_and_the_event_stays(define, harness):
    def refuse(received):
        write("row")
        raise Declined("not this one")

    @define
    async def flow(event, step):
        try:
            await step.wait_for_event("picky", type="go", on_consume=refuse)
        except Declined as error:
            return error.args, (await step.wait_for_event("next", type="go")).payload

    instance = flow.start()
    instance.send_event("go", 1)
    assert instance.result() == (("not this one",), 1)
    assert written() == []


def test_a_repeated_event_id_is_a_no_op_even_after_the_end(run):
    instance, other = run(approval), run(approval)
    instance.send_event("go", 1, event_id="hook-1")
    instance.send_event("go", 2, event_id="hook-1")
    other.send_event("go", 3, event_id="hook-1")
    assert (instance.result(), other.result()) == (1, 3)
    instance.send_event("go", 4, event_id="hook-1")
    assert consumers(instance) == [(1, "waitForEvent:first")]


@pytest.mark.parametrize("status", ["complete", "terminated"])
def test_an_ended_instance_takes_no_new_event(run, workflow_harness, status):
    instance = run(approval)
    instance.send_event("go")
    instance.result() if status == "complete" else instance.terminate()
    with pytest.raises(InstanceTerminal, match=status):
        instance.send_event("go", event_id="new")
    assert instance.events.count() == 1


def test_an_errored_instance_buffers_events(run, workflow_harness):
    @run
    async def instance(event, step):
        return (await step.wait_for_event("w", type="go", timeout="1 s")).payload

    with pytest.raises(WorkflowFailed):
        instance.result()
    workflow_harness.advance("1 h")
    instance.send_event("go", 1)
    workflow_harness.run_until_idle()
    assert fresh(instance).status == "errored"
    instance.retry_failed_step()
    assert instance.result() == 1


def test_bad_events_store_nothing(define, db):
    flow = define(approval)
    instance = flow.start()
    for arguments in ({"type": ""}, {"type": "a\0"}, {"key": ""}, {"event_id": ["x"]}):
        with pytest.raises(InvalidName):
            instance.send_event(**{"type": "go"} | arguments)
    with pytest.raises(UnstorableValue, match="payload"):
        instance.send_event("go", float("nan"))
    with pytest.raises(InstanceNotFound, match="'absent'"):
        flow.send_event("absent", "go")
    assert consumers(instance) == []
