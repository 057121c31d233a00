"""The undocumented parts of Django that this package relies on."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from traceback import walk_tb
from typing import Any

from django.db.backends.signals import connection_created
from django.db.utils import DatabaseErrorWrapper, load_backend


def chosen_alias(queryset: Any) -> str | None:
    """What `using()` was given. The public `db` would fall back on the router's read alias."""
    alias: str | None = queryset._db
    return alias


def on_commit_callbacks(connection: Any) -> list[Callable[[], object]]:
    """What `on_commit()` has queued, less what savepoints have rolled back."""
    return [callback for _, callback, _ in connection.run_on_commit]


@contextmanager
def wrap_commit_hooks(connections: list[Any], wrap: Callable[[Any], Any]) -> Iterator[None]:
    """Replace each hook that the block gives to `on_commit()` with `wrap(hook)`."""
    counts = [(each, len(each.run_on_commit)) for each in connections]
    yield
    for connection, count in counts:
        hooks = connection.run_on_commit
        hooks[count:] = [(ids, wrap(hook), robust) for ids, hook, robust in hooks[count:]]


def alias_of(error: BaseException) -> str | None:
    """The database whose connection raised this error."""
    for frame, _ in walk_tb(error.__traceback__):
        if frame.f_code is DatabaseErrorWrapper.__exit__.__code__:
            return str(frame.f_locals["self"].wrapper.alias)
    return None


def django_errors(connection: Any) -> AbstractContextManager[None]:
    """Turns the driver's errors into Django's, for code that uses the driver directly."""
    wrapper: AbstractContextManager[None] = connection.wrap_database_errors
    return wrapper


def unshared_connection(alias: str, configuration: dict[str, Any]) -> Any:
    """A connection that belongs to no thread, and that `django.db.connections` does not know."""
    connection = load_backend(configuration["ENGINE"]).DatabaseWrapper(configuration, alias)
    connection.inc_thread_sharing()
    return connection


def cursor_with(connection: Any, choose: Callable[[Any], Any | None]) -> Any:
    """Django's cursor, around the driver's cursor that `choose(driver's connection)` may give.

    Nothing is chosen in a broken transaction, or while Django logs queries, because it can read
    a query's text only from its own kind of cursor.
    """
    cursor = connection.cursor()
    if not (connection.needs_rollback or connection.queries_logged):
        with django_errors(connection):
            if (chosen := choose(connection.connection)) is not None:
                cursor.cursor = chosen
    return cursor


@contextmanager
def immediate_transactions(connection: Any) -> Iterator[None]:
    """Have `atomic()` on this SQLite connection take the write lock as it begins."""
    # Connecting sets the mode from the settings, so it must come first.
    connection.ensure_connection()
    mode, connection.transaction_mode = connection.transaction_mode, "IMMEDIATE"
    try:
        yield
    finally:
        connection.transaction_mode = mode


def close_pool(connection: Any) -> None:
    """Close the alias's PostgreSQL pool, so that the next one is made from today's settings."""
    connection.close_pool()


def disown_connection(connection: Any) -> object:
    """In a fork, have Django connect afresh. Gives what was the parent's, to keep and not close."""
    pools = getattr(connection, "_connection_pools", {})
    parents = connection.connection, pools.pop(connection.alias, None)
    connection.connection = None
    connection.in_atomic_block = connection.needs_rollback = False
    # Closes nothing now, but lets a backend forget what it knew of the session.
    connection.close()
    return parents


def set_up_session(connection: Any) -> None:
    """What connecting does to a PostgreSQL session, without committing an open transaction."""
    connection._configure_connection(connection.connection)
    wrappers = list(connection.execute_wrappers)
    connection_created.send(type(connection), connection=connection)
    connection.execute_wrappers[:] = wrappers
    if hasattr(connection, "search_path_set_schemas"):  # django-tenants' memory of the session.
        connection.search_path_set_schemas = None


def pool_size(configuration: dict[str, Any]) -> int | None:
    """The most connections that Django's own pool would open for this database, if it has one."""
    options = configuration["OPTIONS"].get("pool")
    if not options:
        return None
    options = {} if options is True else options
    return int(options.get("max_size") or options.get("min_size", 4))
