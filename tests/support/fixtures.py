"""Pytest plugin: fixtures for tests that use real processes and servers."""

import json
import logging
import shlex
from datetime import timedelta

import pytest
from django.db import connection
from django.utils import timezone

from django_workflows.registry import registry

from .journal import DIRECTORY_VARIABLE, Journal
from .postgres import PostgresCluster, PostgresNotInstalled
from .processes import PythonProcess, database_url


@pytest.fixture(autouse=True)
def _restore_logging():
    """`call_command("run_workflows")` sets up the package's logger."""
    logger = logging.getLogger("django_workflows")
    level, handlers = logger.level, logger.handlers[:]
    yield
    logger.setLevel(level)
    logger.handlers[:] = handlers


@pytest.fixture
def journal(tmp_path_factory, monkeypatch):
    """The default `Journal`; also makes every other `Journal` and `Gate` usable."""
    monkeypatch.setenv(DIRECTORY_VARIABLE, str(tmp_path_factory.mktemp("journal")))
    return Journal()


@pytest.fixture
def start_python(transactional_db, journal, tmp_path_factory):
    """Start `python *args` on the test database. It is killed before the tables are flushed."""
    processes = []

    def start(*args, env=None):
        process = PythonProcess(
            args,
            env={"DATABASE_URL": database_url(), **(env or {})},
            log_path=tmp_path_factory.mktemp("process") / "log",
        )
        processes.append(process)
        return process

    yield start
    for process in processes:
        process.reap()
    for process in processes:
        # Pytest shows this only for a test that failed.
        print(f"--- {shlex.join(process.args)} (pid {process.pid}, exit {process.returncode})")
        print(process.log)


@pytest.fixture
def start_runner(start_python):
    """Start `run_workflows *args`.

    `workflows_settings` is the child's `WORKFLOWS`. It imports `modules` (dotted names, such as
    the test's own `__name__`) beside the workflows that it discovers.
    """

    def start(*args, workflows_settings=None, modules=(), env=None):
        configuration = {
            "TEST_WORKFLOWS_SETTINGS": json.dumps(workflows_settings or {}),
            "TEST_WORKFLOW_MODULES": " ".join(modules),
        }
        return start_python("-m", "django", "run_workflows", *args, env=configuration | (env or {}))

    return start


@pytest.fixture
def live_runner(db):
    """The row, and on SQLite the lock, of a runner that has every workflow."""
    # Plugins load before Django's apps do.
    from django_workflows.db.backends import backend_of
    from django_workflows.models import WorkflowRunner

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
    with backend_of(connection).liveness_lock(connection, runner.pk):
        yield runner


@pytest.fixture
def postgres_cluster():
    """A running, empty cluster of the test's own, which it may crash."""
    try:
        cluster = PostgresCluster()
    except PostgresNotInstalled as error:
        pytest.skip(str(error))
    with cluster:
        yield cluster
