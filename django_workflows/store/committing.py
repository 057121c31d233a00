"""The one statement that records anything that a passage does."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from time import monotonic
from typing import Any

from ..db.dialect import Columns, Dialect, Statement
from ..db.session import Session
from ..engine.changes import Change, Finish, HandBack, StepRow, Suspend
from ..engine.records import Claim
from ..models.ending import OUTCOME_COLUMNS
from ..models.tables import EMISSIONS, EVENTS, INSTANCES, STEPS, WAKES
from ..status import CLOCK_KINDS, FINISHED, Status, StepStatus

_CLAIM: Columns = {"pk": "bigint", "fence": "bigint"}
_STEP: Columns = {
    "instance_id": "bigint",
    "run": "bigint",
    "number": "bigint",
    "kind": "text",
    "key": "text",
    "created_at": "float8",
    "task": "text",
    "occurrence": "bigint",
    "started_at": "float8",
    "ended_at": "float8",
    "cancelled": "boolean",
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
_FIXED = ("instance_id", "run", "number", "key", "kind", "task", "occurrence", "created_at")
_UPDATE: Columns = {
    "status": "text",
    "release": "boolean",
    "cancelling": "boolean",
    "wakes": "bigint",
    "due_at": "float8",
    "state_json": "text",
    "progressed": "boolean",
    "admission": "text",
    **dict.fromkeys(OUTCOME_COLUMNS, "text"),
}
_RARE = {
    "steps": {"task", "occurrence", "cancelled", "wake_at", "timeout_ms", "error_json"}
    | {"failures_json", "event_type", "event_key"},
    "updates": {"state_json", "progressed", "admission", *OUTCOME_COLUMNS} - {"output_json"},
}
"""Columns that most commits do not have. The statement is quicker without them."""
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
    ending = any(type(change.ending) is Finish for change in changes) and "updates" in parts
    rare = (
        not all(map(_RARE["steps"].isdisjoint, parts.get("steps", ()))),
        not all(map(_RARE["updates"].isdisjoint, parts.get("updates", {}).values())),
    )
    fences = [{"pk": pk, "fence": claim.token} for pk, claim in claims.items()]
    asked_at = monotonic()
    held = session.write(
        _commit(session.dialect, tuple(parts), rare, ending, wait), claims=fences, **parts
    )
    for pk, status, cancel_requested in held:
        claim = claims.pop(pk)
        claim.confirmed_at = asked_at
        if cancel_requested or status == Status.PAUSED:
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
    steps: dict[tuple[int, int], StepRow] = {}
    updates: dict[int, dict[str, Any]] = {}
    consumed: dict[int, dict[str, Any]] = {}
    emissions: list[dict[str, Any]] = []
    for change in changes:
        claim = change.claim
        for row in change.steps:
            steps[claim.pk, row["number"]] = row
        may_update = (
            change.release or change.ending is not None or change.state_json or claim.crashes
        )
        if may_update and (update := _instance_columns(change)):
            updates.setdefault(claim.pk, {}).update(update)
        if change.consumption is not None:
            event_id, step_key = change.consumption
            consumed[event_id] = {"instance_id": claim.pk, "consumed_by": step_key}
        if change.emission is not None:
            emissions.append({"instance_id": claim.pk, **change.emission._asdict()})
    parts = {
        "steps": list(steps.values()),
        "consumed": consumed,
        "emissions": emissions,
        "updates": updates,
    }
    return {name: rows for name, rows in parts.items() if rows}


def _instance_columns(change: Change) -> dict[str, Any]:
    columns: dict[str, Any] = {"release": True} if change.release else {}
    if change.state_json is not None:
        columns["state_json"] = change.state_json
    if change.claim.crashes and any(row.get("sequence") for row in change.steps):
        change.claim.crashes, columns["progressed"] = 0, True
    match change.ending:
        case Finish() as ending:
            fields = zip(Finish._fields, ending, strict=True)
            columns |= {name: value for name, value in fields if value is not None}
        case Suspend() as ending:
            columns |= ending._asdict() | {"status": Status.WAITING.value}
        case HandBack():
            columns["admission"] = change.claim.admission
    return columns


def _fenced(sql: Dialect, lock: str) -> str:
    row = f"WHERE id = r.pk AND token = r.fence {lock}"
    probe = sql.probe(INSTANCES, "id, status, cancel_requested, awaited", row)
    return f"FROM {sql.rows('claims', _CLAIM)} {probe}"


@cache
def _peek(sql: Dialect) -> str:
    return f"SELECT p.id, p.status, p.cancel_requested {_fenced(sql, '')}"


@cache
def _commit(
    sql: Dialect, parts: tuple[str, ...], rare: tuple[bool, bool], ending: bool, wait: bool
) -> Statement:
    steps = _STEP if rare[0] else _without(_STEP, _RARE["steps"])
    updates = _UPDATE if rare[1] else _without(_UPDATE, _RARE["updates"])
    lock = sql.lock.removesuffix("SKIP LOCKED") if wait else sql.lock
    held = f"held AS (SELECT p.id, p.status, p.cancel_requested, p.awaited {_fenced(sql, lock)})"
    # IS TRUE makes it a hashed lookup rather than a join.
    is_held = "(r.instance_id IN (SELECT id FROM held)) IS TRUE"
    writes = []
    if "steps" in parts:
        writes.append(_write_steps(sql, steps, is_held))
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
        writes.append(_update_instances(sql, updates))
    return sql.together(held, writes, "SELECT id, status, cancel_requested FROM held")


def _without(columns: Columns, names: set[str]) -> Columns:
    return {name: kind for name, kind in columns.items() if name not in names}


def _write_steps(sql: Dialect, sent: Columns, is_held: str) -> str:
    values = {name: sql.instant(name) if kind == "float8" else name for name, kind in sent.items()}
    for name, default in (("task", "''"), ("cancelled", "false")):
        values[name] = f"COALESCE({name}, {default})" if name in sent else default
    values["updated_at"] = sql.now
    changing = ", ".join(f"{name} = excluded.{name}" for name in values if name not in _FIXED)
    # A transaction of users' can overtake an older copy of its row that the writer still holds.
    return f"""
        INSERT INTO {STEPS} ({", ".join(values)})
        SELECT {", ".join(values.values())} FROM {sql.rows("steps", sent)} WHERE {is_held}
        ON CONFLICT (instance_id, run, number) DO UPDATE SET {changing}
        WHERE {STEPS}.attempts <= excluded.attempts
            AND ({STEPS}.status <> '{StepStatus.COMPLETED}' OR {STEPS}.kind IN {CLOCK_KINDS})
    """


def _update_instances(sql: Dialect, sent: Columns) -> str:
    # Compared here, on the locked row: a pause, a cancel or a wake that the passage has not seen
    # keeps the instance as it is, so that it runs again.
    applies = """(
        t.status = 'active' AND t.cancel_requested = r.cancelling
        AND (r.status <> 'waiting' OR t.wakes = r.wakes)
    )"""
    ends = f"({applies} AND r.status <> 'waiting')"
    progressed = "r.progressed" if "progressed" in sent else "false"
    outcome = [name for name in OUTCOME_COLUMNS if name in sent]
    replaced = [name for name in ("state_json", "admission") if name in sent]
    values = {
        "status": f"CASE WHEN {applies} THEN r.status ELSE t.status END",
        "due_at": f"CASE WHEN {applies} THEN {sql.instant('r.due_at')} ELSE t.due_at END",
        "completed_at": f"CASE WHEN {ends} THEN {sql.now} ELSE t.completed_at END",
        **{name: f"CASE WHEN {ends} THEN r.{name} ELSE t.{name} END" for name in outcome},
        **{name: f"COALESCE(r.{name}, t.{name})" for name in replaced},
        "crashes": f"CASE WHEN {progressed} OR {applies} THEN 0 ELSE t.crashes END",
        "runner_id": "CASE WHEN r.release THEN NULL ELSE t.runner_id END",
        "token": "CASE WHEN r.release THEN t.token + 1 ELSE t.token END",
        "updated_at": sql.now,
    }
    return sql.update(INSTANCES, "updates", sent, values, "SELECT id FROM held")
