"""Large results are read when they are needed, and a passage holds no second copy of them."""

import asyncio
import tracemalloc

import pytest
from django.core.management import call_command

from django_workflows import NonRetryableError, workflow
from django_workflows.models import WorkflowInstance
from django_workflows.store.host import StoreHost
from tests.support.flavours import FLAVOURS, in_both_flavours
from tests.support.journal import Journal
from tests.support.waiting import eventually

SIZE = 250_000
runs = Journal()
seen = []


def page(number):
    return f"{number:05}" * (SIZE // 5)


async def apage(number):
    return page(number)


def number_of(text):
    number = int(text[:5])
    assert text == page(number)
    return number


def note_peak():
    runs.record(tracemalloc.get_traced_memory()[1])


async def replayed(step, pages):
    await step.do("first peak", note_peak)
    await step.wait_for_event("wait", type="go")
    await step.do("replay's peak", note_peak)
    return list(map(number_of, pages))


@in_both_flavours("large-loop")
async def loop(event, step):
    tracemalloc.start()
    return await replayed(step, [await step.do("page", page, each) for each in event.payload])


@in_both_flavours("large-map")
async def mapped(event, step):
    tracemalloc.start()
    pages = await step.map("pages", lambda each: step.do("page", page, each), event.payload)
    return await replayed(step, pages)


@workflow("large-gather")
async def gathered(event, step):
    tracemalloc.start()
    pages = await asyncio.gather(*(step.do("page", apage, each) for each in event.payload))
    return await replayed(step, pages)


@workflow("large-tracing")
def tracing(event, step):
    step.do("start", tracemalloc.start)


@pytest.mark.parametrize(
    ("wf", "count"),
    # An async workflow can fill a commit, whose few copies must be small beside the history.
    [(loop["plain"], 100), (loop["async"], 100), (mapped["plain"], 200), (gathered, 400)],
    ids=lambda each: getattr(each, "name", each),
)
def test_a_passage_holds_little_more_than_the_values(start_runner, wf, count):
    instance = wf.start(list(range(count)))
    assert start_runner("--burst", modules=[__name__]).wait(120) == 0
    start_runner(modules=[__name__])
    # So that loading the history counts too.
    tracing.start().result(60)
    instance.send_event("go")
    assert instance.result(120) == list(range(count))
    first, replay = (peak / (count * SIZE) for peak in runs.lines())
    assert 1 <= first < 1.5
    assert 1 <= replay < 1.5


def undo(text):
    runs.record(number_of(text))


def fail():
    raise NonRetryableError("Refused")


@in_both_flavours("large-saga")
async def saga(event, step):
    for each in range(40):
        await step.do("page", page, each, undo=undo)
        if each == 20:
            await step.wait_for_event("wait", type="go")
    await step.do("fail", fail)


@pytest.mark.parametrize("flavour", FLAVOURS)
def test_an_undo_gets_the_whole_result(start_runner, flavour):
    instance = saga[flavour].start()
    assert start_runner("--burst", modules=[__name__]).wait() == 0
    instance.send_event("go")
    start_runner(modules=[__name__])
    eventually(WorkflowInstance.objects.filter(status="errored").exists, 60)
    assert runs.lines() == list(reversed(range(40)))
    stored = instance.steps.filter(kind="do", status="completed")
    assert [number_of(each.result) for each in stored] == list(range(40))


@workflow("large-order")
async def ordered(event, step):
    order = []

    async def fetch(number):
        for turn in range(3):
            is_large = (number + turn) % 2
            await step.do("fetch", page if is_large else int, number)
            order.append(number)

    await asyncio.gather(*map(fetch, range(20)))
    first = await step.do("order", list, order)
    await step.sleep("rest", "1 min")
    return order == first


@pytest.mark.django_db
def test_the_size_of_a_result_does_not_change_the_order_of_replay(workflow_harness):
    assert ordered.start().result() is True


@in_both_flavours("large-short")
async def short(event, step):
    for each in range(event.payload):
        seen.append(number_of(await step.do("page", page, each)))
    await step.wait_for_event("wait", type="go")


@pytest.fixture
def reads(workflow_harness, db, monkeypatch):
    """Each read of large results that a passage asks for."""
    calls, load = [], StoreHost.load_results

    def noting(host, claim, records):
        calls.append(len(records))
        load(host, claim, records)

    seen.clear()
    monkeypatch.setattr(StoreHost, "load_results", noting)
    return calls


@pytest.mark.parametrize(("count", "pieces"), [(1, []), (20, [16, 4])])
def test_replay_reads_in_pieces_and_a_small_history_comes_whole(
    workflow_harness, reads, count, pieces
):
    instance = short["plain"].start(count)
    workflow_harness.run_until_idle()
    instance.send_event("go")
    instance.result()
    assert (reads, seen) == (pieces, [*range(count)] * 2)


@pytest.mark.parametrize("flavour", FLAVOURS)
def test_a_restart_during_replay_gives_the_old_run_nothing(
    workflow_harness, reads, monkeypatch, flavour
):
    instance = short[flavour].start(2)
    workflow_harness.run_until_idle()
    load = StoreHost.load_results

    def restart_first(host, claim, records):
        instance.restart()
        load(host, claim, records)

    monkeypatch.setattr(StoreHost, "load_results", restart_first)
    instance.send_event("go")
    workflow_harness.run_until_idle()
    instance.reload()
    assert (instance.status, instance.run_generation, seen) == ("waiting", 2, [0, 1, 0, 1])


@pytest.mark.parametrize("flavour", FLAVOURS)
def test_the_replay_check_sees_large_results(workflow_harness, reads, flavour):
    short[flavour].start(20)
    workflow_harness.run_until_idle()
    call_command("check_workflow_histories")
    assert seen == [*range(20)] * 2
