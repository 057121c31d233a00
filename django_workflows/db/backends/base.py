"""What each database must provide. The defaults suit one that needs nothing special."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from datetime import datetime
from math import inf
from typing import Any, Protocol

from django.db import Error, transaction

from ..dialect import Dialect


class Reader(Protocol):
    """The part of a `Session` that backends use for queries of their own."""

    connection: Any
    dialect: Dialect

    def read(self, query: str, **parameters: Any) -> list[Any]: ...


class Watchdog:
    """Ends connections that one side has left and the other still waits on.

    This one is for a database with no network in between, and does nothing.
    """

    name = ""
    """How the names of this process's connections begin."""

    def end_orphans(self, session: Reader) -> None:
        """End the server's side of connections that this process has given up."""

    def cut_stalled(self, session: Reader) -> int:
        """Cut connections that awaited a reply, now and at the last call, from an idle server."""
        return 0

    def cut_all(self) -> None:
        """Fail every open connection for the thread that uses it."""


class Executor:
    """Runs the queries of a connection that only the runner uses."""

    def __init__(self, backend: Backend, connection: Any) -> None:
        self._backend = backend
        self._connection = connection

    def execute(self, query: str, parameters: dict[str, Any]) -> list[Any]:
        return self._backend.execute(self._connection, query, parameters)

    def notifications(self) -> int | None:
        """A socket that turns readable on a notification, which the next query takes in."""
        return None


class Backend(ABC):
    dialect: Dialect
    has_one_writer = False
    """A write locks the whole database, and a `Statement` may be several queries."""
    has_notifications = False
    has_liveness_locks = False
    """A runner lives while it holds `liveness_lock()`, however old its heartbeat is."""

    # Queries

    @abstractmethod
    def execute(self, connection: Any, query: str, parameters: dict[str, Any]) -> list[Any]:
        """Run a query on one of Django's connections, and give its rows."""

    def atomic(self, connection: Any) -> AbstractContextManager[object]:
        """A transaction that will write, or a savepoint in the caller's."""
        block: AbstractContextManager[None] = transaction.atomic(connection.alias)
        return block

    @abstractmethod
    def interrupt(self, raw: Any) -> None:
        """Cancel the running query of a driver's connection, from another thread."""

    def reset_session(self, raw: Any) -> bool:
        """Make the session of a driver's connection like new. False if only closing it would."""
        return False

    def try_lock(self, session: Reader, name: str) -> bool:
        """Take a named lock until the write transaction ends, unless another has it."""
        return True

    def notify(self, connection: Any, payload: str = "") -> None:
        """Wake the idle runners, if the backend `has_notifications`."""
        raise NotImplementedError

    # Errors

    def is_outage(self, error: Error) -> bool:
        """Whether this backend's driver raised the error because the database was out of reach."""
        return False

    def is_full(self, error: Error) -> bool:
        """Whether the server had no room for another connection."""
        return False

    @abstractmethod
    def is_conflict(self, error: Error) -> bool:
        """Whether its driver raised the error over a lock or a full disk, which time may mend."""

    # Time

    def local_time(self) -> float | None:
        """The time, if the database's clock is this process's."""
        return None

    def uptime(self, session: Reader) -> float:
        """For how many seconds the server has been up."""
        return inf

    def store_instant(self, moment: datetime) -> object:
        """What a datetime column takes for this moment, which is in UTC."""
        return moment

    def load_instant(self, stored: datetime) -> datetime:
        return stored

    # Runners

    @abstractmethod
    def configure_runner(self, connection: Any) -> AbstractContextManager[Watchdog]:
        """Change the settings of the whole process for this database, while a runner runs."""

    def private_options(self, options: dict[str, Any]) -> dict[str, Any]:
        """The `OPTIONS` of a connection that only the runner uses, given the site's."""
        return options

    def executor(self, connection: Any, on_notify: Callable[[str], object] | None) -> Executor:
        return Executor(self, connection)

    def liveness_lock(self, connection: Any, runner_id: int) -> AbstractContextManager[object]:
        """What a runner holds for as long as it lives."""
        return nullcontext()

    def holds_liveness_lock(self, connection: Any, runner_id: int) -> bool:
        raise NotImplementedError

    def liveness_lock_silence(self, connection: Any, runner_id: int) -> float:
        """For how many seconds the holder of the lock has not run."""
        return 0.0

    def end_transactions(self, session: Reader, name: str) -> None:  # noqa: B027 - optional.
        """Roll back what the process whose `Watchdog` had this name has left open."""
