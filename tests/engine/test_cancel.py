import pytest

from django_workflows import Cancelled, InstanceTerminal, Retries, current_tx
from django_workflows.engine.changes import Finish
from tests.support.probes import CANCELLED, Calls, failure, history, status, unconsumed

pytestmark = pytest.mark.usefixtures("empty_registry", "harness")

PLACES = {
    "sleep": lambda step: step.sleep("here", "1 h"),
    "wait": lambda step: step.wait_for_event("here", type="go"),
    "retry": lambda step: step.do("here", Calls(0).note, 0, retries=Retries(1, "1 h")),
    "nested": lambda step: step.do("outer", lambda: step.sleep("here", "1 h")),
    "race": lambda step: step.race("race", lambda: step.wait_for_event("here", type="go")),
    "any": lambda step: step.any("any", lambda: step.sleep("here", "1 h")),
}


@pytest.mark.parametrize("paused", [False, True])
@pytest.mark.parametrize("place", PLACES)
def test_cancelled_is_raised_where_the_workflow_waits(run, harness, place, paused):
    calls = Calls()

    @run
    async def instance(event, step):
        await step.do("charge", calls.note, "charge", undo=calls.undo)
        try:
            await PLACES[place](step)
        except Exception:
            await step.do("caught", calls.note, "caught as an Exception")
        except Cancelled:
            await step.sleep("grace", "5 h")
            await step.do("clean up", calls.note, "clean up")
            return "carried on"

    if paused:
        instance.pause()
    instance.send_event("go")
    instance.cancel()
    harness.advance("2 h")
    instance.cancel()
    assert failure(instance) == CANCELLED
    assert instance.output is None
    assert calls == ["charge", "clean up", "undo charge"]
    assert unconsumed(instance) == ["go"]
    assert "waiting" not in history(instance).values()


def test_each_open_branch_hears_once_and_no_other_begins(run, harness):
    calls = Calls()

    @run
    async def instance(event, step):
        async def branch(hours):
            try:
                await step.sleep("nap", f"{hours} h")
            except Cancelled:
                await step.do("clean up", calls.note, hours)

        await step.map("naps", branch, [1, 5, 6, 7], limit=2)
        await step.do("after", calls.note, "after")

    harness.advance("2 h")
    instance.cancel()
    assert failure(instance) == CANCELLED
    assert sorted(calls) == [5, 6]


def test_a_callback_that_waits_may_clean_up_in_several_steps(run):
    calls = Calls()

    @run
    async def instance(event, step):
        async def outer():
            try:
                await step.sleep("nap", "1 h")
            finally:
                await step.do("first", calls.note, "first")
                await step.do("second", calls.note, "second")

        await step.do("outer", outer, retries=Retries(3, "1 s"))

    instance.cancel()
    assert failure(instance) == CANCELLED
    assert calls == ["first", "second"]


@pytest.mark.parametrize("is_last", [False, True])
def test_a_running_callback_finishes_and_is_undone(define, harness, is_last):
    calls = Calls()

    def charge():
        instance.cancel()
        current_tx().emit("a commit, in which the passage hears of the cancel")
        return calls.note(f"told: {current_tx().cancelled}")

    @define
    async def order(event, step):
        await step.do("charge", charge, undo=calls.undo)
        if not is_last:
            await step.do("ship", calls.note, "ship")

    instance = order.start()
    assert failure(instance) == CANCELLED
    assert calls == ["told: True", "undo told: True"]


@pytest.mark.parametrize("move", ["cancel", "pause"])
def test_a_move_that_lands_just_before_the_end_is_not_lost(define, harness, before_end, move):
    calls = Calls()

    @define
    async def order(event, step):
        return await step.do("charge", calls.note, "charge", undo=calls.undo)

    instance = order.start()
    before_end(Finish, getattr(instance, move))
    harness.run_until_idle()
    if move == "cancel":
        assert (failure(instance), calls) == (CANCELLED, ["charge", "undo charge"])
    else:
        assert status(instance) == "paused"
        instance.resume()
        assert (instance.result(), calls) == ("charge", ["charge"])


@pytest.mark.parametrize("delay", [None, "1 day"])
def test_an_instance_that_has_not_begun_runs_no_step(define, harness, delay):
    calls = Calls()

    @define
    async def order(event, step):
        await step.map("all", lambda each: step.do("charge", calls.note, each), "ab")

    instance = order.start(delay=delay)
    instance.cancel()
    harness.run_until_idle()
    assert (status(instance), calls) == ("terminated", [])
    with pytest.raises(InstanceTerminal):
        instance.cancel()
    instance.restart()
    assert (instance.result(), sorted(calls)) == (None, ["a", "b"])


def test_a_failed_clean_up_does_not_skip_the_undo(run):
    calls = Calls("clean up")

    @run
    async def instance(event, step):
        await step.do("charge", calls.note, "charge", undo=calls.undo)
        try:
            await step.sleep("nap", "1 h")
        finally:
            await step.do("clean up", calls.note, "clean up")

    instance.cancel()
    assert failure(instance) == CANCELLED
    assert calls == ["charge", "clean up", "undo charge"]


def test_a_complete_instance_cannot_be_cancelled(run):
    @run
    async def instance(event, step):
        return 1

    with pytest.raises(InstanceTerminal):
        instance.cancel()
    assert instance.result() == 1
