"""A database of its own for the upgrade, and the child processes that work on it."""

import json
import os
import signal
from contextlib import contextmanager, suppress
from pathlib import Path
from subprocess import TimeoutExpired
from urllib.parse import urlsplit
from uuid import uuid4

from tests.support.journal import DIRECTORY_VARIABLE
from tests.support.processes import PythonProcess

DATA = Path(__file__).parent / "format_1"


def read_data(vendor):
    return json.loads((DATA / f"{vendor}.json").read_text(encoding="utf-8"))


def rows_of(data, table):
    columns, *rows = data["tables"][table]
    return [dict(zip(columns, row, strict=True)) for row in rows]


@contextmanager
def empty_database(server_url, directory):
    """Gives the URL of a new database on that PostgreSQL server, or else of an SQLite file."""
    if not server_url:
        yield f"sqlite:///{directory}/db.sqlite3"
        return
    import psycopg

    name = f"test_upgrade_{uuid4().hex}"
    with psycopg.connect(server_url, autocommit=True) as server:
        server.execute(f"CREATE DATABASE {name}")
        try:
            yield urlsplit(server_url)._replace(path=f"/{name}").geturl()
        finally:
            server.execute(f"DROP DATABASE {name} WITH (FORCE)")


def run_stage(module, server_url, directory, env):
    """Run one of this package's modules on an empty database. Gives the JSON that it wrote."""
    with empty_database(server_url, directory) as url:
        env = {
            "DATABASE_URL": url,
            "DJANGO_SETTINGS_MODULE": "tests.settings",
            "TEST_WORKFLOW_MODULES": "tests.upgrades.workflows",
            DIRECTORY_VARIABLE: str(directory),
            **env,
        }
        result = directory / "result.json"
        code = f"from tests.upgrades.{module} import main; main({str(result)!r})"
        command = ["-m", "django", "shell", "--no-imports", "--command", code]
        process = PythonProcess(command, env=env, log_path=directory / "log")
        try:
            assert process.wait(110) == 0, process.log
        finally:
            # An interrupt lets it stop its runner, which has a process group of its own.
            process.send_signal(signal.SIGINT)
            with suppress(TimeoutExpired):
                process.wait(5)
            process.reap()
    return json.loads(result.read_text())


@contextmanager
def runner(*args):
    """A real runner, which is killed at the end of the block."""
    log_path = Path(os.environ[DIRECTORY_VARIABLE], "runner.log")
    process = PythonProcess(["-m", "django", "run_workflows", *args], env={}, log_path=log_path)
    try:
        yield process
    finally:
        process.reap()
