"""A runner's threads borrow connections from one budget, and each callback gets a clean session."""

import asyncio
import multiprocessing
import os
from contextlib import suppress

import pytest
from asgiref.sync import sync_to_async
from django.db import Error, connection, connections, transaction
from django.db.backends.signals import connection_created

from django_workflows import workflow
from django_workflows.models import WorkflowInstance, WorkflowRunner
from tests.support.flavours import in_both_flavours
from tests.support.journal import Gate
from tests.support.probes import assert_errored, fresh, write, written
from tests.support.waiting import eventually
from tests.testapp.models import Entry

ONE_TO_LEND = {"MAX_CONNECTIONS": 6}


def sql(text):
    with connection.cursor() as cursor:
        cursor.execute(text)
        return cursor.fetchone()[0] if cursor.description else None


def read_wait_write():
    Entry.objects.count()
    with transaction.atomic():
        transaction.on_commit(Gate("service").pass_through)
    write("after")


async def read_wait_write_async():
    await Entry.objects.acount()
    await Gate("service").apass_through()
    await Entry.objects.acreate(label="after")


def hold_in_transaction():
    with transaction.atomic():
        Gate("holder").pass_through()


def leave_transaction_open():
    transaction.set_autocommit(False)
    write("never committed")
    raise OSError


def leave_atomic_open():
    transaction.atomic().__enter__()
    write("never committed")
    raise OSError


def soil():
    sql("SET app.tenant = 'acme'; SET TIME ZONE 'Asia/Tokyo'; CREATE TEMP TABLE left_over ()")
    sql("SELECT pg_advisory_lock(7)")


def soil_through_driver():
    Entry.objects.count()
    connection.connection.execute("SET app.tenant = 'acme'")


def soil_with_prepare():
    sql("PREPARE left_over AS SELECT 1")


def inspect():
    return [
        sql("SELECT current_setting('app.tenant', true)") or None,
        sql("SHOW TIME ZONE") in ("UTC", "Etc/UTC"),
        sql("SELECT to_regclass('left_over')"),
        sql("SELECT count(*) FROM pg_prepared_statements WHERE from_sql"),
        sql("SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND objid = 7"),
        sql("SELECT current_setting('app.created', true)"),
    ]


CLEAN = [None, True, None, 0, 0, "yes"]


def on_connection(connection, **kwargs):
    if connection.vendor == "postgresql":
        with connection.cursor() as cursor:
            cursor.execute("SET app.created = 'yes'")


if __name__ in os.environ.get("TEST_WORKFLOW_MODULES", ""):
    connection_created.connect(on_connection, sender=type(connections["default"]))


def ask_for_last_id():
    write("row")
    return sql(
        f"SELECT {'lastval' if connection.vendor == 'postgresql' else 'last_insert_rowid'}()"
    )


def ask_for_last_id_in_transaction():
    with transaction.atomic():
        return ask_for_last_id() == Entry.objects.get().pk


def iterate():
    Entry.objects.bulk_create(Entry(label=str(number)) for number in range(5))
    rows = Entry.objects.order_by("pk").iterator(chunk_size=2)
    return [[row.label, Entry.objects.count()] for row in rows]


async def keep_session_between_calls():
    await sync_to_async(sql)("SET app.tenant = 'acme'")
    return await sync_to_async(sql)("SHOW app.tenant")


def backend_pid(_=None):
    return sql("SELECT pg_backend_pid()")


def fork():
    parent = backend_pid()
    connections.close_all()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply(backend_pid) != parent


def note_write():
    return write("row")


@in_both_flavours("lending.call")
async def call(event, step):
    name, options = event.payload
    return await step.do("call", globals()[name], **options)


def start(function, flavour="plain", **options):
    return call[flavour].start([function.__name__, options])


@pytest.fixture
def runner(start_runner):
    return lambda *args, settings=ONE_TO_LEND: start_runner(
        *args, modules=[__name__], workflows_settings=settings
    )


@pytest.mark.parametrize(
    ("function", "flavour"),
    [(read_wait_write, "plain"), (read_wait_write, "async"), (read_wait_write_async, "async")],
)
def test_a_callback_holds_no_connection_between_its_queries(runner, function, flavour):
    instances = [start(function, flavour) for _ in range(12)]
    runner()
    Gate("service").wait_until_reached(12)
    eventually(lambda: WorkflowRunner.objects.get().connections == 6)
    Gate("service").open()
    for instance in instances:
        instance.result(timeout=30)
    assert written() == ["after"] * 12


@pytest.mark.postgres
@pytest.mark.parametrize(
    ("args", "settings", "lent"),
    [((), {}, 15), ((), {"MAX_CONNECTIONS": 8}, 3), (("--concurrency=18",), {}, 18)],
)
def test_the_budget_includes_the_engines_own(runner, args, settings, lent):
    instances = [start(hold_in_transaction, each) for each in ["plain", "async"] * 12]
    runner(*args, settings=settings)
    Gate("holder").wait_until_reached(lent)
    eventually(lambda: WorkflowRunner.objects.get().waiting_for in ("connections", "threads"))
    mine = "starts_with(application_name, 'workflows-') AND datname = current_database()"
    assert sql(f"SELECT count(*) FROM pg_stat_activity WHERE {mine}") == lent + 5
    assert len(Gate("holder").arrivals()) == lent
    Gate("holder").open()
    for instance in instances:
        instance.result(timeout=30)


@pytest.mark.postgres
@pytest.mark.parametrize("function", [soil, soil_through_driver, soil_with_prepare])
def test_the_next_callback_gets_a_clean_session(runner, function):
    runner()
    start(function).result(timeout=30)
    assert start(inspect).result(timeout=30) == CLEAN


@pytest.mark.parametrize("function", [leave_transaction_open, leave_atomic_open])
def test_a_transaction_that_is_left_open_swallows_no_later_write(runner, function):
    runner("--concurrency=1")
    failed = start(function)
    eventually(lambda: fresh(failed).status == "errored")
    for _ in range(3):
        start(note_write).result(timeout=30)
    assert written() == ["row"] * 3


@workflow("lending.nested")
def nested(event, step):
    def outer():
        sql("SET app.tenant = 'acme'")
        inner = step.do("inner", inspect, timeout=event.payload)
        return inner, sql("SHOW app.tenant")

    return list(step.do("outer", outer, timeout=event.payload))


@pytest.mark.postgres
@pytest.mark.parametrize("timeout", [None, "1 min"])
def test_a_nested_step_overdraws_and_its_callback_keeps_its_session(runner, timeout):
    runner()
    assert nested.start(timeout).result(timeout=30) == [CLEAN, "acme"]


@pytest.mark.postgres
@pytest.mark.parametrize(
    ("function", "flavour"), [(note_write, "plain"), (read_wait_write_async, "async")]
)
def test_waiting_for_a_connection_uses_no_timeout(runner, function, flavour):
    Gate("service").open()
    runner()
    start(hold_in_transaction)
    Gate("holder").wait_until_reached()
    waiter = start(function, flavour, timeout="2 s")
    beats = set()

    def has_outwaited_its_timeout():
        row = WorkflowRunner.objects.get()
        if row.waiting_for == "connections":
            beats.add(row.heartbeat_at)
        return len(beats) > 3

    eventually(has_outwaited_its_timeout)
    Gate("holder").open()
    waiter.result(timeout=30)


def test_the_last_id_is_refused_where_it_would_be_anothers(runner):
    runner()
    assert start(ask_for_last_id_in_transaction).result(timeout=30) is True
    instance = start(ask_for_last_id)
    with suppress(Exception):
        instance.result(timeout=30)
    assert_errored(fresh(instance), "WorkflowUsageError", "transaction.atomic()")


def test_an_iterator_keeps_its_connection(runner):
    runner()
    assert start(iterate).result(timeout=30) == [[str(number), 5] for number in range(5)]


@pytest.mark.postgres
def test_an_async_callback_keeps_its_session_to_its_end(runner):
    runner()
    assert start(keep_session_between_calls, "async").result(timeout=30) == "acme"
    eventually(lambda: not WorkflowInstance.objects.exclude(runner_id=None).exists())
    assert start(inspect).result(timeout=30) == CLEAN


@pytest.mark.postgres
def test_a_fork_borrows_none_of_its_parents_connections(runner):
    runner()
    assert start(fork).result(timeout=30) is True


async def pin_then_wait_then_query():
    await sync_to_async(sql)("SELECT 1")
    await Gate("pinned").apass_through()
    await sync_to_async(sql)("SELECT 1")
    return await asyncio.to_thread(Entry.objects.count)


@workflow("lending.pin-then-nest")
def pin_then_nest(event, step):
    def outer():
        sql("SELECT 1")
        return step.do("inner", Entry.objects.count, timeout="1 min")

    return step.do("outer", outer)


def test_holders_go_on_though_every_slot_waits_for_their_connections(runner):
    instances = [start(pin_then_wait_then_query, "async") for _ in range(20)]
    instances += [pin_then_nest.start() for _ in range(20)]
    runner()
    Gate("pinned").wait_until_reached()
    eventually(lambda: WorkflowRunner.objects.get().waiting_for == "connections")
    Gate("pinned").open()
    assert [each.result(timeout=60) for each in instances] == [0] * 40


_kept = []


def keep_cursor():
    _kept.append(connection.cursor())


def use_kept_cursor():
    with pytest.raises(Error, match="closed"):
        _kept.pop().execute("SELECT 1")
    return "refused"


def test_a_cursor_does_not_outlive_its_callback(runner):
    runner()
    start(keep_cursor).result(timeout=30)
    assert start(use_kept_cursor).result(timeout=30) == "refused"
