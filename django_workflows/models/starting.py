"""Storing new instances."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from functools import cache
from operator import itemgetter
from typing import Any, NamedTuple

from ..context.providers import capture_stored
from ..db.dialect import Columns, Dialect, Statement
from ..db.notify import wake_runners
from ..db.session import Session
from ..engine.telemetry import telemetry
from ..registry import Definition, Draft
from ..status import Status
from .tables import INSTANCES

_ROWS_AT_ONCE = 500
"""Few, because a plan for an empty table scans the rows inserted so far for each new one."""
_TEXT_AT_ONCE = 16_000_000
_UNTRACED = nullcontext()
_COLUMNS: Columns = {
    "instance_id": "text",
    "params_json": "text",
    "priority": "bigint",
    "status": "text",
    "delay": "float8",
    "limit_key": "text",
    "admission": "text",
    "rate_key": "text",
    "context_json": "text",
}


class Inserted(NamedTuple):
    pk: int
    created_at: float


def insert_instances(
    session: Session,
    definition: Definition,
    drafts: Sequence[Draft],
    *,
    parent: int | None = None,
    awaited: bool = False,
    scheduled_for: float | None = None,
) -> dict[str, Inserted]:
    """Store the drafts whose ids are free, the first of each id. Gives those, by id."""
    rows: dict[str, dict[str, Any]] = {}
    for position, draft in enumerate(drafts):
        if draft.instance_id not in rows:
            rows[draft.instance_id] = {
                "instance_id": draft.instance_id,
                "params_json": draft.params_json,
                "priority": draft.priority,
                "status": status_of(draft),
                # A microsecond apart, so that they start in the order given.
                "delay": None if draft.held else draft.delay + position / 1e6,
            }
            if draft.partition is not None:
                rows[draft.instance_id] |= draft.partition._asdict()
            if draft.context_json is not None:
                rows[draft.instance_id]["context_json"] = draft.context_json
    # Nobody is the starter of a schedule's instance, and a hook's draft brings its own.
    context = capture_stored() if scheduled_for is None and not definition.hook else None

    def insert(chunk: list[dict[str, Any]], traceparent: str | None) -> list[Any]:
        return session.write(
            _insert(session.dialect),
            rows=chunk,
            name=definition.name,
            version=definition.version,
            parent=parent,
            awaited=awaited,
            scheduled_for=scheduled_for,
            traceparent=traceparent,
            context=context,
        )

    # Batches that take their ids in different orders would deadlock.
    chunks = list(_chunks(sorted(rows.values(), key=itemgetter("instance_id"))))
    observer = telemetry()
    with observer.starting(definition.name) if observer else _UNTRACED as traceparent:
        if len(chunks) == 1:
            inserted = insert(chunks[0], traceparent)
        else:
            with session.atomic():
                inserted = [row for chunk in chunks for row in insert(chunk, traceparent)]
    if inserted:
        wake_runners(session.connection)
    return {instance_id: Inserted(pk, created_at) for instance_id, pk, created_at in inserted}


def status_of(draft: Draft) -> str:
    return Status.WAITING if draft.delay or draft.held else Status.ACTIVE


def _chunks(rows: list[dict[str, Any]]) -> Iterator[list[dict[str, Any]]]:
    chunk: list[dict[str, Any]] = []
    size = 0
    for row in rows:
        chunk.append(row)
        size += len(row["params_json"])
        if len(chunk) == _ROWS_AT_ONCE or size > _TEXT_AT_ONCE:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


@cache
def _insert(sql: Dialect) -> Statement:
    # ON CONFLICT alone would wait for any transaction that is changing the existing row.
    return (
        f"""
        INSERT INTO {INSTANCES} (
            workflow_name, version, instance_id, params_json, priority, status,
            created_at, updated_at, due_at, parent_id, awaited, scheduled_for,
            limit_key, admission, rate_key, traceparent, context_json
        )
        SELECT CAST(%(name)s AS text), %(version)s, r.instance_id, r.params_json, r.priority,
            r.status, {sql.now}, {sql.now},
            {sql.instant(f"{sql.seconds(sql.now)} + r.delay")},
            %(parent)s, %(awaited)s, {sql.instant("%(scheduled_for)s")},
            r.limit_key, r.admission, COALESCE(r.rate_key, ''), CAST(%(traceparent)s AS text),
            COALESCE(r.context_json, CAST(%(context)s AS text))
        FROM {sql.rows("rows", _COLUMNS)}
        WHERE (
            SELECT 1 FROM {INSTANCES} WHERE instance_id = r.instance_id AND workflow_name = %(name)s
        ) IS NULL
        ON CONFLICT DO NOTHING
        RETURNING instance_id, id, {sql.seconds("created_at")}
        """,
    )
