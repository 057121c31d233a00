import pytest

from django_workflows import FailedStepNotRetryable, WorkflowFailed
from django_workflows.models import WorkflowInstance
from tests.support.probes import CANCELLED, Calls, failure, status

pytestmark = pytest.mark.usefixtures("empty_registry", "harness")


@pytest.fixture
def calls():
    return Calls()


@pytest.fixture
def child(define, calls):
    @define
    async def child(event, step):
        await step.do("begin", calls.note, f"begin {event.payload}", undo=calls.undo)
        try:
            await step.sleep("work", f"{event.payload} h")
        finally:
            await step.sleep("wind down", "1 min")
        await step.do("end", calls.note, f"end {event.payload}")
        return event.payload * 10

    return child


def children(instance):
    return sorted(instance.children.all(), key=lambda child: child.params)


def statuses(instance):
    return [child.status for child in children(instance)]


def test_a_detached_child_starts_once_and_outlives_a_cancel(run, child):
    @run
    async def instance(event, step):
        ids = [await step.start("a", child, 1), await step.start("b", child.name, 2, id=7)]
        step.set_state(ids)
        await step.sleep("nap", "1 day")

    instance.cancel()
    assert failure(instance) == CANCELLED
    assert instance.state[1] == "7"
    assert [child.get(id).result() for id in instance.state] == [10, 20]
    assert instance.children.count() == 2


def test_outputs_come_in_the_order_of_the_params(run, child):
    @run
    async def instance(event, step):
        return (
            await step.invoke("one", child, 4),
            await step.invoke_many("many", child, [3, 1, 2]),
            await step.invoke_many("none", child, []),
        )

    assert instance.result() == (40, [30, 10, 20], [])


def test_the_limit_bounds_unfinished_children(run, child, harness, calls):
    @run
    async def instance(event, step):
        return await step.invoke_many("many", child, [5, 1, 2, 3], limit=2)

    children(instance)[1].send_event("an event does not start it early")
    harness.advance("30 min")
    assert calls == ["begin 5", "begin 1"]
    assert instance.result() == [50, 10, 20, 30]
    assert calls[2:] == ["end 1", "begin 2", "end 2", "begin 3", "end 5", "end 3"]


def test_many_children_cost_the_parent_two_passages(define, workflow_harness, settings):
    settings.WORKFLOWS = {"MAX_VALUE_SIZE": 1000}
    passages = []

    @define
    async def text(event, step):
        return "x" * 900

    @define
    async def parent(event, step):
        passages.append(event.timestamp)
        return len("".join(await step.invoke_many("many", text, range(60), limit=7)))

    assert parent.start().result() == 54_000
    assert len(passages) == 2


ENDINGS = {
    "terminated": WorkflowInstance.terminate,
    "cancelled": WorkflowInstance.cancel,
    "deleted": WorkflowInstance.delete,
}


@pytest.mark.parametrize("which", [0, 1], ids=["running", "held"])
@pytest.mark.parametrize("ending", ENDINGS)
def test_the_parent_hears_however_a_child_ends(run, child, ending, which):
    @run
    async def instance(event, step):
        outputs = await step.invoke_many("many", child, [1, 2, 3], limit=1, return_exceptions=True)
        return [each.status if isinstance(each, WorkflowFailed) else each for each in outputs]

    ENDINGS[ending](children(instance)[which])
    expected = [10, 20, 30]
    expected[which] = "deleted" if ending == "deleted" else "terminated"
    assert instance.result() == expected


def test_a_childs_error_reaches_the_parent(run, child, calls):
    calls.broken = {"begin 1"}

    @run
    async def instance(event, step):
        try:
            await step.invoke("one", child, 1)
        except WorkflowFailed as error:
            await step.sleep("replay", "1 h")
            return error.status, error.error

    assert instance.result() == ("errored", {"name": "Declined", "message": "begin 1"})


@pytest.mark.parametrize("revive", ["restart", "retry_failed_step"])
def test_a_child_that_is_revived_in_time_is_awaited_again(run, child, calls, harness, revive):
    calls.broken = {"begin 2"}

    @run
    async def instance(event, step):
        return await step.invoke_many("many", child, [1, 2])

    calls.broken.clear()
    getattr(children(instance)[1], revive)()
    assert instance.result() == [10, 20]


def test_a_retry_reaches_failed_children_and_grandchildren(define, run, child, calls):
    calls.broken = {"begin 1", "begin 3"}

    @define
    async def middle(event, step):
        return await step.invoke("child", child, event.payload)

    @run
    async def instance(event, step):
        return await step.invoke_many("many", middle, [1, 2, 3])

    assert failure(instance) == ("errored", "WorkflowFailed")
    assert "begin 1" in instance.error["message"]
    calls.broken.clear()
    instance.retry_failed_step()
    assert instance.result() == [10, 20, 30]
    assert calls.count("begin 2") == 1


def test_a_retry_keeps_to_the_limit(run, child, calls, harness):
    calls.broken = {"begin 1", "begin 2", "begin 3"}

    @run
    async def instance(event, step):
        return await step.invoke_many("many", child, [1, 2, 3], limit=1)

    calls.broken.clear()
    calls.clear()
    instance.retry_failed_step()
    assert instance.result() == [10, 20, 30]
    assert calls == ["begin 1", "end 1", "begin 2", "end 2", "begin 3", "end 3"]


def test_a_retry_revives_no_child_if_one_is_past_help(run, child, calls):
    calls.broken = {"begin 1", "end 2"}

    @run
    async def instance(event, step):
        return await step.invoke_many("many", child, [1, 2])

    assert failure(instance) == ("errored", "WorkflowFailed")
    with pytest.raises(FailedStepNotRetryable):
        instance.retry_failed_step()
    assert statuses(instance) == ["errored", "errored"]


def test_a_retry_leaves_children_whose_failures_were_returned(run, child, calls):
    calls.broken = {"begin 1"}

    @run
    async def instance(event, step):
        raise (await step.invoke_many("many", child, [1], return_exceptions=True))[0]

    instance.retry_failed_step()
    assert failure(instance) == ("errored", "WorkflowFailed")
    assert calls == ["begin 1"]


def test_a_cancelled_parent_waits_for_its_children_before_its_own_undo(run, child, calls):
    @run
    async def instance(event, step):
        await step.do("charge", calls.note, "charge", undo=calls.undo)
        await step.invoke_many("many", child, [1, 2, 3], limit=2)

    instance.cancel()
    assert failure(instance) == CANCELLED
    assert statuses(instance) == ["terminated"] * 3
    assert (sorted(calls[3:-1]), calls[-1]) == (["undo begin 1", "undo begin 2"], "undo charge")


def test_a_child_that_cleans_up_after_a_cancel_is_not_cancelled(run, child):
    @run
    async def instance(event, step):
        try:
            await step.sleep("nap", "1 day")
        finally:
            await step.invoke("clean up", child, 1)

    instance.cancel()
    assert failure(instance) == CANCELLED
    assert statuses(instance) == ["complete"]


def test_a_terminate_reaches_children_at_once_and_undoes_nothing(run, child, calls, harness):
    @run
    async def instance(event, step):
        await step.invoke_many("many", child, [1, 2], limit=1)

    instance.terminate()
    assert statuses(instance) == ["terminated"] * 2
    harness.advance("1 day")
    assert calls == ["begin 1"]


@pytest.mark.parametrize("id", [None, "named"])
@pytest.mark.parametrize("after", ["1 min", "1 day"])
def test_a_restarted_parent_gets_new_children(run, child, calls, harness, id, after):
    @run
    async def instance(event, step):
        return await step.invoke("one", child, 1, id=id)

    harness.advance(after)
    instance.restart()
    assert instance.result() == 10
    assert (calls.count("begin 1"), calls.count("end 1")) == (2, 1 + (after == "1 day"))


def test_a_child_awaited_by_a_loser_keeps_running(run, child):
    @run
    async def instance(event, step):
        many = lambda: step.invoke_many("many", child, [2, 3], limit=1)  # noqa: E731
        await step.race("race", many, lambda: step.sleep("nap", "1 h"))

    assert instance.result() is None
    assert [each.result() for each in children(instance)] == [20, 30]


@pytest.mark.parametrize("leave", ["delete", "restart"])
def test_no_child_waits_for_its_turn_after_its_parent_has_left(run, child, harness, leave):
    @run
    async def instance(event, step):
        many = lambda: step.invoke_many("many", child, [2, 3], limit=1)  # noqa: E731
        await step.race("race", many, lambda: step.sleep("nap", "1 h"))

    instance.result()
    running, held = children(instance)
    getattr(instance, leave)()
    harness.advance("1 day")
    assert (status(running), status(held)) == ("complete", "terminated")


@pytest.mark.parametrize("after", ["1 min", "1 day"])
def test_parents_share_a_child_by_its_id(define, child, calls, harness, after):
    @define
    async def parent(event, step):
        return await step.invoke("shared", child, event.payload, id="shared")

    first = parent.start(1)
    harness.advance(after)
    second = parent.start(2)
    assert (first.result(), second.result()) == (10, 10)
    assert calls == ["begin 1", "end 1"]


@pytest.mark.parametrize("ring", [1, 3])
def test_instances_cannot_await_each_other_in_a_ring(define, harness, ring):
    @define
    async def link(event, step):
        following = (event.payload + 1) % ring
        await step.invoke("next", link, following, id=following)

    assert failure(link.start(0, id=0))[0] == "errored"
    assert "would wait for itself" in link.get(0).error["message"]


def test_a_child_that_continues_as_new_is_awaited_to_its_end(define, run):
    @define
    async def countdown(event, step):
        if event.payload:
            await step.continue_as_new(event.payload - 1)
        return "lift-off"

    @run
    async def instance(event, step):
        return await step.invoke("count", countdown, 3)

    assert instance.result() == "lift-off"


def test_bad_params_start_no_child(run, child):
    @run
    async def instance(event, step):
        await step.invoke_many("many", child, [1, {2}])

    assert failure(instance) == ("errored", "UnstorableValue")
    assert children(instance) == []
