"""The statements behind limits and rates. `limits` tells how they fit together."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

from ..db.dialect import Columns, Dialect, Statement
from ..db.session import Session
from ..models.tables import INSTANCES, RATE_MARKS, TURNSTILES
from ..registry import HOLDS_SLOT, NEEDS_RATE, NEEDS_SLOT, Definition, Lane
from .claiming import claimed_columns

_READY = "status = 'active' AND runner_id IS NULL"
_COLUMNS = "id, token, priority, due_at, limit_key, admission"
_KEY: Columns = {"label": "text"}


class Candidate(NamedTuple):
    """A ready instance. The most urgent sorts first."""

    rank: int
    due_at: float
    pk: int
    token: int
    limit_key: str
    admission: str
    position: int
    """Of its definition, among those that were asked for."""


@dataclass
class Usage:
    """What a workflow's instances have taken, as of one `turn` of its turnstile."""

    turn: int | None = None
    slots: dict[str, int] = field(default_factory=dict)
    starts: dict[str, int] = field(default_factory=dict)
    opens_at: dict[str, float] = field(default_factory=dict)


def most_urgent(session: Session, definitions: list[Definition], limit: int) -> list[Candidate]:
    """Up to `limit` ready instances of each workflow, blocked or not."""
    names = [
        {"name": each.name, "number": each.version, "place": position}
        for position, each in enumerate(definitions)
    ]
    rows = session.read(_most_urgent(session.dialect), names=names, limit=limit)
    return list(map(Candidate._make, rows))


def _candidate(sql: Dialect) -> str:
    return f"-p.priority, {sql.seconds('p.due_at')}, p.id, p.token, p.limit_key, p.admission"


@cache
def _most_urgent(sql: Dialect) -> str:
    names = sql.rows("names", {"name": "text", "number": "bigint", "place": "bigint"})
    head = f"""
        WHERE workflow_name = r.name AND version = r.number AND {_READY}
        ORDER BY priority DESC, due_at LIMIT %(limit)s
    """
    return f"SELECT {_candidate(sql)}, r.place FROM {names} {sql.probe(INSTANCES, _COLUMNS, head)}"


def walk_lanes(
    session: Session, definition: Definition, after: Lane, lanes: int, depth: int
) -> list[Candidate]:
    """The first `depth` instances of each of the next `lanes` lanes, lane by lane."""
    rows = session.read(
        _walk(session.dialect),
        name=definition.name,
        version=definition.version,
        key=after.limit_key,
        admission=after.admission,
        lanes=lanes,
        depth=depth,
    )
    return list(map(Candidate._make, rows))


@cache
def _walk(sql: Dialect) -> str:
    ours = f"""
        WHERE workflow_name = %(name)s AND version = %(version)s
            AND {_READY} AND limit_key IS NOT NULL
    """
    # Two probes, because SQLite answers a row comparison by reading through all the equal rows.
    following = f"""COALESCE(
        (SELECT id FROM {INSTANCES} {ours} AND limit_key = w.lane_key AND admission > w.stage
            ORDER BY admission LIMIT 1),
        (SELECT id FROM {INSTANCES} {ours} AND limit_key > w.lane_key
            ORDER BY limit_key, admission LIMIT 1)
    )"""
    step = sql.probe(INSTANCES, "limit_key, admission", f"WHERE id = {following} LIMIT 1")
    head = f"""
        {ours} AND limit_key = w.lane_key AND admission = w.stage
        ORDER BY 0 - priority, due_at LIMIT %(depth)s
    """
    return f"""
        WITH RECURSIVE walk (place, lane_key, stage) AS (
            SELECT 0, CAST(%(key)s AS text), CAST(%(admission)s AS text)
            UNION ALL
            SELECT w.place + 1, p.limit_key, p.admission FROM walk w {step}
            WHERE w.place < %(lanes)s
        )
        SELECT {_candidate(sql)}, 0
        FROM walk w {sql.probe(INSTANCES, _COLUMNS, head)}
        WHERE w.place > 0 ORDER BY w.place
    """


def read_usage(session: Session, definition: Definition, wanted: Collection[Candidate]) -> Usage:
    """The slots and starts taken under these instances' keys, all from one snapshot."""
    holding = definition.holds_while_waiting
    keys = {each.limit_key for each in wanted} if holding else ()
    rates = {each.admission for each in wanted} if definition.rate else ()
    rows = session.read(
        _usage(session.dialect, holding),
        name=definition.name,
        keys=[{"label": key} for key in keys],
        rates=[{"label": admission} for admission in rates],
    )
    usage = Usage()
    for kind, key, count, expires_at in rows:
        if kind == "turn":
            usage.turn = count
        elif kind == "slots":
            usage.slots[key] = count
        else:
            usage.starts[key], usage.opens_at[key] = count, round(expires_at, 6)
    return usage


@cache
def _usage(sql: Dialect, holding: bool) -> str:
    keys = sql.among(f"SELECT label FROM {sql.rows('keys', _KEY)}")
    rates = sql.among(f"SELECT label FROM {sql.rows('rates', _KEY)}")
    # An instance in quarantine counts as owned, because it is claimed without asking. The
    # concatenation leaves the planner only the index of owned instances.
    takes_slot = (
        f"= %(name)s AND admission = '{HOLDS_SLOT}' AND completed_at IS NULL AND limit_key {keys}"
        if holding
        else "|| '' = %(name)s AND runner_id IS NOT NULL"
    )
    return f"""
        SELECT 'turn', '', turn, CAST(0 AS float8) FROM {TURNSTILES} WHERE workflow_name = %(name)s
        UNION ALL
        SELECT 'slots', limit_key, count(*), 0 FROM {INSTANCES}
        WHERE workflow_name {takes_slot} GROUP BY limit_key
        UNION ALL
        SELECT 'starts', admission, sum(count), {sql.seconds("min(expires_at)")} FROM {RATE_MARKS}
        WHERE workflow_name = %(name)s AND admission {rates} AND expires_at > {sql.now}
        GROUP BY admission
    """


def install_turnstile(session: Session, name: str) -> None:
    insert = f"INSERT INTO {TURNSTILES} (workflow_name, turn) VALUES (%(name)s, 0)"
    session.write((f"{insert} ON CONFLICT DO NOTHING",), name=name)


def admit(
    session: Session,
    runner_id: int,
    definition: Definition,
    chosen: Collection[Candidate],
    turn: int,
    counts_for: float,
) -> list[Any] | None:
    """Claim those that are still ready and not locked, and give their `claimed_columns`.

    Gives None, and claims nothing, if the turnstile has moved on from `turn`.
    """
    rows = session.write(
        _admit(session.dialect, definition.rate is not None),
        name=definition.name,
        turn=turn,
        runner=runner_id,
        chosen=[{"pk": each.pk, "fence": each.token} for each in chosen],
        admission=HOLDS_SLOT if definition.holds_while_waiting else NEEDS_SLOT,
        counts_for=counts_for,
    )
    return [row for row in rows if row[0] is not None] if rows else None


@cache
def _admit(sql: Dialect, has_rate: bool) -> Statement:
    chosen = sql.rows("chosen", {"pk": "bigint", "fence": "bigint"})
    unchanged = (
        f"WHERE id = r.pk AND token = r.fence AND status NOT IN ('paused', 'waiting') {sql.lock}"
    )
    reads = f"""
        won AS (
            SELECT id AS turnstile FROM {TURNSTILES}
            WHERE workflow_name = %(name)s AND turn = %(turn)s {sql.lock}
        ),
        taken AS (
            SELECT p.* FROM {chosen} {sql.probe(INSTANCES, "*", unchanged)}
            WHERE EXISTS(SELECT 1 FROM won)
        )
    """
    expires_at = sql.instant(f"{sql.seconds(sql.now)} + %(counts_for)s")
    mark = f"""
        INSERT INTO {RATE_MARKS} (workflow_name, admission, count, expires_at)
        SELECT workflow_name, admission, count(*), {expires_at} FROM taken
        WHERE admission LIKE '{NEEDS_RATE}%%' GROUP BY workflow_name, admission
    """
    take = f"""
        UPDATE {INSTANCES} SET runner_id = %(runner)s, token = token + 1,
            started_at = COALESCE(started_at, {sql.now}), admission = %(admission)s
        WHERE id {sql.among("SELECT id FROM taken")}
    """
    advance = (
        f"UPDATE {TURNSTILES} SET turn = turn + 1 WHERE id {sql.among('SELECT turnstile FROM won')}"
    )
    result = f"SELECT {claimed_columns(sql, 'token + 1')} FROM won LEFT JOIN taken ON true"
    return sql.together(reads, [mark, take, advance] if has_rate else [take, advance], result)
