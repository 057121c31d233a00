from datetime import timedelta

import pytest
from django.contrib.auth.models import Permission, User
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
def staff(db, client):
    """Log `client` in with these permissions: "view" on instances, or a whole codename."""

    def log_in(*permissions):
        codenames = [each if "_" in each else f"{each}_workflowinstance" for each in permissions]
        user = User.objects.create_user(f"staff-{User.objects.count()}", is_staff=True)
        user.user_permissions.set(Permission.objects.get(codename=each) for each in codenames)
        client.force_login(user)
        return client

    return log_in


@pytest.fixture
def operator(staff):
    return staff("view", "add", "change", "delete", "signal")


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
