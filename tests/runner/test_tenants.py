"""Under django-tenants, a plain callback runs in the schema of its step call."""

from functools import partial

import pytest
from django.db import connection
from django_tenants.utils import schema_context

from django_workflows import NonRetryableError, current_tx, workflow
from tests.support.journal import Journal

pytestmark = pytest.mark.postgres

TENANTS = [f"tenant_{number}" for number in range(8)]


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
    settings = {"DJANGO_SETTINGS_MODULE": "tests.runner.tenant_settings"}
    assert start_runner("--burst", modules=[__name__], env=settings).wait() == 0

    for place in ["do", "timed", "atomic", "mutate", "nested", "branch", "body", "undo", "after"]:
        seen = set(map(tuple, Journal(place).lines()))
        assert seen == {(each, each) for each in (["public"] if place == "after" else TENANTS)}
