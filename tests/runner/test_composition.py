"""What only real runners can show: overlap, slots and crashes."""

import random
import signal
import time
from contextlib import suppress
from functools import partial

import pytest
from django.db import transaction

from django_workflows import InstanceTerminal, NonRetryableError, Retries, current_tx
from django_workflows.models import WorkflowInstance
from tests.engine.programs import Generator, check_promises, interpret
from tests.support.flavours import FLAVOURS, in_both_flavours
from tests.support.journal import Gate, Journal
from tests.support.probes import CANCELLED, Declined, failure, history, status
from tests.support.waiting import eventually
from tests.testapp.models import Entry

SOON = 60
QUICK_RESCUE = {"RUNNER_TIMEOUT": "2 s"}


def note(flavour, label):
    Journal(flavour).record(label)
    return label


def held(flavour, label):
    Gate(f"{flavour} {label}").pass_through()
    return note(flavour, label)


def start_both(workflows):
    """One runner serves both flavours, each with a journal and gates under its own name."""
    return {flavour: workflows[flavour].start(flavour) for flavour in FLAVOURS}


@pytest.fixture
def runner(start_runner):
    return partial(start_runner, modules=[__name__])


@in_both_flavours("composition-overlap")
async def overlap(event, step):
    def flaky():
        if current_tx().attempt < 3:
            raise Declined
        return note(event.payload, "flaky")

    async def wait():
        received = await step.wait_for_event("wait", type="go")
        return await step.do("after", note, event.payload, received.payload)

    return await step.all(
        "three",
        wait,
        lambda: step.do("slow", held, event.payload, "slow"),
        lambda: step.do("flaky", flaky, retries=Retries(2, "20 ms")),
    )


def test_a_wait_a_slow_step_and_a_retrying_step_overlap(runner):
    runner()
    for flavour, instance in start_both(overlap).items():
        journal, gate = Journal(flavour), Gate(f"{flavour} slow")
        gate.wait_until_reached()
        eventually(lambda journal=journal: journal.lines() == ["flaky"])
        instance.send_event("go", "event")
        eventually(lambda journal=journal: journal.lines() == ["flaky", "event"])
        gate.open()
        assert instance.result(SOON) == ["event", "slow", "flaky"]
        assert (journal.lines(), len(gate.arrivals())) == (["flaky", "event", "slow"], 1)


@in_both_flavours("composition-outrun")
async def outrun(event, step):
    async def loser():
        await step.do("slow", held, event.payload, "slow", undo=partial(note, event.payload))
        await step.do("next", note, event.payload, "next")

    await step.race("race", loser, lambda: step.wait_for_event("wait", type="go"))
    await step.do("after", note, event.payload, "after")
    if (await step.wait_for_event("verdict", type="verdict")).payload == "fail":
        raise NonRetryableError("no")
    return "won"


@pytest.mark.parametrize("verdict", ["pass", "fail"])
def test_a_race_goes_on_without_its_loser_but_an_undo_waits_for_it(runner, verdict):
    runner()
    for flavour, instance in start_both(outrun).items():
        journal, gate = Journal(flavour), Gate(f"{flavour} slow")
        gate.wait_until_reached()
        instance.send_event("go")
        eventually(lambda journal=journal: journal.lines() == ["after"])
        instance.send_event("verdict", verdict)
        if verdict == "pass":
            assert instance.result(SOON) == "won"
        eventually(lambda i=instance: history(i).get("waitForEvent:verdict") == "completed")
        gate.open()
        eventually(lambda i=instance: WorkflowInstance.objects.get(pk=i.pk).runner_id is None)
        assert status(instance) == ("complete" if verdict == "pass" else "errored")
        assert journal.lines() == ["after", "slow"] + ["slow"] * (verdict == "fail")


@in_both_flavours("composition-deep")
async def deep(event, step):
    async def level(widths, path):
        if not widths:
            return await step.do("leaf", note, event.payload, path, timeout="1 min")
        return await step.map("level", lambda n: level(widths[1:], f"{path}{n}"), range(widths[0]))

    return await step.do("outer", level, [4, 5, 5], "")


def test_a_hundred_branches_three_deep_complete_on_two_threads(runner):
    runner("--concurrency", 2)
    expected = [[[f"{a}{b}{c}" for c in range(5)] for b in range(5)] for a in range(4)]
    for flavour, instance in start_both(deep).items():
        assert instance.result(SOON) == expected
        lines = Journal(flavour).lines()
        assert len(lines) == len(set(lines)) == 100


@in_both_flavours("composition-wide")
async def wide(event, step):
    return await step.map("wide", lambda _: step.do("leaf", held, "wide", "leaf"), range(3))


@pytest.mark.parametrize("flavour", FLAVOURS)
def test_a_parent_takes_no_slot_from_its_branches(runner, flavour):
    runner("--concurrency", 2)
    instance, gate = wide[flavour].start(), Gate("wide leaf")
    gate.wait_until_reached(2)
    assert len(gate.arrivals()) == 2
    gate.open()
    assert instance.result(SOON) == ["leaf"] * 3


@in_both_flavours("composition-saga")
async def saga(event, step):
    def undo(label):
        return (held if label == "b" else note)(event.payload, f"undo {label}")

    for label in "abc":
        await step.do(label, str, label, undo=undo)
    await step.wait_for_event("verdict", type="never", timeout="1 ms")


def test_undoing_goes_on_in_order_after_a_sigkill(runner):
    first = runner(workflows_settings=QUICK_RESCUE)
    instances = start_both(saga)
    for flavour in FLAVOURS:
        Gate(f"{flavour} undo b").wait_until_reached()
    first.signal_group(signal.SIGKILL)
    first.wait()
    runner(workflows_settings=QUICK_RESCUE)
    for flavour, instance in instances.items():
        Gate(f"{flavour} undo b").open()
        assert failure(instance, SOON) == ("errored", "WaitForEventTimeoutError")
        assert Journal(flavour).lines() == ["undo c", "undo b", "undo a"]


@in_both_flavours("composition-long-import")
async def long_import(event, step):
    def work():
        tx = current_tx()
        with transaction.atomic():
            Entry.objects.create(label="row")
            tx.emit("from a transaction")
        tx.emit("begun")
        eventually(lambda: tx.cancelled, SOON)
        return "stopped"

    await step.do("work", work, undo=partial(note, event.payload))


def test_progress_shows_while_a_step_runs_and_a_cancel_tells_it_to_stop(runner):
    runner()
    for flavour, instance in start_both(long_import).items():
        eventually(lambda instance=instance: instance.emissions.count() == 2)
        assert [each.payload for each in instance.emissions.all()] == [
            "from a transaction",
            "begun",
        ]
        instance.cancel()
        assert failure(instance, SOON) == CANCELLED
        assert Journal(flavour).lines() == ["stopped"]


@in_both_flavours("composition-tally")
async def tally(event, step):
    message = await step.wait_for_event("message", type="message")
    if message.payload is None:
        return event.payload
    return await step.continue_as_new([*event.payload, message.payload])


def test_no_event_is_lost_or_repeated_while_runs_follow_each_other(runner):
    runner()
    for flavour in FLAVOURS:
        instance = tally[flavour].start([])
        for number in range(25):
            for _ in range(2):
                instance.send_event("message", number, event_id=number)
            if number % 5 == 0:
                eventually(lambda i=instance: not i.events.filter(consumed_by=None).exists())
        instance.send_event("message")
        assert instance.result(SOON) == list(range(25))


def test_a_hook_is_delivered_after_a_crash(start_runner):
    modules = [__name__, "tests.runner.slow_hook"]
    runner = partial(start_runner, modules=modules, workflows_settings=QUICK_RESCUE)
    first = runner()
    tally["plain"].start(["output"], id="id").send_event("message")
    Gate("hook").wait_until_reached()
    first.signal_group(signal.SIGKILL)
    first.wait()
    Gate("hook").open()
    runner()
    eventually(lambda: WorkflowInstance.objects.count() == 1, SOON)
    assert Journal("hook").lines() == [["id", "complete", ["output"]]]


def test_generated_workflows_keep_their_promises_while_they_are_steered(runner):
    runners = [runner("--concurrency", 3), runner()]
    pick, roots = random.Random(1), []
    for seed in range(40):
        params = {"path": f"root{seed}", "program": Generator(seed, longest=0.05).program()}
        roots.append(interpret[FLAVOURS[seed % 2]].start(params))
    eventually(lambda: WorkflowInstance.objects.exclude(started_at=None).exists())
    for number in range(120):
        root = pick.choice(roots)
        with suppress(InstanceTerminal):
            root.send_event(pick.choice("xyz"), number)
            if number % 8 == 0:
                root.cancel()
            elif number % 3 == 0:
                root.pause()
                root.resume()
        time.sleep(0.002)

    unfinished = WorkflowInstance.objects.filter(completed_at=None)
    owned = WorkflowInstance.objects.exclude(runner_id=None)
    eventually(lambda: not (unfinished | owned).exists(), SOON)
    for instance in WorkflowInstance.objects.all():
        check_promises(instance)
    for each in runners:
        assert "failed inside the runner" not in each.log
        assert "never retrieved" not in each.log


@in_both_flavours("composition-busy")
async def busy(event, step):
    await step.do("charge", str, "charge", undo=partial(note, event.payload))
    await step.all(
        "all",
        lambda: step.do("slow", held, event.payload, "slow", undo=partial(note, event.payload)),
        lambda: step.invoke("child", tally[event.payload], []),
        lambda: step.race("race", lambda: step.wait_for_event("wait", type="go")),
    )


def test_a_cancel_reaches_every_branch_while_one_is_running(runner):
    runner()
    for flavour, instance in start_both(busy).items():
        gate = Gate(f"{flavour} slow")
        gate.wait_until_reached()
        child = eventually(instance.children.first)
        instance.cancel()
        assert failure(child, SOON) == CANCELLED
        gate.open()
        assert failure(instance, SOON) == CANCELLED
        assert Journal(flavour).lines() == ["slow", "slow", "charge"]
        assert "waiting" not in history(instance).values()


@in_both_flavours("composition-brood")
async def brood(event, step):
    return await step.invoke_many("children", worker[event.payload], range(30), limit=4)


@in_both_flavours("composition-worker")
async def worker(event, step):
    await step.atomic("write", lambda: Entry.objects.create(label=event.instance_id).pk)
    return await step.do("work", held if event.payload == 10 else note, "brood", event.payload)


def test_children_start_once_and_are_joined_across_a_sigkill(runner):
    first = runner(workflows_settings=QUICK_RESCUE)
    parents = start_both(brood)
    Gate("brood 10").wait_until_reached(2)
    first.signal_group(signal.SIGKILL)
    first.wait()
    Gate("brood 10").open()
    for _ in range(2):
        runner(workflows_settings=QUICK_RESCUE)
    assert [parent.result(SOON) for parent in parents.values()] == [list(range(30))] * 2
    assert Entry.objects.count() == Entry.objects.values("label").distinct().count() == 60
