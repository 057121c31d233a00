"""Catching a workflow's body at the database, where each replay could get another answer."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from traceback import walk_stack
from typing import Any

from django.db import connections

from ..engine.records import Claim
from ..engine.scope import current_scope
from ..errors import WorkflowUsageError

_ENGINE = "django_workflows.engine."
_HOSTS = ("django_workflows.store.", "django_workflows.testing.", "django_workflows.serialization.")
_LIBRARIES = ("django.", "django_workflows.", "asgiref.")
_TRANSACTION_CONTROL = ("BEGIN", "SAVEPOINT", "RELEASE", "ROLLBACK")


class QueryOutsideStep(WorkflowUsageError, AssertionError):
    """A workflow's body queried the database."""


@contextmanager
def forbid_queries_outside_steps(claim: Claim) -> Iterator[None]:
    """Raises at the end of the block, where the workflow cannot catch it."""
    found: list[str] = []

    def watch(execute: Callable[..., Any], sql: str, *args: Any) -> Any:
        if not found and (place := _place_in_body(str(sql))) is not None:
            found.append(f"{place}:\n    {str(sql)[:300]}")
        return execute(sql, *args)

    with ExitStack() as stack:
        for connection in connections.all():
            stack.enter_context(connection.execute_wrapper(watch))
        yield
    if found:
        raise QueryOutsideStep(
            f"The workflow {claim.definition.name!r} queried the database outside a step"
            f"{found[0]}\nThe body runs again on every replay. Move the query into the callback of "
            "step.do() or step.atomic(), and use what that returns."
        )


def _place_in_body(sql: str) -> str | None:
    """Words for where the body made the running query. None if a step or the harness made it."""
    scope = current_scope.get()
    if scope is None or scope.attempt or scope.sealed or sql.startswith(_TRANSACTION_CONTROL):
        return None
    place = ""
    for frame, line in walk_stack(sys._getframe(2)):
        module = frame.f_globals.get("__name__", "")
        # The engine has no SQL of its own: what it has not left to its host is users' code.
        if module.startswith(_ENGINE):
            return place
        if module.startswith(_HOSTS) and module != __name__:
            return None
        if not module.startswith(_LIBRARIES):
            place = place or f", at {frame.f_code.co_filename}:{line}"
    return None
