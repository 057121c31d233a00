"""How an instance ends, whoever ends it.

In one transaction, its row gets a finished status, its outcome and `completed_at`, and loses its
runner; each parent that awaits it is woken; and its `@on_terminal` calls are queued. A runner's
commit does the first two within its one statement, and so needs only `OUTCOME_COLUMNS` and
`queue_hooks`.
"""

from __future__ import annotations

from datetime import datetime
from typing import Any

from django.db.models import F, QuerySet

from ..serialization.exceptions import encode_error
from ..status import Status
from .hooks import queue_hooks
from .wakes import Wake, post_wakes

OUTCOME_COLUMNS = (
    "output_json",
    "error_json",
    "error_name",
    "traceback",
    "failed_steps",
    "unreached_json",
)
NO_OUTCOME = dict.fromkeys([*OUTCOME_COLUMNS, "completed_at"])
"""For an instance that goes on after it had ended."""

DISOWNED: dict[str, Any] = {"runner_id": None, "token": F("token") + 1, "quarantined": False}
"""Takes an instance from its runner, whose later commits no longer match the token."""


def end(rows: QuerySet[Any], status: Status, now: datetime, **columns: Any) -> int:
    """End these instances, which the caller has locked and has chosen by primary key."""
    ended = rows.update(
        **DISOWNED, **columns, status=status, due_at=None, completed_at=now, updated_at=now
    )
    wake_parents(rows)
    queue_hooks("terminal", rows)
    return ended


def wake_parents(rows: QuerySet[Any]) -> None:
    post_wakes(rows.filter(awaited=True), Wake.Kind.ENDED)


def error_columns(error: BaseException) -> dict[str, str]:
    return {"error_json": encode_error(error), "error_name": type(error).__name__}
