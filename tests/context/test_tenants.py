"""Under django-tenants, a callback runs in the schema of its step call."""

from functools import partial

import pytest
from asgiref.sync import sync_to_async
from django.db import connection
from django_tenants.utils import schema_context

from django_workflows import NonRetryableError, current_tx, workflow
from django_workflows.models import WorkflowInstance
from tests.support.flavours import FLAVOURS, in_both_flavours
from tests.support.journal import Journal
from tests.support.probes import write
from tests.support.waiting import eventually
from tests.testapp.models import Entry

pytestmark = pytest.mark.postgres

TENANTS = [f"tenant_{number}" for number in range(8)]
ON_TENANTS = {"DJANGO_SETTINGS_MODULE": "tests.context.tenant_settings"}


def schema():
    with connection.cursor() as cursor:
        cursor.execute("SHOW search_path")
        return cursor.fetchone()[0].split(",")[0]


def note(place, expected, result=None):
    Journal(place).record([expected, schema()])


@workflow("tenants")
def tenants(event, step):
    def queue(tenant):
        current_tx().mutate(partial(note, "mutate", tenant))

    def serve(tenant):
        with schema_context(tenant):
            step.do("do", note, "do", tenant, undo=partial(note, "undo", tenant))
            step.do("timed", note, "timed", tenant, timeout="1 min")
            step.atomic("atomic", note, "atomic", tenant)
            step.do("queue", queue, tenant)
            step.do("outer", lambda: step.do("inner", note, "nested", tenant))
            step.all("inside", lambda: step.do("do", note, "branch", tenant))
            note("body", tenant)

    step.map("each", serve, TENANTS)
    step.do("after", note, "after", "public")
    raise NonRetryableError("To undo them.")


def test_interleaved_branches_keep_their_own_schemas(start_runner):
    tenants.start()
    assert start_runner("--burst", modules=[__name__], env=ON_TENANTS).wait() == 0

    for place in ["do", "timed", "atomic", "mutate", "nested", "branch", "body", "undo", "after"]:
        seen = set(map(tuple, Journal(place).lines()))
        assert seen == {(each, each) for each in (["public"] if place == "after" else TENANTS)}


async def write_async(label):
    await Entry.objects.acreate(label=label)


async def select_then_write(tenant):
    await sync_to_async(lambda: connection.set_schema(tenant))()
    await write_async(tenant)


@in_both_flavours("tenants.rows")
async def rows(event, step):
    tenant, flavour = event.payload
    await step.map("each", lambda n: step.atomic("write", write, tenant), range(3))
    await step.do("timed", write, tenant, timeout="1 min")
    await step.sleep("replay", "0.01 s")
    await step.do("last", write_async if flavour == "async" else write, tenant)
    if flavour == "async":
        await step.do("select", select_then_write, TENANTS[0])


def start_all():
    for tenant in TENANTS:
        with schema_context(tenant):
            for flavour in FLAVOURS * 3:
                rows[flavour].start([tenant, flavour])


@pytest.fixture
def schemas(transactional_db):
    table = Entry._meta.db_table
    with connection.cursor() as cursor:
        for tenant in TENANTS:
            cursor.execute(f"CREATE SCHEMA {tenant}")
            cursor.execute(f"CREATE TABLE {tenant}.{table} (LIKE {table} INCLUDING ALL)")

    def labels(schema):
        with connection.cursor() as cursor:
            cursor.execute(f"SELECT label FROM {schema}.{table}")
            return [label for (label,) in cursor.fetchall()]

    yield labels
    with connection.cursor() as cursor:
        cursor.execute(f"DROP SCHEMA {', '.join(TENANTS)} CASCADE")


@pytest.mark.parametrize("limits_set_calls", ["", "yes"])
def test_rows_land_in_the_starters_schema(schemas, start_python, start_runner, limits_set_calls):
    environment = ON_TENANTS | {"TEST_LIMIT_SET_CALLS": limits_set_calls}
    code = f"import django; django.setup(); import {__name__} as this; this.start_all()"
    assert start_python("-c", code, env=environment).wait() == 0
    runner = start_runner(
        modules=[__name__], env=environment, workflows_settings={"MAX_CONNECTIONS": 7}
    )
    eventually(lambda: not WorkflowInstance.objects.filter(completed_at=None).exists(), 90)
    runner.terminate()
    runner.wait()

    assert {*WorkflowInstance.objects.values_list("status", flat=True)} == {"complete"}
    assert schemas("public") == []
    assert schemas(TENANTS[0]) == [TENANTS[0]] * (30 + 3 * len(TENANTS))
    for tenant in TENANTS[1:]:
        assert schemas(tenant) == [tenant] * 30
