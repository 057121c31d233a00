"""The statements behind limits and rates. The package's docstring tells how they fit together."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

from ...db.dialect import Columns, Dialect, Statement
from ...db.session import Session
from ...models.tables import ADMISSION_COUNTERS, INSTANCES, NOTICES, RATE_MARKS, RUNNERS
from ...registry import Definition, Partition
from ...status import Admission, Status
from ..claiming import ClaimedRow, claimed_columns, claiming_assignments, is_ready

_COLUMNS = "id, token, priority, due_at, limit_key, admission, rate_key"
_KEY: Columns = {"label": "text"}


class Candidate(NamedTuple):
    """A ready instance. The most urgent sorts first."""

    rank: int
    due_at: float
    pk: int
    token: int
    limit_key: str
    admission: str
    rate_key: str
    position: int
    """Of its definition, among those that were asked for."""

    @property
    def partition(self) -> Partition:
        return Partition(self.limit_key, self.admission, self.rate_key)


@dataclass
class Usage:
    """What a workflow's instances have taken, as of one value of its admission counter."""

    counter: int | None = None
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
    return f"""
        -p.priority, {sql.seconds("p.due_at")}, p.id, p.token, p.limit_key, p.admission, p.rate_key
    """


@cache
def _most_urgent(sql: Dialect) -> str:
    names = sql.rows("names", {"name": "text", "number": "bigint", "place": "bigint"})
    head = f"""
        WHERE workflow_name = r.name AND version = r.number AND {is_ready(sql)}
        ORDER BY priority DESC, due_at LIMIT %(limit)s
    """
    return f"SELECT {_candidate(sql)}, r.place FROM {names} {sql.probe(INSTANCES, _COLUMNS, head)}"


def walk_partitions(
    session: Session, definition: Definition, after: Partition, count: int, depth: int
) -> list[Candidate]:
    """The first `depth` instances of each of the next `count` partitions, in their order."""
    rows = session.read(
        _walk(session.dialect),
        name=definition.name,
        version=definition.version,
        count=count,
        depth=depth,
        **after._asdict(),
    )
    return list(map(Candidate._make, rows))


@cache
def _walk(sql: Dialect) -> str:
    ours = f"""
        WHERE workflow_name = %(name)s AND version = %(version)s
            AND {is_ready(sql)} AND limit_key IS NOT NULL
    """
    current = {column: f"w.at_{column}" for column in Partition._fields}
    following = f"WHERE id = {sql.next_group(INSTANCES, ours, current)} LIMIT 1"
    head = f"""
        {ours} AND limit_key = w.at_limit_key AND admission = w.at_admission
            AND rate_key = w.at_rate_key
        ORDER BY 0 - priority, due_at LIMIT %(depth)s
    """
    return f"""
        WITH RECURSIVE walk (place, at_limit_key, at_admission, at_rate_key) AS (
            SELECT 0, CAST(%(limit_key)s AS text), CAST(%(admission)s AS text),
                CAST(%(rate_key)s AS text)
            UNION ALL
            SELECT w.place + 1, p.limit_key, p.admission, p.rate_key
            FROM walk w {sql.probe(INSTANCES, "limit_key, admission, rate_key", following)}
            WHERE w.place < %(count)s
        )
        SELECT {_candidate(sql)}, 0
        FROM walk w {sql.probe(INSTANCES, _COLUMNS, head)}
        WHERE w.place > 0 ORDER BY w.place
    """


def read_usage(session: Session, definition: Definition, wanted: Collection[Candidate]) -> Usage:
    """The slots and starts taken under these instances' keys, all from one snapshot."""
    holding = definition.holds_while_waiting
    keys = {each.limit_key for each in wanted} if holding else ()
    rates = {each.rate_key for each in wanted if each.admission == Admission.NEEDS_RATE}
    rows = session.read(
        _usage(session.dialect, holding),
        name=definition.name,
        keys=[{"label": key} for key in keys],
        rates=[{"label": key} for key in rates],
    )
    usage = Usage()
    for kind, key, count, expires_at in rows:
        if kind == "counter":
            usage.counter = count
        elif kind == "slots":
            usage.slots[key] = usage.slots.get(key, 0) + count
        else:
            usage.starts[key], usage.opens_at[key] = count, round(expires_at, 6)
    return usage


@cache
def _usage(sql: Dialect, holding: bool) -> str:
    keys = sql.among(f"SELECT label FROM {sql.rows('keys', _KEY)}")
    rates = sql.among(f"SELECT label FROM {sql.rows('rates', _KEY)}")
    # The concatenation leaves the planner only the small index of the condition that goes with it.
    ours = "workflow_name || '' = %(name)s"
    if holding:
        # One that has ended keeps its runner while callbacks that it left behind are running. The
        # CASE hides the index of all that have ended.
        has_ended = "CASE WHEN completed_at IS NULL THEN 0 ELSE 1 END = 1"
        holders = [
            f"""workflow_name = %(name)s AND admission = '{Admission.HOLDS_SLOT}'
            AND completed_at IS NULL AND limit_key {keys}""",
            f"{ours} AND runner_id IS NOT NULL AND {has_ended}",
        ]
    else:
        # A quarantined instance keeps its slot, because it is claimed without being admitted.
        holders = [f"{ours} AND runner_id IS NOT NULL", f"{ours} AND quarantined = {sql.true}"]
    slots = " UNION ALL ".join(
        f"SELECT 'slots', limit_key, count(*), 0 FROM {INSTANCES} WHERE {each} GROUP BY limit_key"
        for each in holders
    )
    return f"""
        SELECT 'counter', '', count, CAST(0 AS float8) FROM {ADMISSION_COUNTERS}
        WHERE workflow_name = %(name)s
        UNION ALL {slots}
        UNION ALL
        SELECT 'slots', limit_key, 1, 0 FROM {NOTICES}
        WHERE runner_id {sql.among(f"SELECT id FROM {RUNNERS}")}
            AND workflow_name = %(name)s AND limit_key IS NOT NULL
        GROUP BY limit_key, instance_pk, token
        UNION ALL
        SELECT 'starts', rate_key, sum(count), {sql.seconds("min(expires_at)")} FROM {RATE_MARKS}
        WHERE workflow_name = %(name)s AND rate_key {rates} AND expires_at > {sql.now}
        GROUP BY rate_key
    """


def add_counter(session: Session, name: str) -> None:
    insert = f"INSERT INTO {ADMISSION_COUNTERS} (workflow_name, count) VALUES (%(name)s, 0)"
    session.write((f"{insert} ON CONFLICT DO NOTHING",), name=name)


def admit(
    session: Session,
    runner_id: int,
    definition: Definition,
    chosen: Collection[Candidate],
    counter: int,
    counts_for: float,
) -> list[Any] | None:
    """Claim those that are still ready and not locked, and give their `claimed_columns`.

    Gives None, and claims nothing, if the admission counter has moved on from `counter`.
    """
    admission = Admission.HOLDS_SLOT if definition.holds_while_waiting else Admission.NEEDS_SLOT
    rows = session.write(
        _admit(session.dialect, definition.rate is not None),
        name=definition.name,
        counter=counter,
        runner=runner_id,
        chosen=[{"pk": each.pk, "fence": each.token} for each in chosen],
        admission=admission.value,
        counts_for=counts_for,
    )
    # With the counter won and nothing taken, the join gives one row of NULLs.
    return [row for row in map(ClaimedRow._make, rows) if row.id is not None] if rows else None


@cache
def _admit(sql: Dialect, has_rate: bool) -> Statement:
    chosen = sql.rows("chosen", {"pk": "bigint", "fence": "bigint"})
    # Any other change that makes an instance unready raises its token. Asking for the active
    # status instead would let the planner choose an index other than the primary key.
    unchanged = f"""
        WHERE id = r.pk AND token = r.fence
            AND status NOT IN ('{Status.PAUSED}', '{Status.WAITING}') {sql.lock}
    """
    reads = f"""
        won AS (
            SELECT id AS counter_id FROM {ADMISSION_COUNTERS}
            WHERE workflow_name = %(name)s AND count = %(counter)s {sql.lock}
        ),
        taken AS (
            SELECT p.* FROM {chosen} {sql.probe(INSTANCES, "*", unchanged)}
            WHERE EXISTS(SELECT 1 FROM won)
        )
    """
    expires_at = sql.instant(f"{sql.seconds(sql.now)} + %(counts_for)s")
    mark = f"""
        INSERT INTO {RATE_MARKS} (workflow_name, rate_key, count, expires_at)
        SELECT workflow_name, rate_key, count(*), {expires_at} FROM taken
        WHERE admission = '{Admission.NEEDS_RATE}' GROUP BY workflow_name, rate_key
    """
    take = f"""
        UPDATE {INSTANCES} SET {claiming_assignments(sql)}, admission = %(admission)s
        WHERE id {sql.among("SELECT id FROM taken")}
    """
    advance = f"""
        UPDATE {ADMISSION_COUNTERS} SET count = count + 1
        WHERE id {sql.among("SELECT counter_id FROM won")}
    """
    result = f"SELECT {claimed_columns(sql, 'token + 1')} FROM won LEFT JOIN taken ON true"
    return sql.together(reads, [mark, take, advance] if has_rate else [take, advance], result)
