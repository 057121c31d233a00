import json
import os
import secrets
import subprocess
import sys

import psycopg
import pytest
from django.db import connection

from tests.support.postgres import PostgresCluster, PostgresNotInstalled
from tests.support.processes import ROOT, database_url

from .props import TIMEOUT
from .proxy import Proxy


@pytest.fixture
def runner(start_runner, request):
    """Start a runner of the test module's workflows, and wait until it has joined.

    `django` overrides its Django settings and `options` its database's. Other keywords go into
    `WORKFLOWS`.
    """

    def start(*args, url=None, django=None, options=None, env=None, **workflows):
        process = start_runner(
            *args,
            workflows_settings={"RUNNER_TIMEOUT": f"{TIMEOUT} s", "POLL_INTERVAL": "200 ms"}
            | workflows,
            modules=[request.module.__name__],
            env={
                "DATABASE_URL": url or database_url(),
                "DJANGO_SETTINGS_MODULE": "tests.faults.settings",
                "TEST_OVERRIDES": json.dumps([django or {}, options or {}]),
                **(env or {}),
            },
        )
        process.wait_for_log(") started")
        return process

    return start


@pytest.fixture
def is_healthy(start_python):
    """Ask as a probe would, with `workflows health`."""

    def ask(*args, url=None):
        environment = {"DATABASE_URL": url or database_url()}
        return (
            start_python("-m", "django", "workflows", "health", *args, env=environment).wait() == 0
        )

    return ask


@pytest.fixture(scope="package")
def migrated_cluster():
    try:
        cluster = PostgresCluster({"fsync": "off"})
    except PostgresNotInstalled as error:
        pytest.skip(str(error))
    with cluster:
        subprocess.run(
            [sys.executable, "-m", "django", "migrate", "--verbosity=0"],
            cwd=ROOT,
            env=os.environ | {"DATABASE_URL": cluster.url_for("template1")},
            check=True,
        )
        yield cluster


@pytest.fixture
def new_database(migrated_cluster):
    """Make a database with empty tables on the throwaway cluster, and give its name."""

    def create():
        name = f"test_{secrets.token_hex(4)}"
        with psycopg.connect(migrated_cluster.url, autocommit=True) as server:
            server.execute(f"CREATE DATABASE {name}")
        return name

    return create


@pytest.fixture
def cluster(migrated_cluster, new_database, transactional_db, monkeypatch):
    """Move the test, and the processes that it starts, to a server that it may crash."""
    server = migrated_cluster
    address = {
        "HOST": server.host,
        "PORT": server.port,
        "USER": server.user,
        "PASSWORD": server.password,
        "NAME": new_database(),
        "OPTIONS": {},
    }
    connection.close()
    with monkeypatch.context() as patch:
        patch.setenv("DATABASE_URL", server.url)
        for name, value in address.items():
            patch.setitem(connection.settings_dict, name, value)
        yield server
        connection.close()


@pytest.fixture
def proxy(cluster):
    with Proxy(database_url()) as proxy:
        yield proxy
