"""Giving each callback a clean session, as a runner does, though all share the test's."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from django.db import connections

from ..db.backends import BACKENDS
from ..engine.scope import current_scope
from ..internals.django import set_up_session

# Only where it must, since a reset also undoes what the test itself has set.
_CHANGES_SESSION = re.compile(
    r"^\s*(SET\s+(?!LOCAL|CONSTRAINTS|search_path = )|CREATE\s+TEMP|LISTEN|DO\b)"
    r"|set_config\s*\([^)]*false|advisory_lock",
    re.IGNORECASE,
)


class Sessions:
    def __init__(self) -> None:
        self._changed: set[Any] = set()
        self.changed_by: object = None

    @property
    def is_changed(self) -> bool:
        return bool(self._changed)

    @contextmanager
    def watching(self) -> Iterator[None]:
        with ExitStack() as stack:
            for connection in connections.all():
                if connection.vendor == "postgresql":
                    stack.enter_context(connection.execute_wrapper(self._watch))
            yield
        self.reset_changed()

    def _watch(self, execute: Callable[..., Any], sql: str, *args: Any) -> Any:
        if _CHANGES_SESSION.search(str(sql)):
            # `sync_to_async` carries the scope too.
            scope = current_scope.get()
            if scope is not None and (scope.attempt or scope.sealed):
                self._changed.add(args[-1]["connection"])
                self.changed_by = scope.attempt
        return execute(sql, *args)

    def reset_changed(self) -> None:
        for connection in tuple(self._changed):
            if connection.connection is not None and not connection.needs_rollback:
                BACKENDS[connection.vendor].reset_session(connection.connection)
                set_up_session(connection)
        self._changed.clear()
