from datetime import timedelta

import pytest
from django.db import connection
from django.utils import timezone

from django_workflows.db.presence import presence_lock
from django_workflows.models import WorkflowRunner
from django_workflows.registry import registry


@pytest.fixture
def run(workflow_harness):
    """Start an instance, and give it once it has gone as far as it can."""

    def run(workflow, params=None, **options):
        instance = workflow.start(params, **options)
        workflow_harness.run_until_idle()
        instance.reload()
        return instance

    return run


@pytest.fixture
def live_runner(db):
    """The row, and on SQLite the lock, of a runner that has every workflow."""
    now = timezone.now()
    runner = WorkflowRunner.objects.create(
        host="worker-1",
        pid=41,
        concurrency=16,
        workflows=[[each.name, each.version] for each in registry.all()],
        timeout=timedelta(days=365),
        started_at=now,
        heartbeat_at=now,
    )
    if connection.vendor != "sqlite":
        yield runner
        return
    with presence_lock(connection, runner.pk):
        yield runner
