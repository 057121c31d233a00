"""A PostgreSQL server with few connections left."""

from contextlib import ExitStack

import psycopg
import pytest

from django_workflows import workflow
from django_workflows.models import WorkflowInstance
from tests.support.journal import Journal
from tests.support.probes import write, written
from tests.support.processes import database_url
from tests.support.waiting import eventually

pytestmark = pytest.mark.postgres

calls = Journal("calls")


def call_and_write(name):
    calls.record(name)
    return write(name)


@workflow("full-server")
def work(event, step):
    step.do("call", call_and_write, event.instance_id)
    step.atomic("write", write, event.instance_id)


@pytest.mark.parametrize(("processes", "places"), [(1, 6), (6, 15)])
def test_runners_finish_with_each_outside_call_made_once(cluster, start_runner, processes, places):
    ids = [str(number) for number in range(200)]
    work.start_batch([{"id": id} for id in ids])
    with ExitStack() as stack:
        others = []
        with pytest.raises(psycopg.OperationalError, match="too many clients"):  # noqa: PT012
            while True:
                others.append(stack.enter_context(psycopg.connect(database_url())))
        for each in others[:places]:
            each.close()
        start_runner(f"--processes={processes}", modules=[__name__])
        eventually(lambda: not WorkflowInstance.objects.exclude(status="complete").exists(), 100)
    assert sorted(calls.lines()) == sorted(ids)
    assert sorted(written()) == sorted(ids * 2)
