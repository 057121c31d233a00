import pytest
from django.db import transaction

from django_workflows import NonRetryableError, Retries, WorkflowUsageError, current_tx, workflow
from django_workflows.testing import Harness
from tests.support.probes import Declined, Flaky, assert_errored, fresh, history, write, written
from tests.testapp.models import Entry

kinds = pytest.mark.parametrize("kind", ["do", "atomic"])


def test_current_tx_is_only_for_callbacks(run):
    @run
    async def instance(event, step):
        current_tx()

    assert_errored(instance, "WorkflowUsageError", "outside a step")
    with pytest.raises(WorkflowUsageError):
        current_tx()


@kinds
def test_writes_land_in_order_once_and_only_with_success(define, harness, kind):
    def callback():
        tx = current_tx()
        tx.mutate(write, f"first of {tx.attempt}")
        tx.mutate(Entry.objects.create, label=f"second of {tx.attempt}")
        tx.on_terminal_error(write, "terminal")
        assert written() == []
        if tx.attempt == 1:
            raise Declined

    @define
    async def flow(event, step):
        await getattr(step, kind)("work", callback, retries=Retries(1, "1 s"))
        await step.sleep("nap", "1 s")

    flow.start().result()
    assert written() == ["first of 2", "second of 2"]


def test_a_parent_that_suspends_queues_its_writes_once(define, harness):
    @define
    async def flow(event, step):
        async def inner():
            current_tx().mutate(write, "inner")

        async def outer():
            current_tx().mutate(write, "before")
            await step.do("inner", inner)
            await step.sleep("nap", "1 s")
            current_tx().mutate(write, "after")

        await step.do("outer", outer)

    flow.start().result()
    assert written() == ["inner", "before", "after"]


def orphan():
    Entry.objects.create(label="orphan", account_id=404)


@kinds
@pytest.mark.parametrize(("bad", "name"), [(Flaky(), "Declined"), (orphan, "IntegrityError")])
@pytest.mark.parametrize("database", ["db", "transactional_db"])
def test_a_failed_write_rolls_all_back_and_fails_the_attempt(
    request, define, kind, bad, name, database
):
    def callback():
        tx = current_tx()
        tx.mutate(write, f"attempt {tx.attempt}")
        if tx.attempt == 1:
            tx.mutate(bad)
        return tx.attempt

    @define
    async def flow(event, step):
        return await getattr(step, kind)("work", callback, retries=Retries(1, "1 s"))

    request.getfixturevalue(database)
    with Harness():
        instance = flow.start()
        assert instance.result() == 2
    assert written() == ["attempt 2"]
    assert [failure["name"] for failure in instance.steps.get().failures] == [name]


def test_an_atomic_callback_that_dooms_its_transaction_fails(run):
    def callback():
        write("row")
        transaction.set_rollback(True)

    @run
    async def instance(event, step):
        await step.atomic("work", callback)

    assert (instance.status, history(instance), written()) == (
        "errored",
        {"do:work": "errored"},
        [],
    )


def test_a_write_may_start_and_signal_other_workflows(define, workflow_harness):
    @define
    async def other(event, step):
        return event.payload, (await step.wait_for_event("w", type="go")).payload

    def callback():
        current_tx().mutate(other.start, "params", id="child")
        current_tx().mutate(other.send_event, "child", "go", payload="payload")

    @define
    async def flow(event, step):
        await step.do("work", callback)

    flow.start().result()
    assert other.get("child").result() == ("params", "payload")


def test_a_write_may_signal_its_own_instance(define, workflow_harness):
    @define
    async def flow(event, step):
        await step.do("send", lambda: current_tx().mutate(flow.send_event, "me", "go", 1))
        return (await step.wait_for_event("w", type="go")).payload

    assert flow.start(id="me").result() == 1


def test_an_async_write_is_refused(run):
    @run
    async def instance(event, step):
        await step.do("work", lambda: current_tx().mutate(Entry.objects.acreate, label="row"))

    assert_errored(instance, "WorkflowUsageError", "tx.mutate", "plain function")


@pytest.mark.parametrize("method", ["mutate", "on_terminal_error"])
def test_queueing_a_result_instead_of_a_function_is_refused(run, method):
    @run
    async def instance(event, step):
        await step.do("work", lambda: getattr(current_tx(), method)(None))

    assert_errored(instance, "WorkflowUsageError", "without calling it")


@kinds
@pytest.mark.parametrize(("error", "last"), [(Declined(), 3), (NonRetryableError(), 1)])
def test_on_terminal_error_runs_once_for_the_final_failure(define, harness, kind, error, last):
    def callback():
        tx = current_tx()
        tx.mutate(write, "success")
        tx.on_terminal_error(write, label=f"gave up at {tx.attempt}")
        raise error

    @define
    async def flow(event, step):
        with pytest.raises(type(error)):
            await getattr(step, kind)("work", callback, retries=Retries(2, "1 s"))
        await step.sleep("nap", "1 s")

    flow.start().result()
    assert written() == [f"gave up at {last}"]


@pytest.mark.parametrize("bad", [Flaky(error=KeyError()), orphan, Entry.objects.acreate])
def test_if_on_terminal_error_raises_the_failure_is_still_recorded(run, caplog, bad):
    def callback():
        current_tx().on_terminal_error(write, "row")
        current_tx().on_terminal_error(bad)
        raise Declined

    @run
    async def instance(event, step):
        await step.do("work", callback)

    assert_errored(instance, "Declined")
    assert (history(instance), written()) == ({"do:work": "errored"}, [])
    assert "on_terminal_error" in caplog.text


def test_the_idempotency_key(define, workflow_harness):
    keys = []

    def callback():
        keys.append(current_tx().idempotency_key)
        if current_tx().attempt == 1:
            raise Declined

    @define
    async def flow(event, step):
        for _ in range(2):
            await step.do("work", callback, retries=Retries(1, "1 s"))

    instance = flow.start(id="a")
    instance.result()
    flow.start(id="b").result()
    instance.restart()
    instance.result()
    instance.delete()
    flow.start(id="a").result()
    assert keys[::2] == keys[1::2]
    assert len(set(keys)) == 8


def test_the_idempotency_key_outlasts_a_manual_retry(workflow_harness):
    seen = []

    def callback():
        seen.append((current_tx().idempotency_key, current_tx().attempt))
        raise Declined

    instance = workflow("keyed")(lambda event, step: step.do("work", callback)).start()
    workflow_harness.run_until_idle()
    fresh(instance).retry_failed_step()
    workflow_harness.run_until_idle()
    assert seen == [(seen[0][0], 1), (seen[0][0], 2)]
