"""The workflows that the release left in flight, each with the script that took it there.

The stored histories replay against this code. A change to a name, or to the steps that a workflow
takes, needs new data from `generate.py`. Only child processes import this module, because its
hooks and schedules would reach every other test.
"""

import asyncio
import socketserver
import threading
from dataclasses import dataclass, field
from datetime import timedelta
from decimal import Decimal
from functools import cache, partial

from django.utils import timezone

from django_workflows import (
    Action,
    Cancelled,
    Limit,
    Rate,
    Retries,
    Sleep,
    WaitForEventTimeoutError,
    WaitForSignal,
    WorkflowFailed,
    declare_workflow,
    on_restarted,
    on_terminal,
    schedule,
    workflow,
)
from tests.support.flavours import FLAVOURS, flavoured
from tests.testapp.models import Entry

from .callbacks import (
    UPGRADED,
    Declined,
    Run,
    ahang,
    fail,
    fail_in_transaction,
    hang,
    log,
    put_off,
    refuse,
    stream,
    succeed,
    write,
)
from .scripts import (
    CANCEL,
    ERRORED,
    GO,
    PAUSE,
    RESTART,
    RESUME,
    RETRIES,
    RETRY,
    TERMINATE,
    WAITING,
    called,
    other,
    recorded,
    send,
    send_to_children,
    status,
)
from .values import VALUES, Colour, Order, describe

NEVER = timedelta(days=200_000)
HOURLY = Retries(3, "1 hour")
ASYNC = ["async"]


@dataclass
class Case:
    """One instance."""

    workflow: object
    params: object = None
    start: dict = field(default_factory=dict)
    late: bool = False
    """Started only once the release's runner is dead."""
    before: tuple = (WAITING,)
    """Played while the release's runner lives."""
    between: tuple = ()
    """Played by the release once its runner is dead."""
    after: tuple = ()
    """Played after the upgrade. The runner starts at the first condition that does not hold."""
    stays: str | None = None
    """Its status at the end, if it must not finish."""


CASES = {}


def define(body, flavours=FLAVOURS, *, name=None, **options):
    """Register `body(run, step)` as a workflow of each flavour."""

    async def adapted(event, step):
        return await body(Run(event, step), step)

    name = name or body.__name__.replace("_", "-")
    return {each: flavoured(each, f"{name}-{each}", adapted, **options) for each in flavours}


def add(name, workflows, **script):
    for flavour, each in workflows.items():
        CASES[f"{name}-{flavour}"] = Case(each, **script)


def case(flavours=FLAVOURS, **script):
    """Define a workflow that has one instance of each flavour."""
    return lambda body: add(body.__name__.replace("_", "-"), define(body, flavours), **script)


def flavour_of(run):
    return run.id.rpartition("-")[2]


# Starts, sleeps and events


@define
async def chain(run, step):
    first = await run.do("first", undo=succeed)
    step.set_state({"at": "the wait"})
    received = await run.wait()
    return [first, received.payload, await step.atomic("last", succeed, run.id, "last")]


add("not-started", chain, late=True, after=[GO])
add("delayed", chain, start={"delay": "1 hour", "priority": 3}, after=[GO])
add("delayed-for-long", chain, start={"delay": NEVER}, stays="waiting")
add("awaiting", chain, after=[other("asleep-plain", "complete"), send("go", "new")])
add("woken", chain, between=[send("go", "old")])
add("complete", chain, before=[GO, status("complete")])
add("terminated", chain, before=[WAITING, TERMINATE])
add("paused", chain, before=[WAITING, PAUSE, GO], after=[RESUME])
add("paused-for-good", chain, before=[WAITING, PAUSE], after=[GO], stays="paused")
add("paused-unstarted", chain, late=True, between=[PAUSE], after=[GO, RESUME])
add("restarted", chain, before=[WAITING, RESTART, called("first", 2), WAITING], after=[GO])
add("restarted-unstarted", chain, between=[RESTART], after=[GO])
add("restarted-afterwards", chain, after=[RESTART, GO])
add("cancel-requested", chain, between=[CANCEL])
add("cancel-of-paused", chain, between=[PAUSE, CANCEL])
add("cancel-afterwards", chain, after=[CANCEL])


@case()
async def asleep(run, step):
    began = await step.now("began")
    for number in range(3):
        await run.do("repeat", label=f"repeat {number}")
    await step.sleep_until("until", began + timedelta(hours=1))
    await run.do("repeat", label="repeat 3")
    return began.isoformat()


@case(after=[PAUSE, RESUME], stays="waiting")
async def asleep_for_long(run, step):
    await run.do("first")
    await step.sleep("long", NEVER)
    await run.do("too soon")


@case()
async def asleep_by_the_clock(run, step):
    due = await step.now("began") + timedelta(hours=1)
    await step.sleep("due", due - timezone.now())  # workflows: ignore
    return await run.do("last")


@case(
    before=[
        send("item", 1, event_id="one"),
        send("item", 2, event_id="two"),
        send("keyed", "for b", key="b"),
        send("keyed", "for a", key="a"),
        recorded("waitForEvent:go"),
        WAITING,
    ],
    after=[
        send("item", "repeat of a consumed event", event_id="one"),
        send("item", "repeat of a buffered event", event_id="two"),
        send("item", 3, event_id="three"),
        GO,
    ],
)
async def buffered_events(run, step):
    def consume(received):
        write(run.id, f"consumed {received.payload}")

    events = [await run.wait("item", on_consume=consume)]
    await run.wait()
    events += [await run.wait("item", on_consume=consume) for _ in range(2)]
    events += [await run.wait("keyed", key="a"), await run.wait("keyed")]
    return [each.payload for each in events], [each.timestamp.isoformat() for each in events[:2]]


@define
async def deadline(run, step):
    try:
        await run.wait(key="k", timeout=run.payload)
    except WaitForEventTimeoutError:
        return await run.do("timed out")
    return await run.do("in time")


add("deadline-met", deadline, params="1 hour", between=[send(key="k")])
add("deadline-missed", deadline, params="1 hour", after=[send(key="k")])
add("deadline-far-off", deadline, params=NEVER, after=[send(key="k")])


@case(params=VALUES, before=[send("values", VALUES), recorded("sleep:nap"), WAITING])
async def values(run, step):
    result = await step.do("make", lambda: VALUES)
    received = await run.wait("values")
    step.set_state(VALUES)
    await run.nap()
    return [describe(each) for each in (run.payload, result, received.payload)]


@case(before=[status("complete")])
async def values_as_output(run, step):
    return VALUES


# Retries, errors and kills


@case()
async def retrying(run, step):
    await run.do("first")
    return await run.do("flaky", stream, retries=HOURLY)


@case()
async def retrying_atomic(run, step):
    return await step.atomic("flaky", fail_in_transaction, run.id, "flaky", retries=HOURLY)


@case(before=[ERRORED], after=[RETRY])
async def errored_step(run, step):
    await run.do("first")
    return await run.do("flaky", fail, retries=Retries(1, "10 ms"))


@define
async def buggy(run, step):
    await run.do("first", undo=succeed)
    if not UPGRADED:
        raise KeyError("bug")
    return await run.do("last")


add("errored-bug", buggy, before=[ERRORED], after=[RETRY])
add("errored-bug-retried", buggy, before=[ERRORED], between=[RETRY])
add("errored-for-good", buggy, before=[ERRORED])


@case(before=[ERRORED], after=[GO, RETRY])
async def errored_wait(run, step):
    await run.wait(timeout="100 ms")
    return await run.do("last")


@case(ASYNC, before=[ERRORED], after=[RETRY])
async def errored_step_timeout(run, step):
    return await run.do("slow", ahang, timeout="5 s")


@case()
async def caught_error(run, step):
    try:
        await run.do("flaky", fail)
    except Declined as error:
        await run.nap()
        return [error.args, error.code]


async def several_failures(run, step):
    return await asyncio.gather(*(run.do(name, fail) for name in "abc"))


several_failures = define(several_failures, ASYNC)
add("errored-gather", several_failures, before=[ERRORED], after=[RETRIES])
add("errored-gather-two-retries", several_failures, before=[ERRORED], after=[RETRY, ERRORED, RETRY])


@case(before=[ERRORED], after=[RETRIES])
async def errored_branches(run, step):
    branches = [partial(run.do, "a", fail), partial(run.do, "b"), partial(run.do, "c", fail)]
    return await step.all("all", *branches)


async def interrupted(run, step):
    return [await run.do("first", undo=succeed), await run.do("slow", hang, undo=succeed)]


add("quarantined", define(interrupted, name="suspect", queue="suspects"), before=[])
slow = define(interrupted)
add("killed", slow, before=[called("slow")])
add("killed-while-pausing", slow, before=[called("slow"), PAUSE], after=[RESUME])


@case(ASYNC, before=[called("slow")])
async def killed_coroutine(run, step):
    return [await run.do("first"), await run.do("slow", ahang)]


# Branches and races


@case(before=[called("b"), recorded("all:all>branch:2>sleep:nap"), called("d")], after=[GO])
async def branches(run, step):
    async def awaiting():
        await run.do("x", label="b")
        await run.wait()
        return await run.do("x", label="b again")

    finished, running = partial(run.do, "x", label="a"), partial(run.do, "x", hang, label="d")
    return await step.all("all", finished, awaiting, lambda: run.nap(), running)


@case(before=[called("open 2"), WAITING])
async def map_with_limit(run, step):
    async def each(number):
        await run.do("open", label=f"open {number}")
        if number in (1, 2):
            await run.nap()
        return await run.do("close", label=f"close {number}")

    return await step.map("map", each, range(5), limit=2)


@case(before=[called("0.1"), called("1.1"), WAITING], after=[GO])
async def nested_groups(run, step):
    async def inner(row, column):
        callback = fail if column else succeed
        return await run.do("cell", callback, label=f"{row}.{column}", retries=HOURLY)

    async def outer(row):
        return await step.map("columns", partial(inner, row), range(2))

    async def approval():
        return (await step.race("race", lambda: run.wait(), lambda: run.wait("no"))).type

    return await step.all("all", lambda: step.map("rows", outer, range(2)), approval)


@case(ASYNC, after=[GO])
async def gathered(run, step):
    async def task(name, pause):
        await run.do(f"{name} 1")
        await pause()
        return await run.do(f"{name} 2")

    return await asyncio.gather(task("a", run.wait), task("b", run.nap), run.do("c"))


@case(ASYNC, before=[called("1"), called("2"), recorded("do:x"), recorded("do:x#2")])
async def gathered_under_one_name(run, step):
    callbacks = [succeed, hang, succeed]
    return await asyncio.gather(*(run.do("x", c, label=str(n)) for n, c in enumerate(callbacks)))


@case(
    ASYNC,
    before=[WAITING, send("c"), called("ship c"), send("a"), called("ship a"), WAITING],
    after=[send("b")],
)
async def as_completed(run, step):
    shipped = []
    for arrival in asyncio.as_completed([asyncio.ensure_future(run.wait(n)) for n in "abc"]):
        name = (await arrival).type
        shipped.append([name, await run.do("ship", label=f"ship {name}")])
    return shipped


@case(ASYNC, before=[WAITING, send("b"), called("first b"), WAITING], after=[send("a")])
async def first_completed(run, step):
    tasks = [asyncio.ensure_future(run.wait(name)) for name in "ab"]
    [done], [pending] = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    first = await run.do("first", label=f"first {done.result().type}")
    return [first, done.result().type, (await pending).type]


@case(ASYNC, before=[recorded("do:a"), called("b"), recorded("sleep:nap")])
async def task_group(run, step):
    async def task(call):
        return await call()

    calls = [partial(run.do, "a"), partial(run.do, "b", ahang), run.nap]
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(task(call)) for call in calls]
    return [each.result() for each in tasks]


@case(ASYNC, after=[send("unwanted")])
async def cancelled_task(run, step):
    task = asyncio.ensure_future(run.wait("unwanted"))
    await run.do("first")
    task.cancel()
    await run.nap()
    return [task.cancelled(), await run.do("last")]


@define
async def race(run, step):
    winner = await step.race("race", lambda: run.wait(), lambda: step.sleep("limit", run.payload))
    await run.do("decided")
    await run.wait("end")
    return "sleep" if winner is None else "event"


END = send("end")
add("race-undecided", race, params=NEVER, after=[GO, END])
add("race-event-was-first", race, params="1 hour", between=[GO], after=[END])
add("race-sleep-was-first", race, params="1 hour", after=[GO, END])
add("race-won-by-event", race, params="1 hour", before=[GO, called("decided")], after=[END])
add("race-won-by-sleep", race, params="10 ms", before=[called("decided")], after=[GO, END])


@case(before=[called("hold"), WAITING, GO, called("won"), WAITING], after=[CANCEL])
async def race_loser_with_undo(run, step):
    async def loser():
        await run.do("hold", undo=succeed)
        await run.wait("never")

    await step.race("race", loser, lambda: run.wait())
    await run.do("won", undo=succeed)
    await run.wait("end")


@case(before=[called("loser"), GO, recorded("sleep:nap")])
async def race_loser_running(run, step):
    winner = await step.race("race", lambda: run.do("loser", hang), lambda: run.wait())
    await run.nap()
    return [winner.type, await run.do("last")]


@case(before=[ERRORED], after=[GO, RETRY])
async def race_winner_failed(run, step):
    return await step.race("race", lambda: run.wait(), lambda: run.do("winner", fail))


@case(before=[called("failed"), WAITING], after=[GO])
async def any_undecided(run, step):
    return (await step.any("any", lambda: run.do("failed", fail), lambda: run.wait())).type


@case(after=[send("a")])
async def race_in_a_race(run, step):
    async def inner():
        await run.do("first")
        return await step.race("inner", lambda: run.wait("a"), lambda: run.wait("b"))

    return (await step.race("outer", inner, lambda: run.wait("c"))).type


# Nested steps, patches and later runs


@define
async def nested(run, step):
    async def outer():
        log(run.id, "enter")
        first = await run.do("first")
        await (run.nap() if run.payload is None else run.do("second", hang))
        return [first, await run.do("last")]

    return await step.do("outer", outer)


add("nested-asleep", nested)
add("nested-killed", nested, params="hang", before=[called("second")])


@case()
async def nested_retrying(run, step):
    async def outer():
        log(run.id, "enter")
        return [await run.do("first"), await run.do("flaky", fail)]

    return await step.do("outer", outer, retries=HOURLY)


@case()
async def patched(run, step):
    answers = [await step.patched("in the release")]
    if UPGRADED:
        answers.append(await step.patched("already passed"))
    await run.do("first")
    await run.nap()
    if UPGRADED:
        answers.append(await step.patched("not yet reached"))
    return answers


@case(
    params=1,
    before=[send(event_id="1"), send(event_id="2"), send("kept"), called("run 3"), WAITING],
    after=[send("go", "repeat", event_id="1"), send("go", 3), send("go", 4)],
)
async def continued(run, step):
    await run.do("work", label=f"run {run.payload}")
    received = await run.wait()
    if run.payload < 4:
        step.set_state(received.payload)
        await step.continue_as_new(run.payload + 1)
    return [received.payload, (await run.wait("kept")).type]


@workflow("versioned")
def version_1(event, step):
    step.sleep("nap", "1 hour")
    return step.do("last", succeed, event.instance_id, "version 1")


CASES["old-version"] = Case(version_1)
if UPGRADED:
    workflow("versioned", version=2)(lambda event, step: "version 2")


# Children


@define
async def child(run, step):
    # One that has been undone could not be retried.
    await run.do("first", undo=None if run.payload == "fail" else succeed)
    if run.payload == "nap":
        await run.nap()
    if run.payload == "clean up":
        try:
            await run.wait("never")
        finally:
            await run.wait()
    return await run.do("last", fail if run.payload == "fail" else succeed)


@define
async def invoking(run, step):
    await run.do("first", undo=succeed if run.payload == "clean up" else None)
    return await step.invoke("child", child[flavour_of(run)], run.payload, id=f"{run.id}.child")


def child_is(status_name):
    return status(status_name).of_children()


CHILD_WAITS = [recorded("invoke:child"), child_is("waiting"), WAITING]
add("invoke", invoking, params="nap", before=CHILD_WAITS)
add("invoke-failed", invoking, params="fail", before=[ERRORED], after=[RETRY])
add(
    "cancel-awaiting-child",
    invoking,
    params="clean up",
    before=[*CHILD_WAITS, CANCEL, recorded("waitForEvent:go").of_children(), WAITING],
    after=[send_to_children],
)


@case(
    before=[child_is("waiting"), WAITING],
    between=[lambda instance: instance.children.get().terminate()],
)
async def child_end_unheard(run, step):
    try:
        await step.invoke("child", child[flavour_of(run)], "nap")
    except WorkflowFailed as error:
        return error.status


@case(before=[child_is("complete"), child_is("errored"), WAITING])
async def invoke_many(run, step):
    params = [None, "fail", "nap", "nap", None, None]
    outputs = await step.invoke_many(
        "children", child[flavour_of(run)], params, limit=2, return_exceptions=True
    )
    return [each.status if isinstance(each, WorkflowFailed) else each for each in outputs]


@case(before=[child_is("waiting"), WAITING])
async def detached_child(run, step):
    await step.start("old", child[flavour_of(run)], "nap")
    await run.nap()
    return await step.invoke("new", child[flavour_of(run)], id=f"{run.id}.child")


# Limits and rates


def others_under_way(owner, tenant):
    log(owner, "census")
    labels = set(Entry.objects.values_list("label", flat=True))
    begun = {each for each in labels if each.endswith(f"|begin {tenant}")}
    open_ = (each for each in begun if each.replace("|begin", "|end") not in labels)
    return sorted(each for each in open_ if not each.startswith(f"{owner}|"))


async def admitted(run, step):
    """Gives the instances with its key that were under way beside it."""
    key, behaviour = run.payload
    tenant = f"{key} {flavour_of(run)}"
    await run.do("begin", hang if behaviour == "hang" else succeed, label=f"begin {tenant}")
    if behaviour == "wait":
        await run.wait()
    beside = await step.do("census", others_under_way, run.id, tenant)
    await run.do("end", label=f"end {tenant}")
    return beside


def tenant(payload):
    return payload[0]


limited = define(admitted, name="limited", concurrency=Limit(1, tenant))
add("limit-holder", limited, params=["a", "hang"], before=[status("active")])
add("limit-held", limited, params=["a", None], before=[])
add("limit-held-too", limited, params=["a", None], before=[])
add("limit-other-key", limited, params=["b", "wait"], after=[GO])

# The holder ends only after the new runner has had the chance to admit the wrong instance.
exclusive = define(admitted, name="exclusive", concurrency=Limit(1, tenant, while_waiting=True))
PROBES = [other(f"exclusive-other-key-{flavour}", "complete") for flavour in FLAVOURS]
add("exclusive-holder", exclusive, params=["c", "wait"], after=[*PROBES, GO])
add("exclusive-held", exclusive, params=["c", None], before=[])
add("exclusive-other-key", exclusive, params=["d", None], late=True)

rated = define(admitted, name="rated", rate=Rate(1, NEVER, tenant))
add("rate-begun", rated, params=["e", "wait"], after=[GO])
add("rate-held", rated, params=["e", None], before=[], stays="active")
add("rate-other-key", rated, params=["f", None], late=True)

paced = define(admitted, name="paced", rate=Rate(1, "1 hour", tenant), concurrency=Limit(1))
add("rate-lapsed-begun", paced, params=["g", None], before=[status("complete")])
add("rate-lapsed-held", paced, params=["g", None], before=[])


# Cancel and undo


@define
async def cleaning_up(run, step):
    await run.do("first", undo=succeed)
    await run.do("second", undo=succeed)
    try:
        await run.wait("never")
    except Cancelled:
        await run.do("clean up", hang if run.payload == "hang" else succeed)
        await run.wait()
        await run.do("cleaned up")
        raise


CLEANING_UP = [WAITING, CANCEL, called("clean up")]
add("cancel-marked", cleaning_up, params="hang", before=CLEANING_UP, after=[GO])
add("cancel-clean-up-waiting", cleaning_up, before=[*CLEANING_UP, WAITING], after=[GO])
add("cancel-while-running", slow, before=[called("slow"), CANCEL])


@case(before=[WAITING, CANCEL, called("clean up a"), called("clean up b"), WAITING])
async def cancel_in_branches(run, step):
    async def branch(name):
        try:
            await (run.wait("never") if name == "a" else step.sleep("long", NEVER))
        finally:
            await run.do("clean up", label=f"clean up {name}")
            await run.nap()
            await run.do("cleaned up", label=f"cleaned up {name}")

    await run.do("first", undo=succeed)
    await step.map("map", branch, "ab")


@case(before=[WAITING, CANCEL, called("clean up"), WAITING])
async def cancel_of_a_retry(run, step):
    try:
        await run.do("flaky", fail, retries=HOURLY)
    finally:
        await run.do("clean up")
        await run.nap()


@define
async def saga(run, step):
    undo = {"hang": hang, "fail": fail, "put off": put_off}[run.payload[0]]
    await run.do("a", undo=succeed)
    await run.do("b", undo=undo, retries=HOURLY if undo is put_off else None)
    await run.do("c", undo=succeed)
    await (run.wait("never") if "wait" in run.payload else run.do("d", refuse))


UNDOING = called("undo b")
add("undo-killed", saga, params=["hang"], before=[UNDOING])
add("undo-retrying", saga, params=["put off"], before=[UNDOING, WAITING])
add("undo-failed", saga, params=["fail"], before=[ERRORED], after=[RETRY])
add("undo-of-cancel-killed", saga, params=["hang", "wait"], before=[WAITING, CANCEL, UNDOING])
add(
    "undo-of-cancel-failed",
    saga,
    params=["fail", "wait"],
    before=[WAITING, CANCEL, ERRORED],
    after=[RETRY],
)


# asyncio's own timers. The release recorded no sleep, and only the timeouts that expired.


async def within(run, how, seconds, type):
    """Whether the event came in time."""
    try:
        if how == "wait_for":
            await asyncio.wait_for(run.wait(type), seconds)
        elif how == "timeout":
            async with asyncio.timeout(seconds):
                await run.wait(type)
        else:
            task = asyncio.ensure_future(run.wait(type))
            done, _ = await asyncio.wait([task], timeout=seconds)
            task.cancel()
            return bool(done)
    except TimeoutError:
        return False
    return True


async def timeouts(run, step):
    how, rounds = run.payload
    outcomes = []
    for seconds, type in rounds:
        outcomes.append(await within(run, how, seconds, type))
        await run.do("note", label=f"{type} {outcomes[-1]}")
    await run.wait("end")
    return outcomes


timeouts = define(timeouts, ASYNC)
EXPIRED, MET, OPEN = (0.2, "late"), (3600, "early"), (3600, "go")
for how in ("wait_for", "timeout", "wait"):
    # An event that comes after its timeout expired must not turn the outcome round.
    add(
        f"asyncio-{how}-expired",
        timeouts,
        params=[how, [EXPIRED]],
        before=[called("late False"), WAITING],
        after=[send("late"), END],
    )
    add(
        f"asyncio-{how}-open",
        timeouts,
        params=[how, [OPEN]],
        before=[recorded("waitForEvent:go")],
        after=[other("asleep-async", "complete"), GO, END],
    )
    add(
        f"asyncio-{how}-loop",
        timeouts,
        params=[how, [MET, EXPIRED, EXPIRED, MET, OPEN, (0.2, "never")]],
        before=[send("early"), send("early"), recorded("waitForEvent:go")],
        after=[send("late"), GO, END],
    )


@case(ASYNC)
async def asyncio_timeout_cut_a_callback(run, step):
    try:
        outcome = await asyncio.wait_for(run.do("slow", ahang), 3)
    except TimeoutError:
        outcome = "expired"
    await run.nap()
    return outcome


@case(ASYNC, before=[called("slow")])
async def asyncio_timeout_round_a_kill(run, step):
    async with asyncio.timeout(3600):
        return [await run.do("first"), await run.do("slow", ahang)]


@case(ASYNC)
async def asyncio_sleeps(run, step):
    for name in ("a", "b"):
        await asyncio.sleep(0.05)
        await asyncio.sleep(0)
        await run.do(name)
    await asyncio.sleep(0.05)
    await run.nap()
    await asyncio.sleep(0.05)
    return await run.do("last")


@case(ASYNC, before=[recorded("do:first")])
async def asyncio_sleep_open(run, step):
    await run.do("first")
    await asyncio.sleep(0.05 if UPGRADED else 3600)
    return await run.do("last")


@case(ASYNC, before=[called("a 2"), called("b 2"), called("c 2"), WAITING])
async def asyncio_sleeps_gathered(run, step):
    async def task(name, seconds):
        for number in (1, 2):
            await asyncio.sleep(seconds)
            await run.do(f"{name} {number}")
        await step.sleep(name, "1 hour")
        return await run.do(f"{name} 3")

    return await asyncio.gather(task("a", 0.3), task("b", 0.05), task("c", 0))


@case(ASYNC, before=[called("poll 3")])
async def asyncio_sleep_between_polls(run, step):
    answers = []
    for number in range(6):
        callback = ahang if number == 3 else succeed
        answers.append(await run.do("poll", callback, label=f"poll {number}"))
        await asyncio.sleep(0.05)
    return answers


async def polling(run, step):
    task = asyncio.ensure_future(run.wait())
    while not task.done():
        await asyncio.sleep(0.05)
    await run.do("arrived")
    await run.wait("end")
    return task.result().type


polling = define(polling, ASYNC)
POLLING = recorded("waitForEvent:go")
add("asyncio-polling-open", polling, before=[POLLING], after=[GO, END])
add("asyncio-polling-over", polling, before=[POLLING, GO, called("arrived"), WAITING], after=[END])


@case(ASYNC, before=[called("ship a"), WAITING])
async def asyncio_sleep_decided_an_order(run, step):
    async def quick():
        await asyncio.sleep(0.1)
        return await run.do("a")

    async def slow():
        await step.do("b", asyncio.sleep, 4)
        return "b"

    shipped = []
    for parcel in asyncio.as_completed([asyncio.create_task(each()) for each in (quick, slow)]):
        shipped.append(await run.do("ship", label=f"ship {await parcel}"))
        if len(shipped) == 1:
            await run.nap()
    return shipped


@case(ASYNC, before=[called("charge"), send("fail"), ERRORED], after=[RETRY])
async def asyncio_sleep_before_a_failed_undo(run, step):
    async def charge():
        await asyncio.sleep(0.2)
        await run.do("charge", undo=fail)

    async def sibling():
        await run.wait("fail")
        await run.do("ship", refuse)

    await asyncio.gather(charge(), sibling())


# Real I/O in a body, which the release allowed


class Echo(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(self.rfile.readline())


@cache
def echo_address():
    server = socketserver.TCPServer(("127.0.0.1", 0), Echo)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server.server_address


async def echo(text):
    reader, writer = await asyncio.open_connection(*echo_address())
    writer.write(f"{text}\n".encode())
    answer = await reader.readline()
    writer.close()
    await writer.wait_closed()
    return answer.decode().strip()


@case(ASYNC)
async def socket_in_the_body(run, step):
    first = await run.do(await echo("first"))
    await run.nap()
    return [first, await run.do(await echo("last"))]


@case(ASYNC)
async def executor_in_the_body(run, step):
    first = await run.do(await asyncio.to_thread(str.lower, "FIRST"))
    await run.nap()
    name = await asyncio.get_running_loop().run_in_executor(None, str.lower, "LAST")
    return [first, await run.do(name)]


# Declared workflows


def declared(name, callback, *, timeout=None, **options):
    def act(label, function, **options):
        return Action(
            label,
            function,
            args=lambda c: [c.instance_id, label],
            on_result=lambda c, result: [*c.state, result],
            **options,
        )

    steps = [
        act("first", succeed, undo=lambda result: succeed(name, f"undo {result}")),
        act("second", callback, **options),
        WaitForSignal(
            "go",
            "go",
            timeout=timeout,
            on_signal=lambda c, payload: [*c.state, payload],
            on_timeout=lambda c: [*c.state, "timed out"],
        ),
        Sleep("nap", lambda c: "1 ms" if UPGRADED else "1 hour"),
        act("last", succeed),
    ]
    return declare_workflow(name, steps=steps, input=Order, initial_state=lambda i: [i.total])


def add_declared(name, callback=succeed, options=None, **script):
    order = Order(Decimal("9.90"), Colour.RED)
    CASES[name] = Case(declared(name, callback, **options or {}), order, **script)


add_declared("declared-not-started", late=True, after=[GO])
add_declared("declared-awaiting", after=[send("go", "new")])
add_declared("declared-asleep", before=[send("go", "old"), recorded("sleep:nap"), WAITING])
add_declared("declared-timing-out", options={"timeout": "1 hour"})
add_declared("declared-retrying", fail_in_transaction, {"retries": HOURLY}, after=[GO])
add_declared("declared-killed", hang, {"atomic": False}, before=[called("second")], after=[GO])
add_declared("declared-async", ahang, {"atomic": False}, before=[called("second")], after=[GO])
add_declared("declared-cancelled", between=[CANCEL])


# Hooks. Their calls are logged under the instance that they are about.


@workflow("hooked")
def hooked(event, step):
    if event.payload:
        step.wait_for_event("never", type="never")
    return Decimal("1.10")


@on_terminal
def ended(transition):
    if transition.workflow_name == "hooked":
        callbacks = {"hook-retrying": put_off, "hook-killed": hang}
        label = f"hook {transition.status} {transition.output!r}"
        callbacks.get(transition.instance_id, succeed)(transition.instance_id, label)


@on_restarted
async def restarted(transition):
    if transition.workflow_name == "hooked":
        succeed(transition.instance_id, f"hook run {transition.run_generation}")


HEARD = called("hook complete Decimal('1.10')")
CASES["hook-retrying"] = Case(hooked, before=[HEARD])
CASES["hook-killed"] = Case(hooked, before=[HEARD])
CASES["hook-pending"] = Case(hooked, True, between=[TERMINATE])
CASES["hook-of-restart-pending"] = Case(hooked, True, between=[RESTART], stays="waiting")


# Schedules


@workflow("scheduled")
def scheduled(event, step):
    # Only the release's slots sleep, so that a new one ends by itself.
    if event.scheduled_for.year == 2001 or not UPGRADED:
        step.sleep("nap", event.payload)
        step.do("last", succeed, event.instance_id, "last")
    return event.scheduled_for.isoformat()


schedule("yearly", "@yearly", scheduled, "1 hour")
schedule("paused", "@yearly", scheduled, "1 hour")
schedule("skipping", "@yearly", scheduled, NEVER, overlap="skip")
