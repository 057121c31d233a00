"""The one statement that records anything that a passage does."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from time import monotonic
from typing import Any

from ..db.dialect import Columns, Dialect, Statement
from ..db.session import Session
from ..engine.records import Change, Claim, Row
from ..models.status import FINISHED
from ..models.tables import EMISSIONS, EVENTS, INSTANCES, STEPS, WAKES

_CLAIM: Columns = {"pk": "bigint", "fence": "bigint"}
_STEP: Columns = {
    "instance_id": "bigint",
    "number": "bigint",
    "key": "text",
    "created_at": "float8",
    "updated_at": "float8",
    "wake_at": "float8",
    "status": "text",
    "sequence": "bigint",
    "attempts": "bigint",
    "max_attempts": "bigint",
    "timeout_ms": "bigint",
    "event_type": "text",
    "event_key": "text",
    "result_json": "text",
    "error_json": "text",
    "failures_json": "text",
}
_OUTCOME = (
    "output_json",
    "error_json",
    "error_name",
    "traceback",
    "failed_steps",
    "unreached_json",
)
_UPDATE: Columns = {
    "status": "text",
    "release": "boolean",
    "cancelling": "boolean",
    "wakes": "bigint",
    "due_at": "float8",
    "state_json": "text",
    "progressed": "boolean",
    "admission": "text",
    **dict.fromkeys(_OUTCOME, "text"),
}
_CONSUMED: Columns = {"instance_id": "bigint", "consumed_by": "text"}
_EMISSION: Columns = {
    "instance_id": "bigint",
    "step_key": "text",
    "attempt": "bigint",
    "sequence": "bigint",
    "payload_json": "text",
}


def commit(session: Session, changes: Sequence[Change], *, wait: bool = False) -> list[Change]:
    """Write the changes whose claims still hold, and tell each claim what its row says.

    Gives back those whose instance someone else has locked, unless told to `wait` for the locks.
    """
    claims: dict[int, Claim] = {}
    for change in changes:
        rival = claims.setdefault(change.claim.pk, change.claim)
        if rival is not change.claim:
            older, claims[rival.pk] = sorted((rival, change.claim), key=lambda claim: claim.token)
            older.lose()
    parts = _merge([change for change in changes if not change.claim.lost])
    ending = any(update.get("status") in FINISHED for update in parts.get("updates", {}).values())
    fences = [{"pk": pk, "fence": claim.token} for pk, claim in claims.items()]
    asked_at = monotonic()
    held = session.write(
        _commit(session.dialect, tuple(parts), ending, wait), claims=fences, **parts
    )
    for pk, status, cancel_requested in held:
        claim = claims.pop(pk)
        claim.confirmed_at = asked_at
        if cancel_requested or status == "paused":
            claim.hear(status, bool(cancel_requested))
    if not claims:
        return []
    # Without the lock, the token tells "locked" from "lost".
    still_ours = {pk for pk, _, _ in session.read(_peek(session.dialect), claims=fences)}
    for pk in claims.keys() - still_ours:
        claims.pop(pk).lose()
    return [change for change in changes if claims.get(change.claim.pk) is change.claim]


def _merge(changes: Sequence[Change]) -> dict[str, Any]:
    """The statement's parameters. It can touch a row only once, so later changes win here."""
    steps: dict[tuple[int, int], Row] = {}
    updates: dict[int, Row] = {}
    consumed: dict[int, Row] = {}
    emissions: list[Row] = []
    for change in changes:
        claim = change.claim
        for row in change.steps:
            steps[claim.pk, row["number"]] = row
        if claim.crashes and any(row.get("sequence") for row in change.steps):
            claim.crashes = 0
            change.update = (change.update or {}) | {"progressed": True}
        if change.update is not None:
            updates[claim.pk] = updates.get(claim.pk, {}) | change.update
        if change.consumed is not None:
            consumed[change.consumed["id"]] = change.consumed
        if change.emission is not None:
            emissions.append(change.emission)
    parts = {
        "steps": list(steps.values()),
        "consumed": consumed,
        "emissions": emissions,
        "updates": updates,
    }
    return {name: rows for name, rows in parts.items() if rows}


def _fenced(sql: Dialect, lock: str) -> str:
    row = f"WHERE id = r.pk AND token = r.fence {lock}"
    probe = sql.probe(INSTANCES, "id, status, cancel_requested, awaited", row)
    return f"FROM {sql.rows('claims', _CLAIM)} {probe}"


@cache
def _peek(sql: Dialect) -> str:
    return f"SELECT p.id, p.status, p.cancel_requested {_fenced(sql, '')}"


@cache
def _commit(sql: Dialect, parts: tuple[str, ...], ending: bool, wait: bool) -> Statement:
    lock = sql.lock.removesuffix("SKIP LOCKED") if wait else sql.lock
    held = f"held AS (SELECT p.id, p.status, p.cancel_requested, p.awaited {_fenced(sql, lock)})"
    # IS TRUE makes it a hashed lookup rather than a join.
    is_held = "(r.instance_id IN (SELECT id FROM held)) IS TRUE"
    writes = []
    if "steps" in parts:
        writes.append(_write_steps(sql, is_held))
    if "consumed" in parts:
        values = {"consumed_by": "r.consumed_by", "delivered_at": sql.now}
        ids = f"SELECT id FROM {sql.entries('consumed', _CONSUMED)} WHERE {is_held}"
        writes.append(sql.update(EVENTS, "consumed", _CONSUMED, values, ids))
    if "emissions" in parts:
        columns = ", ".join(_EMISSION)
        writes.append(
            f"INSERT INTO {EMISSIONS} ({columns}, created_at) SELECT {columns}, {sql.now} "
            f"FROM {sql.rows('emissions', _EMISSION)} WHERE {is_held}"
        )
    if ending:
        statuses = sql.entries("updates", {"status": "text"})
        ends = f"SELECT id FROM {statuses} WHERE status IN {FINISHED}"
        writes.append(
            f"INSERT INTO {WAKES} (instance_pk, kind) "
            f"SELECT id, 'ended' FROM held WHERE awaited AND (id IN ({ends})) IS TRUE"
        )
    if "updates" in parts:
        writes.append(_update_instances(sql))
    return sql.together(held, writes, "SELECT id, status, cancel_requested FROM held")


def _write_steps(sql: Dialect, is_held: str) -> str:
    values = [sql.instant(name) if kind == "float8" else name for name, kind in _STEP.items()]
    changing = [
        name for name in _STEP if name not in ("instance_id", "number", "key", "created_at")
    ]
    return f"""
        INSERT INTO {STEPS} ({", ".join(_STEP)})
        SELECT {", ".join(values)} FROM {sql.rows("steps", _STEP)} WHERE {is_held}
        ON CONFLICT (instance_id, number) DO UPDATE
        SET {", ".join(f"{name} = excluded.{name}" for name in changing)}
        WHERE {STEPS}.status <> 'completed'
    """


def _update_instances(sql: Dialect) -> str:
    # Compared here, on the locked row: a pause, a cancel or a wake that the passage has not seen
    # keeps the instance as it is, so that it runs again.
    applies = """(
        t.status = 'active' AND t.cancel_requested = r.cancelling
        AND (r.status <> 'waiting' OR t.wakes = r.wakes)
    )"""
    ends = f"({applies} AND r.status <> 'waiting')"
    values = {
        "status": f"CASE WHEN {applies} THEN r.status ELSE t.status END",
        "due_at": f"CASE WHEN {applies} THEN {sql.instant('r.due_at')} ELSE t.due_at END",
        "completed_at": f"CASE WHEN {ends} THEN {sql.now} ELSE t.completed_at END",
        **{name: f"CASE WHEN {ends} THEN r.{name} ELSE t.{name} END" for name in _OUTCOME},
        "state_json": "COALESCE(r.state_json, t.state_json)",
        "admission": "COALESCE(r.admission, t.admission)",
        "crashes": f"CASE WHEN r.progressed OR {applies} THEN 0 ELSE t.crashes END",
        "runner_id": "CASE WHEN r.release THEN NULL ELSE t.runner_id END",
        "token": "CASE WHEN r.release THEN t.token + 1 ELSE t.token END",
        "updated_at": sql.now,
    }
    return sql.update(INSTANCES, "updates", _UPDATE, values, "SELECT id FROM held")
