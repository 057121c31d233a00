"""Carrying django-tenants' schema from workflow code to its branches and callbacks.

The schema is kept on a thread's connection. But branches share one thread, and callbacks run on
others, so it travels in the context that each step call copies.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import Context, ContextVar, copy_context
from typing import Any, NamedTuple, TypeVar

from django.db import connections

from ..internals.asgiref import run_in_context

T = TypeVar("T")


class Schema(NamedTuple):
    tenant: Any
    include_public: bool


_carried: ContextVar[Schema | None] = ContextVar("workflow_schema", default=None)


def _connection() -> Any:
    return connections[sys.modules["django_tenants.utils"].get_tenant_database_alias()]


def current_schema() -> Schema | None:
    """None unless django-tenants' backend is in use."""
    if "django_tenants.postgresql_backend.base" not in sys.modules:
        return None
    connection = _connection()
    return Schema(connection.tenant, connection.include_public_schema)


def set_schema(schema: Schema | None) -> None:
    # Each change empties the cache of content types.
    if schema is not None and schema != current_schema():
        _connection().set_tenant(*schema)


def capture_context() -> Context:
    context = copy_context()
    if (schema := current_schema()) is not None:
        context.run(_carried.set, schema)
    return context


@contextmanager
def schema_of(context: Context) -> Iterator[None]:
    before = current_schema()
    set_schema(context.get(_carried))
    try:
        yield
    finally:
        set_schema(before)


def run_as_captured(context: Context, function: Callable[[], T]) -> T:
    """On any thread, with the context variables and the schema that were captured."""
    if _carried not in context:
        return run_in_context(context, function)
    with schema_of(context):
        return run_in_context(context, function)
