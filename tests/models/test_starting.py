import threading
from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

import pytest
from asgiref.sync import async_to_sync
from django.db import connection, transaction

from django_workflows import (
    InstanceNotFound,
    InvalidDuration,
    InvalidInput,
    InvalidInstanceId,
    InvalidParams,
    Trigger,
    UnstorableValue,
    WorkflowFailed,
    WorkflowUsageError,
    workflow,
)
from django_workflows.models import Wake, WorkflowEvent, WorkflowInstance
from tests.support.probes import Declined, fresh

pytestmark = pytest.mark.django_db


@workflow("starting-halve")
def halve(event: Trigger[int], step):
    if event.payload % 2:
        raise Declined("odd")
    return event.payload // 2


@workflow("starting-echo")
def echo(event, step):
    return event.payload


def test_start_gives_the_instance_as_it_is_stored():
    instance = halve.start("8", id="a")
    stored = halve.get("a")
    fields = [field.attname for field in WorkflowInstance._meta.concrete_fields]
    assert [getattr(instance, name) for name in fields] == [getattr(stored, f) for f in fields]
    assert (stored.workflow_name, stored.instance_id, stored.version) == ("starting-halve", "a", 1)
    assert (stored.status, stored.run_generation, stored.params) == ("active", 1, 8)
    assert stored.state is stored.output is stored.error is None


@pytest.mark.parametrize("id", [7, uuid4(), "é 😀 %s ' \"", "x" * 255, "..."])
def test_an_id_is_taken_as_its_text(id):
    instance = echo.start(id=id)
    assert instance.instance_id == str(id)
    assert echo.get(id) == echo.get(str(id)) == instance


def test_ids_are_generated_and_belong_to_one_name():
    assert echo.start().instance_id != echo.start().instance_id
    assert echo.start(id="a") != halve.start(2, id="a")
    assert echo.start(id="a") != echo.start(id="A")
    with pytest.raises(InstanceNotFound, match=r"'starting-echo'.*'b'"):
        echo.get("b")


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        *(({"id": id}, InvalidInstanceId) for id in ("", "a/b", ".", "..", "a\n", "x" * 256, 1.5)),
        ({"delay": 5}, InvalidDuration),
        ({"delay": "-5 s"}, InvalidDuration),
        ({"params": {1, 2}}, UnstorableValue),
        ({"params": "x" * (4 * 2**20 + 1)}, UnstorableValue),
    ],
)
def test_a_bad_start_stores_nothing(arguments, error):
    with pytest.raises(error):
        echo.start(**arguments)
    with pytest.raises(error, match="Entry 1"):
        echo.start_batch([{"id": "fine"}, arguments])
    assert not WorkflowInstance.objects.exists()


def test_a_repeat_gives_the_existing_instance_even_after_the_end(workflow_harness):
    first = halve.start(2, id="a")
    assert halve.start(4, id="a") == first
    first.result()
    again = halve.start(6, id="a")
    assert (again, again.status, again.params, again.output) == (first, "complete", 2, 1)


def test_a_repeat_ignores_even_invalid_params():
    first = halve.start(2, id="a")
    assert halve.start("two", id="a") == halve.start(id="a") == first
    assert fresh(first).params == 2
    with pytest.raises(InvalidParams):
        halve.start("two", id="b")


def test_a_delayed_start_is_not_hurried_by_events_or_a_resume(workflow_harness):
    instance = echo.start(delay="1 h")
    instance.send_event("go")
    instance.pause()
    instance.resume()
    workflow_harness.advance("59 min")
    assert fresh(instance).status == "waiting"
    workflow_harness.advance("1 min")
    assert fresh(instance).status == "complete"


def test_a_batch_gives_only_the_new_instances_in_order():
    halve.start(0, id="old")
    entries = [{"id": id, "params": n} for n, id in enumerate(["z", "old", "a", "z"])]
    started = halve.start_batch(entries)
    assert [(each.instance_id, fresh(each).params) for each in started] == [("z", 0), ("a", 2)]
    assert halve.start_batch(entries) == halve.start_batch([]) == []


def test_a_batch_may_pass_any_limit_on_query_parameters():
    assert len(echo.start_batch({"params": n} for n in range(12_000))) == 12_000
    assert WorkflowInstance.objects.count() == 12_000


def test_one_invalid_entry_rejects_the_batch():
    with pytest.raises(InvalidParams) as caught:
        halve.start_batch([{"params": 2}, {"params": "x"}, {"params": "y"}])
    assert [issue["path"] for issue in caught.value.issues] == ["1.params", "2.params"]
    for entries in ([{"parms": 2}], [2], {"id": "a", "params": 2}):
        with pytest.raises(InvalidInput, match="must be a dict"):
            halve.start_batch(entries)
    assert not WorkflowInstance.objects.exists()


@pytest.mark.django_db(transaction=True)
def test_writes_roll_back_with_the_callers_transaction():
    kept = echo.start(id="kept")
    with transaction.atomic():
        echo.start(id="gone")
        echo.start_batch([{"id": "gone too"}])
        echo.restart_or_create("gone as well", if_status="errored")
        kept.send_event("go")
        kept.restart()
        kept.terminate()
        transaction.set_rollback(True)
    stored = WorkflowInstance.objects.values_list("instance_id", "status", "run_generation")
    assert list(stored) == [("kept", "active", 1)]
    assert not WorkflowEvent.objects.exists()
    assert not Wake.objects.exists()


def at_once(call, threads=6):
    barrier = threading.Barrier(threads)

    def enter(number):
        try:
            connection.ensure_connection()
            barrier.wait()
            with transaction.atomic():
                return call(number)
        finally:
            connection.close()

    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(enter, range(threads)))


@pytest.mark.django_db(transaction=True)
def test_concurrent_starts_give_one_instance():
    instances = at_once(lambda number: echo.start(number, id="a"))
    stored = WorkflowInstance.objects.get()
    assert {(each.pk, each.params) for each in instances} == {(stored.pk, stored.params)}


@pytest.mark.django_db(transaction=True)
def test_concurrent_batches_in_opposite_orders_share_out_the_ids():
    entries = [{"id": number} for number in range(300)]
    batches = at_once(lambda number: echo.start_batch(entries[:: 1 if number % 2 else -1]))
    assert sum(map(len, batches)) == WorkflowInstance.objects.count() == 300


@pytest.mark.django_db(transaction=True)
def test_concurrent_repeats_of_an_event_store_one():
    instance = echo.start()
    at_once(lambda number: instance.send_event("go", number, event_id="same"))
    assert instance.events.count() == 1


@pytest.mark.django_db(transaction=True)
def test_concurrent_calls_create_or_restart_once():
    def actions():
        results = at_once(lambda _: echo.restart_or_create("a", if_status="terminated"))
        return sorted(each.action for each in results)

    assert actions() == ["created"] + ["unchanged"] * 5
    echo.get("a").terminate()
    assert actions() == ["restarted"] + ["unchanged"] * 5


def test_a_restart_needs_no_params(db):
    with pytest.raises(InvalidParams):
        halve.restart_or_create("a", if_status="active")
    halve.start(2, id="a")
    assert halve.restart_or_create("a", if_status="active").action == "restarted"
    with pytest.raises(InvalidParams):
        halve.restart_or_create("a", "two", if_status="active")


def test_restart_or_create(workflow_harness):
    def call(**conditions):
        result = halve.restart_or_create("a", 2, **conditions)
        return result.action, result.instance.run_generation

    assert call(if_status="complete") == ("created", 1)
    assert call(if_status="complete") == ("unchanged", 1)
    workflow_harness.run_until_idle()
    assert call(if_status="complete", if_generation=2) == ("unchanged", 1)
    assert call(if_status=["errored", " Complete"], if_generation=1) == ("restarted", 2)
    with pytest.raises(InvalidInput, match="Choose from"):
        call(if_status="done")


def test_the_async_methods(workflow_harness):
    async def calls():
        first = await halve.astart(2, id="a")
        (second,) = await halve.astart_batch([{"id": "b", "params": 4}])
        third = (await halve.arestart_or_create("c", 6, if_status="errored")).instance
        await halve.asend_event("a", "go", 1)
        await first.asend_event("go", 2)
        assert await halve.aget("a") == first
        assert await first.events.acount() == 2
        return [await each.aresult() for each in (first, second, third)]

    assert async_to_sync(calls)() == [1, 2, 3]


def test_result_raises_for_a_failure(workflow_harness):
    errored, terminated = halve.start(1), halve.start(2)
    terminated.terminate()
    with pytest.raises(WorkflowFailed, match="Declined: odd") as caught:
        errored.result()
    assert caught.value.status == "errored"
    assert caught.value.error == {"name": "Declined", "message": "odd"}
    with pytest.raises(WorkflowFailed) as caught:
        terminated.result()
    assert (caught.value.status, caught.value.error) == ("terminated", None)


@pytest.mark.django_db(transaction=True)
def test_result_with_no_runner():
    instance = echo.start()
    for result in (instance.result, async_to_sync(instance.aresult)):
        for timeout in (0, 0.02):
            with pytest.raises(TimeoutError, match="has not ended"):
                result(timeout)
        with pytest.raises(InvalidDuration, match="seconds"):
            result("5 s")
        with transaction.atomic(), pytest.raises(WorkflowUsageError, match="transaction"):
            result()
    WorkflowInstance.objects.all().delete()
    with pytest.raises(InstanceNotFound, match="deleted"):
        instance.result()
