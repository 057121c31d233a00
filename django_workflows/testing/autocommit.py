"""Inside a test's transaction, a `do` callback's failed query must spoil nothing else.

Under a runner the callback is in autocommit mode, where each statement stands alone.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..engine.scope import current_scope

_SAVEPOINT_CONTROL = ("SAVEPOINT", "RELEASE", "ROLLBACK")


def forgive_failed_query(connection: Any, depth: int) -> None:
    """Django dooms the enclosing atomic block, which here is the test's own."""
    if 0 < depth == len(connection.atomic_blocks):
        connection.needs_rollback = False


def stand_alone(
    depth: int, execute: Callable[..., Any], sql: str, params: Any, many: bool, context: Any
) -> Any:
    """An execute wrapper. `depth` is the number of atomic blocks that the test has open."""
    connection = context["connection"]
    forgive_failed_query(connection, depth)
    scope = current_scope.get()
    in_do = scope is not None and scope.attempt is not None and not scope.sealed
    if not (depth and in_do and connection.vendor == "postgresql") or str(sql).startswith(
        _SAVEPOINT_CONTROL
    ):
        return execute(sql, params, many, context)
    # The driver's own savepoint, which assertNumQueries does not count.
    with connection.connection.transaction():
        return execute(sql, params, many, context)
