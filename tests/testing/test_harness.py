import threading
from datetime import timedelta
from uuid import uuid4

import pytest
from django.db import IntegrityError, transaction
from django.test import TestCase, TransactionTestCase
from django.utils import timezone

from django_workflows import Retries, WorkflowFailed, WorkflowUsageError, current_tx, workflow
from django_workflows.testing import Harness
from tests.support.flavours import in_both_flavours
from tests.support.probes import Declined, Flaky, assert_errored, fresh, history, write, written
from tests.testapp.models import Entry


@in_both_flavours("harness-order")
async def orders(event, step):
    await step.atomic("reserve", write, "reserved")
    await step.sleep("nap", "1 day")
    return await step.do("count", Entry.objects.count)


class UnderDjangosTestCases:
    def test_a_plain_test(self):
        harness = self.enterContext(Harness())
        for count, flow in enumerate(orders.values(), 1):
            instance = flow.start()
            harness.run_until_idle()
            assert fresh(instance).status == "waiting"
            harness.advance("1 day")
            assert fresh(instance).output == count

    async def test_an_async_test(self):
        with Harness() as harness:
            for count, flow in enumerate(orders.values(), 1):
                instance = await flow.astart()
                await harness.arun_until_idle()
                assert await Entry.objects.acount() == count
                await harness.aadvance("1 h")
                assert await instance.aresult() == count


class TestInATransaction(UnderDjangosTestCases, TestCase):
    pass


class TestWithRealCommits(UnderDjangosTestCases, TransactionTestCase):
    pass


def test_it_must_be_entered(db):
    with pytest.raises(WorkflowUsageError, match="with Harness"):
        Harness().run_until_idle()


def test_nothing_runs_until_it_is_driven(workflow_harness, flavour):
    instance = orders[flavour].start()
    assert (fresh(instance).status, written()) == ("active", [])


def test_plain_code_runs_on_the_tests_thread(run):
    @run
    async def instance(event, step):
        return [
            await step.do("do", threading.get_ident),
            await step.do("timed", threading.get_ident, timeout="1 min"),
            await step.atomic("atomic", threading.get_ident),
        ]

    assert instance.output == [threading.get_ident()] * 3


def test_advance_fires_every_timer_on_the_way_in_order(define, harness):
    @define
    async def tick(event, step):
        began = await step.now("began")
        for _ in range(3):
            await step.sleep("nap", f"{event.payload} min")
            minutes = (await step.now("woke") - began) // timedelta(minutes=1)
            await step.do("note", write, str(minutes))

    tick.start(3)
    tick.start(5)
    harness.advance("10 min")
    assert written() == ["3", "5", "6", "9", "10"]


def test_advance_moves_only_the_engines_clock(run, workflow_harness):
    async def body(event, step):
        return await step.now("now")

    workflow_harness.advance("30 days")
    ahead = run(body).output - timezone.now()
    assert abs(ahead - timedelta(days=30)) < timedelta(minutes=5)


def test_a_long_loop_of_sleeps(define, workflow_harness):
    @define
    async def hourly(event, step):
        while True:
            await step.sleep("nap", "1 h")

    instance = hourly.start()
    workflow_harness.advance("5 days")
    assert instance.steps.filter(status="completed").count() == 120


def test_result_passes_at_most_its_timeout(workflow_harness, flavour):
    instance = orders[flavour].start()
    with pytest.raises(TimeoutError):
        instance.result(timeout=86_399)
    assert instance.result(timeout=1) == 1


def test_result_does_not_hang_on_a_wait_that_nothing_ends(run):
    @run
    async def instance(event, step):
        await step.wait_for_event("w", type="never")

    with pytest.raises(TimeoutError, match="waiting"):
        instance.result()


@pytest.mark.parametrize("result", [None, {"id": 7}])
def test_a_mock_gives_its_result_and_the_callback_does_not_run(workflow_harness, flavour, result):
    workflow_harness.mock_step("reserve", result=1)
    workflow_harness.mock_step("count", result=result)
    assert orders[flavour].start().result() == result
    assert written() == []


@pytest.mark.parametrize("error", [Declined, Declined("no")])
def test_a_mocked_error_is_retried_until_the_mock_changes(run, workflow_harness, error):
    workflow_harness.mock_step("charge", error=error)

    @run
    async def instance(event, step):
        return await step.do("charge", int, retries=Retries(5, "1 min"))

    workflow_harness.advance("2 min")
    assert [each["name"] for each in instance.steps.get().failures] == ["Declined"] * 3
    workflow_harness.mock_step("charge", result="paid")
    assert instance.result() == "paid"


@pytest.mark.parametrize("arguments", [{}, {"result": 1, "error": Declined}, {"error": "no"}])
def test_a_mock_needs_a_result_or_an_exception(workflow_harness, arguments):
    with pytest.raises(WorkflowUsageError, match="error="):
        workflow_harness.mock_step("charge", **arguments)


@pytest.mark.parametrize(("replay", "values"), [(False, 1), (True, 3)])
def test_replay_exposes_code_that_is_not_replay_safe(define, db, replay, values):
    @define
    async def flow(event, step):
        token = uuid4()
        return [await step.do("a", lambda: token), await step.do("b", lambda: token), token]

    with Harness(replay=replay):
        assert len(set(flow.start().result())) == values


@pytest.mark.parametrize("database", ["db", "transactional_db"])
@pytest.mark.parametrize("place", ["do", "atomic", "mutate"])
def test_on_commit_hooks_run_at_the_end_of_their_step(request, define, database, place):
    ran = []

    def hook_up():
        transaction.on_commit(lambda: ran.append("hook"))

    @define
    async def flow(event, step):
        if place == "mutate":
            await step.do("first", lambda: current_tx().mutate(hook_up))
        else:
            await getattr(step, place)("first", hook_up)
        await step.do("second", ran.append, "second")

    request.getfixturevalue(database)
    with Harness():
        flow.start().result()
    assert ran == ["hook", "second"]


@pytest.mark.parametrize("database", ["db", "transactional_db"])
def test_a_failed_hook_does_not_undo_its_step(request, define, database, caplog):
    def callback():
        transaction.on_commit(Flaky())
        return write("row")

    @define
    async def flow(event, step):
        return await step.atomic("work", callback, retries=Retries(1, "0 s"))

    request.getfixturevalue(database)
    with Harness():
        assert flow.start().result() == "row"
    assert written() == ["row"]
    assert "on_commit hook failed" in caplog.text


def test_only_the_hooks_of_committed_steps_run(run):
    ran = []
    transaction.on_commit(lambda: ran.append("the test's"))

    def callback():
        transaction.on_commit(lambda: ran.append("rolled back"))
        raise Declined

    @run
    async def instance(event, step):
        await step.atomic("work", callback)

    assert (instance.status, ran) == ("errored", [])


def test_a_database_error_in_do_leaves_the_tests_transaction_usable(run):
    def callback():
        write(f"attempt {current_tx().attempt}")
        Entry.objects.create(label=None)

    @run
    async def instance(event, step):
        await step.do("work", callback, retries=Retries(1, "0 s"))

    assert_errored(instance, "IntegrityError")
    assert written() == ["attempt 1", "attempt 2"]


def test_do_may_catch_a_database_error_as_it_may_under_a_runner(run):
    def callback():
        with pytest.raises(IntegrityError):
            Entry.objects.create(label=None)
        write("after")
        with pytest.raises(IntegrityError), transaction.atomic():
            Entry.objects.create(label=write("rolled back") and None)
        current_tx().mutate(write, "queued")

    @run
    async def instance(event, step):
        await step.do("work", callback)

    assert (instance.status, written()) == ("complete", ["after", "queued"])


def test_a_database_error_in_the_async_orm_leaves_it_usable_too(workflow_harness):
    async def callback():
        await Entry.objects.acreate(label=None)

    @workflow("harness-async-orm")
    async def flow(event, step):
        await step.do("work", callback)

    with pytest.raises(WorkflowFailed, match="IntegrityError"):
        flow.start().result()


@pytest.mark.parametrize("ending", [KeyboardInterrupt, pytest.fail.Exception])
def test_ctrl_c_and_pytest_fail_in_a_callback_reach_the_test(define, workflow_harness, ending):
    @define
    async def flow(event, step):
        await step.do("work", Flaky(error=ending("stop")), retries=Retries(3, "0 s"))

    instance = flow.start()
    with pytest.raises(ending):
        workflow_harness.run_until_idle()
    assert history(instance) == {}


def test_result_does_not_replay_a_long_loop_at_every_sleep(workflow_harness, empty_registry):
    passages = []

    @workflow("harness-long-loop")
    def loop(event, step):
        passages.append(None)
        for _ in range(300):
            step.sleep("nap", "1 hour")

    began = workflow_harness.now()
    loop.start().result()
    assert len(passages) < 60
    assert workflow_harness.now() - began == pytest.approx(300 * 3600, abs=60)
