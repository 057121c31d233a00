import pytest
from asgiref.sync import async_to_sync
from django.template import Context, Template

from django_workflows import (
    InstanceNotErrored,
    InstanceNotFound,
    InstanceTerminal,
    InvalidDuration,
    Retries,
    WorkflowFailed,
    current_tx,
)
from django_workflows.models import WorkflowEvent, WorkflowInstance, WorkflowStep
from tests.support.probes import Declined, Flaky, assert_errored, fresh, history, write, written


@pytest.fixture(params=["instance", "async instance", "queryset", "async queryset"])
def steer(request):
    """Makes a steering call in each of its four forms."""

    def steer(instance, verb, *args):
        on_queryset = "queryset" in request.param
        target = WorkflowInstance.objects.filter(pk=instance.pk) if on_queryset else instance
        if "async" in request.param:
            changed = async_to_sync(getattr(target, f"a{verb}"))(*args)
        else:
            changed = getattr(target, verb)(*args)
        if on_queryset:
            assert changed == 1
            instance.refresh_from_db()

    return steer


async def order(event, step):
    step.set_state("begun")
    await step.atomic("first", write, "first")
    await step.sleep("nap", "1 h")
    received = await step.wait_for_event("w", type="go")
    if received.payload == "fail":
        raise Declined
    return event.payload, received.payload


@pytest.fixture
def instances(define, workflow_harness):
    """One instance in each status."""
    flow = define(order)
    found = {name: flow.start(name) for name in ("waiting", "paused", "complete", "errored")}
    found["complete"].send_event("go")
    found["errored"].send_event("go", "fail")
    workflow_harness.advance("1 h")
    found |= {name: flow.start(name) for name in ("active", "terminated")}
    found["paused"].pause()
    found["terminated"].terminate()
    assert [fresh(each).status for each in found.values()] == list(found)
    return found


def test_a_paused_instance_buffers_events_and_its_deadlines_run(run, workflow_harness, steer):
    instance = run(order)
    steer(instance, "pause")
    assert instance.status == "paused"
    instance.pause()
    instance.send_event("go", 1)
    workflow_harness.advance("2 h")
    assert (fresh(instance).status, history(instance)["sleep:nap"]) == ("paused", "waiting")
    steer(instance, "resume")
    instance.resume()
    workflow_harness.run_until_idle()
    assert fresh(instance).output == (None, 1)


def test_resuming_does_not_cut_a_sleep_short(run, workflow_harness):
    instance = run(order)
    instance.pause()
    instance.resume()
    workflow_harness.advance("59 min")
    assert (fresh(instance).status, history(instance)["sleep:nap"]) == ("waiting", "waiting")


def test_a_step_that_pauses_its_instance_is_the_last_to_run(define, workflow_harness):
    @define
    async def flow(event, step):
        await step.do("pause", lambda: flow.get(event.instance_id).pause())
        await step.do("next", write, "next")

    instance = flow.start()
    workflow_harness.run_until_idle()
    assert (fresh(instance).status, history(instance)) == ("paused", {"do:pause": "completed"})
    instance.resume()
    instance.result()
    assert written() == ["next"]


def test_terminate_abandons_waits(run, workflow_harness, steer):
    instance = run(order)
    steer(instance, "terminate")
    assert instance.status == "terminated"
    workflow_harness.advance("2 h")
    assert fresh(instance).status == "terminated"
    assert history(instance) == {"do:first": "completed", "sleep:nap": "abandoned"}


@pytest.mark.parametrize("fails", [False, True])
def test_a_step_that_terminates_its_instance_records_nothing(define, workflow_harness, fails):
    reached = []

    def callback():
        flow.get("a").terminate()
        if fails:
            current_tx().on_terminal_error(write, "row")
            raise Declined

    @define
    async def flow(event, step):
        try:
            await step.do("work", callback)
        except Declined:
            reached.append("handler")
        reached.append("end")

    instance = flow.start(id="a")
    workflow_harness.run_until_idle()
    assert fresh(instance).status == "terminated"
    assert (history(instance), written(), reached) == ({}, [], [])


@pytest.mark.parametrize("verb", ["pause", "resume", "terminate"])
def test_a_finished_instance_refuses(instances, verb):
    for status in ("complete", "errored", "terminated"):
        with pytest.raises(InstanceTerminal, match=status):
            getattr(instances[status], verb)()
        assert fresh(instances[status]).status == status


@pytest.mark.parametrize(
    ("verb", "changes"),
    [
        ("pause", {"active": "paused", "waiting": "paused"}),
        ("resume", {"paused": "active"}),
        ("terminate", dict.fromkeys(["active", "waiting", "paused"], "terminated")),
        ("retry_failed_step", {"errored": "active"}),
    ],
)
def test_a_bulk_call_skips_what_it_does_not_apply_to(instances, verb, changes):
    assert getattr(WorkflowInstance.objects.all(), verb)() == len(changes)
    statuses = {before: fresh(instance).status for before, instance in instances.items()}
    assert statuses == {status: status for status in instances} | changes


def test_a_bulk_call_takes_any_queryset_of_any_size(define, db):
    define(order).start_batch({"id": number} for number in range(1100))
    everything = WorkflowInstance.objects.all()
    assert everything.order_by("-pk")[:10].pause() == 10
    assert everything.filter(events__isnull=True).distinct().terminate() == 1100
    assert everything.none().restart() == 0


def test_restart_from_any_status(instances, steer):
    for status, instance in instances.items():
        steer(instance, "restart")
        assert (instance.status, instance.run_generation, instance.params) == ("active", 2, status)
        assert instance.state is instance.output is instance.error is None
    assert not WorkflowStep.objects.exists()
    assert not WorkflowEvent.objects.exists()
    instances["errored"].send_event("go", 1)
    assert instances["errored"].result() == ("errored", 1)


def test_restart_frees_event_ids_and_runs_every_step_again(run):
    instance = run(order)
    for payload in (1, 2):
        instance.send_event("go", payload, event_id="same")
        assert instance.result() == (None, payload)
        instance.restart()
    assert written() == ["first", "first"]


def test_retry_gives_the_failed_path_one_more_attempt(run, workflow_harness, steer):
    caught, done, flaky = Flaky(), Flaky(0), Flaky(4)

    @run
    async def instance(event, step):
        async def outer():
            await step.do("done", done)
            return await step.do("flaky", flaky, retries=Retries(2, "0 s"))

        with pytest.raises(Declined):
            await step.do("caught", caught)
        return await step.do("outer", outer)

    steer(instance, "retry_failed_step")
    assert instance.error is None
    workflow_harness.run_until_idle()
    assert_errored(instance, "Declined")
    assert flaky.calls == 4
    steer(instance, "retry_failed_step", "1 h")
    workflow_harness.advance("59 min")
    assert (fresh(instance).status, flaky.calls) == ("waiting", 4)
    assert instance.result() == 5
    assert (caught.calls, done.calls, instance.run_generation) == (1, 1, 1)


@pytest.mark.parametrize("chain", ["from", "during"])
def test_retry_finds_the_step_behind_a_wrapped_error(run, chain):
    flaky = Flaky(1)

    @run
    async def instance(event, step):
        try:
            return await step.do("work", flaky)
        except Declined as error:
            if chain == "from":
                raise ValueError("wrapped") from error
            raise ValueError("a bug in the handler")  # noqa: B904

    instance.retry_failed_step()
    if chain == "from":
        assert instance.result() == 2
    else:
        # The handler may have acted on the failure already, so that stands.
        with pytest.raises(WorkflowFailed, match="handler"):
            instance.result()
        assert flaky.calls == 1


def test_retry_gives_a_timed_out_wait_a_fresh_deadline(run, workflow_harness):
    @run
    async def instance(event, step):
        await step.wait_for_event("w", type="go", timeout="1 h")

    workflow_harness.advance("1 day")
    instance.retry_failed_step()
    workflow_harness.advance("59 min")
    assert fresh(instance).status == "waiting"
    workflow_harness.advance("1 min")
    assert_errored(instance, "WaitForEventTimeoutError")


def test_retry_offers_the_event_to_on_consume_again(run, workflow_harness):
    flaky = Flaky(1)

    @run
    async def instance(event, step):
        return (await step.wait_for_event("w", type="go", on_consume=lambda _: flaky())).payload

    instance.send_event("go", 7)
    workflow_harness.run_until_idle()
    instance.retry_failed_step()
    assert instance.result() == 7


def test_retry_replays_after_a_bug_in_the_body(run):
    bug = Flaky(1)

    @run
    async def instance(event, step):
        await step.do("work", write, "row")
        return bug()

    instance.retry_failed_step()
    assert (instance.result(), written()) == (2, ["row"])


def test_only_an_errored_instance_is_retried(instances):
    errored = instances.pop("errored")
    with pytest.raises(InvalidDuration):
        errored.retry_failed_step(5)
    assert fresh(errored).status == "errored"
    for status, instance in instances.items():
        with pytest.raises(InstanceNotErrored, match=status):
            instance.retry_failed_step()


def test_deleting_takes_the_history_too(run):
    instance = run(order)
    instance.send_event("go")
    WorkflowInstance.objects.get().delete()
    assert not WorkflowStep.objects.exists()
    assert not WorkflowEvent.objects.exists()
    for verb in ("pause", "resume", "terminate", "restart", "retry_failed_step"):
        with pytest.raises(InstanceNotFound):
            getattr(instance, verb)()


def test_a_template_cannot_steer(run):
    instance = run(order)
    context = Context({"one": instance, "all": WorkflowInstance.objects.all()})
    for verb in ("pause", "terminate", "restart", "delete"):
        Template(f"{{{{ one.{verb} }}}}{{{{ all.{verb} }}}}").render(context)
    assert fresh(instance).status == "waiting"
