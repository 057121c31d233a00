"""The server, and an empty database on it for each trial."""

from __future__ import annotations

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit

import psycopg

from tests.support.postgres import PostgresCluster

from .processes import BenchmarkFailed, check


@contextmanager
def server() -> Iterator[str]:
    if url := os.environ.get("DATABASE_URL"):
        if not url.startswith("postgres"):
            raise BenchmarkFailed("DATABASE_URL must name a PostgreSQL server, or be unset.")
        yield url
    else:
        with PostgresCluster({"max_connections": 400}) as cluster:
            yield cluster.url


def describe(server_url: str) -> str:
    """Name the server, having checked that its commits wait for the disk."""
    with psycopg.connect(server_url) as connection:
        settings: dict[str, str] = dict(connection.execute("SELECT name, setting FROM pg_settings"))
    for name in ("fsync", "synchronous_commit"):
        check(f"PostgreSQL's {name}", settings[name], "on")
    return f"PostgreSQL {settings['server_version']}"


@contextmanager
def empty_postgres(server_url: str) -> Iterator[str]:
    name = f"benchmark_{secrets.token_hex(4)}"
    with psycopg.connect(server_url, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
        try:
            yield urlsplit(server_url)._replace(path=f"/{name}").geturl()
        finally:
            connection.execute(f"DROP DATABASE {name} WITH (FORCE)")


@contextmanager
def empty_sqlite() -> Iterator[str]:
    # Not under /tmp, which is often memory, where a commit costs nothing.
    with TemporaryDirectory(prefix="benchmark-", dir=os.getcwd()) as directory:
        yield f"sqlite:///{directory}/db.sqlite3"


@contextmanager
def held_snapshot(url: str) -> Iterator[None]:
    """Keep dead rows from being cleaned up, as a long report or a dump does."""
    with psycopg.connect(url) as connection:
        connection.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        connection.execute("SELECT 1")
        yield
