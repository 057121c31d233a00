"""What only a real runner can show of how workflow code runs."""

import asyncio
import gc
import json
import threading
import time
from functools import partial
from itertools import islice

import pytest
from django.core.management import call_command
from django.db import connection, transaction

from django_workflows import Retries, current_tx, workflow
from tests.support.flavours import FLAVOURS, flavoured, in_both_flavours
from tests.support.journal import Gate, Journal
from tests.support.probes import (
    Calls,
    Declined,
    history,
    status,
    unconsumed,
    write,
    written,
)
from tests.support.waiting import eventually

SOON = 60


@pytest.fixture
def runner(start_runner):
    return partial(start_runner, modules=[__name__])


@pytest.fixture
def burst(transactional_db, empty_registry):
    """A real runner in this process, for workflows that the test defines."""
    return partial(call_command, "run_workflows", "--burst")


def test_a_branch_changes_its_item_once(burst, flavour):
    charged = []

    async def body(event, step):
        async def handle(order):
            order["total"] += 5
            await step.do("charge", charged.append, order["total"])

        await step.map("orders", handle, [{"total": 100}, {"total": 100}])

    flavoured(flavour, "fees", body).start()
    burst()
    assert charged == [105, 105]


def test_a_branch_reads_its_iterator_once(burst, flavour):
    async def body(event, step):
        chunks = [islice(range(6), start, start + 2) for start in (0, 2, 4)]
        return await step.map("chunks", lambda chunk: step.do("save", list, list(chunk)), chunks)

    instance = flavoured(flavour, "chunks", body).start()
    burst()
    assert instance.result(SOON) == [[0, 1], [2, 3], [4, 5]]


def test_branches_share_the_thread_of_the_body_while_callbacks_overlap(burst, flavour):
    threads, together = set(), threading.Barrier(3, timeout=30)

    async def body(event, step):
        async def branch(_):
            await step.do("meet", together.wait)
            threads.add(threading.get_ident())

        threads.add(threading.get_ident())
        await step.map("three", branch, range(3))

    instance = flavoured(flavour, "threads", body).start()
    burst()
    assert (status(instance), len(threads)) == ("complete", 1)


# Keeps each cycle alive until the bystander is running.
_dropped = []


def _hold_in_a_cycle(generator):
    _dropped.append(cycle := [generator])
    cycle.append(cycle)
    return generator


@workflow("semantics-reader-plain")
def plain_reader(event, step):
    def rows():
        try:
            yield
        finally:
            step.do("close", Journal().record, "close")

    next(generator := _hold_in_a_cycle(rows()))
    step.wait_for_event("go", type="go")
    list(generator)


@workflow("semantics-reader-async")
async def async_reader(event, step):
    async def rows():
        try:
            yield
        finally:
            await step.do("close", Journal().record, "close")

    await anext(generator := _hold_in_a_cycle(rows()))
    await step.wait_for_event("go", type="go")
    await anext(generator, None)


@in_both_flavours("semantics-bystander")
async def bystander(event, step):
    _dropped.clear()
    gc.collect()
    await step.do("own", Journal().record, "own")


def test_a_dropped_generator_reaches_no_other_instance(runner, flavour, journal):
    runner("--concurrency", "1")
    owner = {"plain": plain_reader, "async": async_reader}[flavour].start()
    eventually(lambda: status(owner) == "waiting")
    other = bystander[flavour].start()
    other.result(SOON)
    assert (history(other), journal.lines()) == ({"do:own": "completed"}, ["own"])
    owner.send_event("go")
    owner.result(SOON)
    assert journal.lines() == ["own", "close"]


@in_both_flavours("semantics-nested-race")
async def nested_race(event, step):
    def slow():
        Gate(event.instance_id).pass_through()

    async def wait(type):
        return (await step.wait_for_event(type, type=type)).type

    async def inner():
        return await step.race("inner", partial(wait, "a"), lambda: step.do("slow", slow))

    return await step.race("outer", inner, partial(wait, "b"))


def test_the_first_event_sent_wins_a_nested_race_and_the_other_stays(runner, flavour):
    runner()
    for first, second in ["ab", "ba"]:
        instance, gate = nested_race[flavour].start(id=first), Gate(first)
        gate.wait_until_reached()
        eventually(lambda each=instance: sum("waitForEvent" in key for key in history(each)) == 2)
        with transaction.atomic():
            instance.send_event(first)
            instance.send_event(second)
        assert (instance.result(SOON), unconsumed(instance)) == (first, [second])
        gate.open()


def test_a_burst_leaves_no_thread_behind(burst):
    async def body(event, step):
        await step.map("two", lambda _: step.do("work", int, timeout="1 min"), range(2))

    workflows = [flavoured(flavour, flavour, body) for flavour in FLAVOURS]
    before = set(threading.enumerate())
    for _ in range(5):
        instances = [each.start() for each in workflows]
        burst()
        assert [status(instance) for instance in instances] == ["complete", "complete"]
    assert set(threading.enumerate()) - before == set()


def test_ten_thousand_waiting_branches_hold_no_threads(burst, flavour):
    passages, entered, thread_counts = [], [], set()

    async def body(event, step):
        async def wait(number):
            entered.append(number)
            thread_counts.add(threading.active_count())
            await step.wait_for_event("reply", type="reply", key=number)

        passages.append(None)
        await step.map("replies", wait, range(10_000), limit=10_000)

    instance = flavoured(flavour, "crowd", body).start()
    before = threading.active_count()
    burst()
    assert status(instance) == "waiting"
    assert instance.steps.filter(key__contains="waitForEvent", status="waiting").count() == 10_000
    assert (len(passages), entered) == (1, list(range(10_000)))
    # The runner has threads of its own.
    assert max(thread_counts) - before < 30


MEASURED = """\
from django_workflows import workflow


def double(number):
    return number * 2


@workflow("measured")
async def measured(event, step):
    async def small(number):
        doubled = await step.do("double", double, number)
        if doubled > 100:
            doubled = 100  # never
        doubled += await step.do("again", double, doubled)
        return doubled

    async def large():
        total = 0
        for number in range(2):
            total += await step.do("double", double, number)
        total += sum(await step.map("inner", small, [3, 4]))
        return total

    async def several():
        results = await step.map("small", small, [1, 2])
        if not results:
            return 0  # never
        return sum(results)

    results = await step.all("both", large, several)
    results.append(await step.do("last", double, 1))
    return results
"""

DRIVER = """\
import sys

import django
from django.core.management import call_command

django.setup()

from django_workflows.testing import Harness
from measured import measured

instance = measured.start()
if sys.argv[1] == "harness":
    with Harness() as harness:
        harness.run_until_idle()
else:
    call_command("run_workflows", "--burst")
assert instance.result(60) == [44, 18, 2]
"""


@pytest.mark.parametrize("host", ["harness", "burst"])
def test_coverage_reports_branches_rightly_with_no_setting(start_python, tmp_path, flavour, host):
    source = (
        MEASURED.replace("async ", "").replace("await ", "") if flavour == "plain" else MEASURED
    )
    (measured := tmp_path / "measured.py").write_text(source)
    (driver := tmp_path / "driver.py").write_text(DRIVER)
    (settings := tmp_path / "coveragerc").touch()
    report = tmp_path / "report.json"

    def coverage(command, *args):
        files = [f"--rcfile={settings}", f"--data-file={tmp_path / 'data'}"]
        process = start_python("-m", "coverage", command, *files, *args, env={"PYTHONPATH": "."})
        assert process.wait() == 0

    coverage("run", "--branch", f"--include={measured}", driver, host)
    coverage("json", "-o", report)
    [measurements] = json.loads(report.read_text())["files"].values()
    never = [number for number, line in enumerate(source.splitlines(), 1) if "# never" in line]
    assert measurements["missing_lines"] == never
    assert measurements["missing_branches"] == [[number - 1, number] for number in never]


def test_polling_with_a_timeout_of_zero_on_a_runner(burst):
    async def slow():
        await asyncio.sleep(0.05)

    @workflow("poller")
    async def poller(event, step):
        task = asyncio.ensure_future(step.do("slow", slow))
        for _ in range(100_000):
            if task.done():
                return "seen"
            await asyncio.wait([task], timeout=0)
        return "starved"

    instance = poller.start()
    burst()
    assert instance.result(5) == "seen"


def test_many_lost_callbacks_are_not_taken_for_a_bare_except(burst):
    @workflow("races")
    def races(event, step):
        def ask():
            step.wait_for_event("reply", type="never")

        def quick():
            step.do("one", int)
            step.do("two", int)

        for _ in range(500):
            step.race("race", lambda: step.do("ask", ask), quick)
        return "done"

    instance = races.start()
    burst()
    assert instance.result(5) == "done"


@workflow("rejected-with-a-loser")
def rejected(event, step):
    def lose():
        eventually(lambda: current_tx().cancelled)

    step.race("race", lambda: step.do("slow", lose), lambda: step.sleep("nap", "200 ms"))
    return "poison"


@pytest.mark.sqlite
def test_a_rejected_output_errors_an_instance_whose_loser_still_runs(start_runner):
    instance = rejected.start()
    with connection.cursor() as cursor:
        cursor.execute(
            f"CREATE TRIGGER poison BEFORE UPDATE ON {instance._meta.db_table} "
            "WHEN NEW.output_json = '\"poison\"' BEGIN SELECT RAISE(ABORT, 'no'); END"
        )
    try:
        start_runner(modules=[__name__])
        eventually(lambda: status(instance) == "errored")
    finally:
        with connection.cursor() as cursor:
            cursor.execute("DROP TRIGGER poison")


def test_an_async_callback_that_loses_a_race_finishes(burst):
    calls, began = Calls(), asyncio.Event()

    async def slow():
        began.set()
        while not current_tx().cancelled:
            await asyncio.sleep(0.01)
        calls.note("finished")

    @workflow("loser")
    async def loser(event, step):
        await step.race("race", lambda: step.do("slow", slow), lambda: step.do("quick", began.wait))

    loser.start()
    burst()
    assert calls == ["finished"]


@pytest.mark.postgres
def test_a_losers_atomic_step_that_rolled_back_is_not_stored_as_completed(burst):
    began, won, tries = threading.Event(), threading.Event(), []

    def pay():
        tries.append(None)
        if len(tries) == 1:
            raise Declined("Gives the step a row.")
        write("paid")
        began.set()
        won.wait(10)
        with connection.cursor() as cursor:  # As a foreign key does, it fails only at COMMIT.
            cursor.execute("CREATE TEMP TABLE t (n int UNIQUE DEFERRABLE INITIALLY DEFERRED)")
            cursor.execute("INSERT INTO t VALUES (1), (1)")

    @workflow("torn")
    def torn(event, step):
        step.race(
            "race",
            lambda: step.atomic("pay", pay, retries=Retries(1, delay="10 ms")),
            lambda: step.do("quick", began.wait, 10),
        )
        won.set()
        time.sleep(0.3)  # Only widens the window.
        step.do("next", int)

    instance = torn.start()
    burst()
    assert (len(tries), written()) == (2, [])
    assert history(instance)["race:race>branch:0>do:pay"] != "completed"
