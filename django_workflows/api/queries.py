"""The queries behind the routes that read. None slows down as the tables grow."""

from __future__ import annotations

from typing import Any

from django.db.models import QuerySet

from ..models import Status, WorkflowInstance
from ..monitoring.snapshot import Snapshot, steps_of
from .cursors import read_cursor, write_cursor
from .errors import InvalidCursor

HISTORY_PAGE = 1000
_HISTORY_ORDER = {"steps": "number", "events": "id", "emissions": "id"}


def instance_page(
    scope: QuerySet[WorkflowInstance], name: str, status: str | None, cursor: str | None, size: int
) -> dict[str, Any]:
    """Newest first. A cursor is a row's place, so new rows do not move the later pages."""
    # Were the name compared with =, PostgreSQL could walk the whole table by its primary key in
    # the hope of early matches. This order can only come from the index on (status, name, id).
    rows = scope.filter(workflow_name__range=(name, name)).order_by("-workflow_name", "-pk")
    if cursor is not None:
        rows = rows.filter(pk__lt=read_cursor(cursor, 1)[0])
    everything = WorkflowInstance.objects.all()
    # One statement, so that an instance that changes its status meanwhile is seen exactly once.
    # Each probe is a subquery because SQLite takes no LIMIT in the parts of a UNION.
    first, *others = [
        everything.filter(pk__in=rows.filter(status=each).values("pk")[: size + 1]).values("pk")
        for each in ([status] if status else Status.values)
    ]
    newest = everything.filter(pk__in=first.union(*others, all=True) if others else first)
    found = list(newest.defer("state_json", "traceback").order_by("-pk")[: size + 1])
    page: dict[str, Any] = {"instances": found[:size], "hasNextPage": len(found) > size}
    if page["hasNextPage"]:
        page["nextCursor"] = write_cursor(found[size - 1].pk)
    return page


def history_page(instance: WorkflowInstance, cursor: str | None) -> dict[str, Any]:
    """Oldest first. The cursor holds the run, and where each of the three lists goes on."""
    run = [instance.pk, instance.run_generation]
    numbers = [*run, 0, 0, 0] if cursor is None else read_cursor(cursor, 5)
    if numbers[:2] != run:
        raise InvalidCursor(
            f"This cursor is for another instance, or for a run of {instance} that has been "
            "replaced. Leave it out to read the history from its beginning."
        )
    page: dict[str, Any] = {}
    starts, has_more = [], False
    for (kind, column), start in zip(_HISTORY_ORDER.items(), numbers[2:], strict=True):
        rows = steps_of(instance) if kind == "steps" else getattr(instance, kind)
        rows = rows.filter(**{f"{column}__gte": start}).order_by(column)
        found = list(rows[: HISTORY_PAGE + 1])
        page[kind] = shown = found[:HISTORY_PAGE]
        starts.append(getattr(shown[-1], column) + 1 if shown else start)
        has_more |= len(found) > HISTORY_PAGE
    Snapshot([instance]).correct(instance, page["steps"])
    if has_more:
        page["nextCursor"] = write_cursor(*run, *starts)
    return page
