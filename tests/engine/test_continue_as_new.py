from functools import partial

import pytest

from django_workflows.engine.changes import Continue
from tests.support.probes import CANCELLED, Calls, failure, history, status

pytestmark = pytest.mark.usefixtures("empty_registry", "harness")


@pytest.fixture
def calls():
    return Calls()


@pytest.fixture
def agent(define, calls):
    @define
    async def agent(event, step):
        message = await step.wait_for_event("message", type="message")
        if message.payload == "stop":
            return event.payload
        await step.do("answer", calls.note, message.payload, undo=calls.undo)
        try:
            await step.continue_as_new([*event.payload, message.payload])
        finally:
            await step.do("never", calls.note, "after the end of the run")

    return agent


def test_each_run_has_an_empty_history_and_the_unconsumed_events(agent, harness, calls):
    instance = agent.start([])
    for text in "ab":
        instance.send_event("message", text)
    instance.send_event("other")
    harness.run_until_idle()

    assert (status(instance), instance.run_generation, instance.params) == (
        "waiting",
        3,
        ["a", "b"],
    )
    assert history(instance) == {"waitForEvent:message": "waiting"}
    assert [event.type for event in instance.events.all()] == ["other"]
    instance.send_event("message", "stop")
    assert instance.result() == calls == ["a", "b"]


def test_an_event_id_is_remembered_for_a_week_across_runs(agent, harness, calls):
    instance = agent.start([])
    for text in "aab":
        instance.send_event("message", text, event_id=text)
        harness.advance("4 days")
    assert calls == ["a", "b"]
    assert [event.event_id for event in instance.events.all()] == ["b"]


@pytest.mark.parametrize("news", ["event", "pause", "cancel", "terminate"])
def test_news_that_races_the_end_of_a_run_is_not_lost(agent, harness, calls, before_end, news):
    instance = agent.start([])
    send = partial(instance.send_event, "message", "stop")
    before_end(Continue, send if news == "event" else getattr(instance, news))
    instance.send_event("message", "a")
    harness.run_until_idle()

    expected = {
        "event": ("complete", 2, ["a"]),
        "pause": ("paused", 2, ["a"]),
        "cancel": ("terminated", 1, ["a", "undo a"]),
        "terminate": ("terminated", 1, ["a"]),
    }
    assert (status(instance), instance.run_generation, calls) == expected[news]


def test_earlier_runs_are_not_undone(agent, harness, calls):
    instance = agent.start([])
    instance.send_event("message", "a")
    harness.run_until_idle()
    instance.cancel()
    assert (failure(instance), calls) == (CANCELLED, ["a"])


@pytest.mark.parametrize("place", ["do", "all"])
def test_it_is_refused_outside_the_body(run, place):
    @run
    async def instance(event, step):
        await getattr(step, place)("outer", lambda: step.continue_as_new())

    assert failure(instance) == ("errored", "WorkflowUsageError")
    assert instance.run_generation == 1
