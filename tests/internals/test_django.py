"""Each undocumented part of Django that the package uses still does what it is used for."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from copy import deepcopy

import pytest
from django.db import DatabaseError, connection, connections, transaction
from django.test.utils import CaptureQueriesContext

from django_workflows.internals import django as internals
from django_workflows.models import WorkflowInstance

pytestmark = pytest.mark.django_db(transaction=True)


def unshared(**options):
    configuration = deepcopy(connections.settings["default"])
    configuration["OPTIONS"] |= options
    return closing(internals.unshared_connection("default", configuration))


def test_chosen_alias():
    assert internals.chosen_alias(WorkflowInstance.objects.all()) is None
    assert internals.chosen_alias(WorkflowInstance.objects.using("other")) == "other"


def test_on_commit_callbacks():
    with transaction.atomic():
        transaction.on_commit(list)
        with suppress(KeyError), transaction.atomic():
            transaction.on_commit(dict)
            raise KeyError
        assert internals.on_commit_callbacks(connection) == [list]


def test_django_errors_and_alias_of():
    connection.ensure_connection()
    with pytest.raises(DatabaseError) as raised, internals.django_errors(connection):
        connection.connection.execute("nonsense")
    assert internals.alias_of(raised.value) == "default"
    assert internals.alias_of(DatabaseError()) is None


def test_unshared_connection():
    with unshared() as own, ThreadPoolExecutor(1) as pool:
        assert own is not connections["default"]
        assert pool.submit(lambda: own.cursor().execute("SELECT 1").fetchone()).result() == (1,)


def test_cursor_with():
    connection.ensure_connection()
    chosen = connection.connection.cursor()
    with internals.cursor_with(connection, lambda raw: chosen) as cursor:
        cursor.execute("SELECT 1")
        assert chosen.fetchone() == (1,)
    with CaptureQueriesContext(connection), internals.cursor_with(connection, pytest.fail):
        pass


@pytest.mark.sqlite
def test_immediate_transactions(monkeypatch):
    connection.ensure_connection()
    monkeypatch.setattr(connections["default"], "transaction_mode", None)
    with CaptureQueriesContext(connection) as queries:
        with internals.immediate_transactions(connection), transaction.atomic():
            pass
        with transaction.atomic():
            pass
    assert [each["sql"] for each in queries][::2] == ["BEGIN IMMEDIATE", "BEGIN"]


@pytest.mark.postgres
def test_close_pool():
    with unshared(pool=True) as own:
        first = own.pool
        internals.close_pool(own)
        assert own.pool is not first
        internals.close_pool(own)


@pytest.mark.postgres
@pytest.mark.parametrize("pool", [True, {"min_size": 2}, {"min_size": 1, "max_size": 3}])
def test_pool_size(pool):
    with unshared(pool=pool) as own:
        try:
            assert internals.pool_size(own.settings_dict) == own.pool.max_size
        finally:
            own.close_pool()


@pytest.mark.postgres
def test_set_up_session():
    with transaction.atomic(), connection.cursor() as cursor:
        cursor.execute("SET TIME ZONE 'Asia/Tokyo'")
        internals.set_up_session(connection)
        assert connection.connection.info.parameter_status("TimeZone") == "UTC"
        assert connection.connection.info.transaction_status.name == "INTRANS"


def test_wrap_commit_hooks():
    calls = []
    with transaction.atomic():
        transaction.on_commit(lambda: calls.append("before"))
        with internals.wrap_commit_hooks([connection], lambda hook: lambda: calls.append(hook())):
            transaction.on_commit(lambda: "wrapped")
    assert calls == ["before", "wrapped"]
