"""Taking ready instances, with their histories."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import cache
from time import monotonic
from typing import Any

from ..db.dialect import Columns, Dialect, Statement
from ..db.session import Session
from ..engine.records import COMPLETED, WAITING, Channel, Claim, Record, Sighting
from ..models.runner import QUARANTINE
from ..models.tables import INSTANCES, STEPS
from ..registry import Definition
from .looking import look

_NAMES: Columns = {"name": "text", "number": "bigint"}
_DETAILS = (
    "status",
    "attempts",
    "sequence",
    "error_json",
    "failures_json",
    "max_attempts",
    "timeout_ms",
    "event_type",
    "event_key",
)
_SWEEP_SECONDS = 0.5
_NO_FLOOR = (-(2**31), 0.0)


class Backlog:
    """Claims each batch from where the last one ended, while there are plenty.

    An old snapshot, such as a backup's, keeps the index entries of all that was claimed since, and
    a claim from the top would visit each of their rows. A sweep finds what the floor hides.
    """

    def __init__(self, definitions: Collection[Definition]) -> None:
        self._definitions = definitions
        self._floor = _NO_FLOOR
        self._sweep_at = 0.0

    def claim(self, session: Session, runner_id: int, limit: int) -> list[Claim]:
        rows = []
        if self._floor != _NO_FLOOR and monotonic() < self._sweep_at:
            rows = _take_ready(session, runner_id, self._definitions, limit, self._floor)
        if len(rows) < limit:
            rows += _take_ready(session, runner_id, self._definitions, limit - len(rows))
            self._sweep_at = monotonic() + _SWEEP_SECONDS
        self._floor = (-max(rows)[0], max(rows)[1]) if len(rows) == limit > 1 else _NO_FLOOR
        return to_claims(session, self._definitions, rows)


def claim_suspect(
    session: Session, runner_id: int, definitions: Collection[Definition]
) -> list[Claim]:
    """Take the most urgent quarantined instance of these workflows, if there is one."""
    rows = _take_ready(session, runner_id, definitions, 1, quarantined=True)
    return to_claims(session, definitions, rows)


def _take_ready(
    session: Session,
    runner_id: int,
    definitions: Collection[Definition],
    limit: int,
    floor: tuple[int, float] = _NO_FLOOR,
    quarantined: bool = False,
) -> list[Any]:
    return session.write(
        _claim(session.dialect, quarantined),
        runner=runner_id,
        names=[{"name": each.name, "number": each.version} for each in definitions],
        limit=limit,
        lowest=floor[0],
        oldest=floor[1],
    )


def to_claims(
    session: Session, definitions: Collection[Definition], rows: list[Any]
) -> list[Claim]:
    """Claims, with their histories, from rows of `claimed_columns`."""
    if not rows:
        return []
    by_name = {(each.name, each.version): each for each in definitions}
    claims = [Claim(by_name[row[2], row[3]], *(*row[4:], row[1])) for row in sorted(rows)]
    load_histories(session, [claim for claim in claims if claim.token > 1])
    return claims


def claimed_columns(sql: Dialect, token: str = "token") -> str:
    return f"""
        -priority, {sql.seconds("due_at")}, workflow_name, version,
        id, {token}, instance_id, run_generation, params_json, {sql.seconds("created_at")},
        {sql.seconds("scheduled_for")}, crashes, wakes, cancel_requested, traceparent
    """


def take(sql: Dialect, ids: str) -> Statement:
    """Claim the instances that a query has chosen and locked."""
    return (
        f"""
        UPDATE {INSTANCES}
        SET runner_id = %(runner)s, token = token + 1, started_at = COALESCE(started_at, {sql.now})
        WHERE id {sql.among(ids)}
        RETURNING {claimed_columns(sql)}
        """,
    )


@cache
def _claim(sql: Dialect, quarantined: bool) -> Statement:
    # One probe for each name, so that instances of other names cost nothing.
    owner = f"= {QUARANTINE}" if quarantined else "IS NULL"
    most_urgent = f"""
        WHERE workflow_name = r.name AND version = r.number
            AND status = 'active' AND runner_id {owner}
            AND priority >= CAST(%(lowest)s AS integer) AND due_at >= {sql.instant("%(oldest)s")}
        ORDER BY priority DESC, due_at LIMIT %(limit)s {sql.lock}
    """
    return take(
        sql,
        f"""
        SELECT p.id FROM {sql.rows("names", _NAMES)}
        {sql.probe(INSTANCES, "id, priority, due_at", most_urgent)}
        ORDER BY p.priority DESC, p.due_at LIMIT %(limit)s
        """,
    )


def load_histories(session: Session, claims: Sequence[Claim]) -> None:
    """Fill in the steps, and what has arrived for those that wait, in at most three queries."""
    if not claims:
        return
    if declared := {each.pk: each for each in claims if each.definition.resumes_from_state}:
        for pk, text in session.read(_states(session.dialect), claims=_ids(declared)):
            declared[pk].state_json = text
    histories = {claim.pk: claim.history for claim in claims}
    rows = session.read(_history(session.dialect), claims=_ids(histories))
    channels: dict[int, set[Channel]] = defaultdict(set)
    for pk, number, key, sequence, result_json, wake_at, details in rows:
        record = histories[pk][key] = Record(number, key, 0.0, COMPLETED)
        if details is None:
            record.sequence, record.result_json = sequence, result_json
            continue
        vars(record).update(json.loads(details))
        # SQLite prints too few digits of a float, so the deadline has a column of its own.
        record.wake_at = wake_at
        if record.status == WAITING and record.event_type is not None:
            channels[pk].add((record.event_type, record.event_key))
    woken = [claim for claim in claims if claim.wakes and claim.pk in channels]
    if woken:
        arrivals = look(session, {claim.pk: channels[claim.pk] for claim in woken})
        for claim in woken:
            for channel in channels[claim.pk]:
                arrival = arrivals.get((claim.pk, channel))
                claim.sightings[channel] = Sighting(arrival, 0.0, claim.wakes)


def _ids(pks: Collection[int]) -> list[dict[str, int]]:
    return [{"id": pk} for pk in pks]


def among_claims(sql: Dialect) -> str:
    return sql.among(f"SELECT id FROM {sql.rows('claims', {'id': 'bigint'})}")


@cache
def _states(sql: Dialect) -> str:
    return f"SELECT id, state_json FROM {INSTANCES} WHERE id {among_claims(sql)}"


@cache
def _history(sql: Dialect) -> str:
    # Nearly all steps are completed, and replay needs little of those.
    details = ", ".join(f"'{name}', {name}" for name in _DETAILS)
    return f"""
        SELECT instance_id, number, key, sequence, result_json,
            CASE WHEN status <> '{COMPLETED}' THEN {sql.seconds("wake_at")} END,
            CASE WHEN status <> '{COMPLETED}' THEN {sql.json_object(details)} END
        FROM {STEPS}
        WHERE instance_id {among_claims(sql)}
    """
