"""The runner's budget of connections, and each thread's share in it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from typing import Any

from django.db import Error, connections

from ..conf import ENGINE_CONNECTIONS, settings
from ..db.lending.pool import ConnectionPool
from ..db.lending.wrapper import make_borrowing
from ..db.session import Session
from ..engine.scope import Attempt, current_scope
from ..internals.django import pool_size, unshared_connection
from ..models.tables import caller_session


class Budget:
    """A pool for each alias."""

    def __init__(self, alias: str, concurrency: int | None) -> None:
        self._alias = alias
        self._size = settings().MAX_CONNECTIONS
        if concurrency and "MAX_CONNECTIONS" not in settings().model_fields_set:
            self._size = max(self._size, concurrency + ENGINE_CONNECTIONS)
        self.pools: dict[str, ConnectionPool] = {}

    def pool(self, alias: str) -> ConnectionPool:
        if alias not in self.pools:
            size = self._size - ENGINE_CONNECTIONS * (alias == self._alias)
            size = min(size, pool_size(connections.settings[alias]) or size)
            self.pools.setdefault(alias, ConnectionPool(size))
        return self.pools[alias]

    @property
    def seconds_waited(self) -> float:
        return sum(pool.seconds_waited for pool in tuple(self.pools.values()))

    @property
    def has_waiters(self) -> bool:
        return any(pool.waiters for pool in tuple(self.pools.values()))

    def open_first(self) -> None:
        """Without one to lend, the runner could claim work and then find the server full."""
        pool = self.pool(self._alias)
        if not pool.count and (loan := pool.take_free()):
            wrapper = unshared_connection(self._alias, _without_pool(self._alias))
            try:
                wrapper.ensure_connection()
                loan.raw, loan.is_set_up = wrapper.connection, True
            finally:
                pool.put(loan)

    def close_idle(self) -> None:
        for alias, pool in tuple(self.pools.items()):
            pool.close_idle(keep=int(alias == self._alias))

    def close(self) -> None:
        for pool in tuple(self.pools.values()):
            pool.size = 0
            pool.close_idle(after=0)


def _without_pool(alias: str) -> dict[str, Any]:
    configuration: dict[str, Any] = connections.settings[alias]
    options = {name: value for name, value in configuration["OPTIONS"].items() if name != "pool"}
    return configuration | {"OPTIONS": options}


class ThreadConnections:
    """Has `django.db.connections` borrow from the budget, on the thread that makes this."""

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self.held: set[Any] = set()
        self.all: list[Any] = []
        self._set_aside = False
        self._adopt()

    def _adopt(self) -> None:
        self.all = []
        vars(self).pop("session", None)
        for alias in tuple(connections.settings):
            wrapper: Any = connections.create_connection(alias)
            # Its data would go with its connection.
            if not (wrapper.vendor == "sqlite" and wrapper.is_in_memory_db()):
                make_borrowing(wrapper, self._budget.pool(alias), self)
            connections[alias] = wrapper
            self.all.append(wrapper)

    @cached_property
    def session(self) -> Session:
        return caller_session()

    @property
    def is_holding(self) -> bool:
        return bool(self.held or self._set_aside)

    @contextmanager
    def waiting(self) -> Iterator[bool]:
        scope = current_scope.get()
        is_holder = self.is_holding or (scope is not None and scope.is_holding())
        with ExitStack() as stack:
            while scope is not None and (attempt := scope.attempt) is not None:
                stack.enter_context(attempt.excusing())
                scope = attempt.parent
            yield is_holder

    def give_back(self) -> None:
        # No step is called inside a transaction on this one, so a callback has left it open.
        self.session.connection.in_atomic_block = False
        for wrapper in tuple(self.held):
            wrapper.give_back()

    @contextmanager
    def set_aside(self, attempt: Attempt) -> Iterator[None]:
        """A callback keeps its sessions across its nested steps, which get their own."""
        with ExitStack() as stack:
            for wrapper in tuple(self.held):
                if not wrapper.in_atomic_block:
                    stack.enter_context(wrapper.set_aside())
            stack.callback(setattr, attempt, "holds_connection", attempt.holds_connection)
            stack.callback(setattr, self, "_set_aside", self._set_aside)
            attempt.holds_connection = self._set_aside = True
            yield

    def cancel_queries(self) -> None:
        """From another thread."""
        for wrapper in tuple(self.held):
            wrapper.cancel_query()

    def end_job(self) -> None:
        """Leave nothing for the thread's next job."""
        is_spoilt = len(self.all) != len(connections.settings)
        for wrapper in self.all:
            is_spoilt |= wrapper.in_atomic_block
            # Under DEBUG, only a new request would empty this log.
            wrapper.queries_log.clear()
        if is_spoilt:
            self.close()
            self._adopt()
        for wrapper in tuple(self.held):
            wrapper.close()

    def close(self) -> None:
        with suppress(Error):
            connections.close_all()
