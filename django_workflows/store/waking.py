"""Making waiting instances ready: their deadlines have come, or a `Wake` names them."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

from ..db.dialect import Dialect, Statement
from ..db.session import Session
from ..models import Wake
from ..models.tables import INSTANCES, WAKES
from ..status import Status

_AT_ONCE = 1000


class Woken(NamedTuple):
    instances: int
    wakes: dict[int, int]
    """The new counters of the instances that this runner holds."""
    children_ended: bool
    next_deadline: float | None


def wake(session: Session, runner_id: int) -> Woken:
    sql = session.dialect
    if session.backend.has_one_writer and not _has_work(session):
        # An idle runner polls often, and must not keep taking the database's one write lock.
        rows = session.read(_outlook(sql))
    else:
        rows = session.write(_wake(sql), runner=runner_id)
    _, children_ended, next_deadline = rows[0]
    owned = {pk: wakes for pk, wakes, owner in rows[1:] if owner is not None}
    return Woken(len(rows) - 1, owned, bool(children_ended), next_deadline)


def _has_work(session: Session) -> bool:
    query = (
        f"SELECT EXISTS(SELECT 1 FROM {WAKES}) OR EXISTS(SELECT 1 {_timers(session.dialect, '<=')})"
    )
    return bool(session.read(query)[0][0])


def _timers(sql: Dialect, comparison: str) -> str:
    return f"FROM {INSTANCES} WHERE status = '{Status.WAITING}' AND due_at {comparison} {sql.now}"


@cache
def _outlook(sql: Dialect) -> str:
    return f"""
        SELECT 0, (SELECT id FROM {WAKES} WHERE kind = '{Wake.Kind.ENDED}' ORDER BY id LIMIT 1),
            (SELECT {sql.seconds("due_at")} {_timers(sql, ">")} ORDER BY due_at LIMIT 1)
    """


@cache
def _wake(sql: Dialect) -> Statement:
    # Another runner's instances are left to it, so that it can tell their passages. Locked ones
    # are skipped before the LIMIT, so that they cannot crowd out the rest.
    target = f"WHERE id = w.instance_pk AND COALESCE(runner_id, %(runner)s) = %(runner)s {sql.lock}"
    reads = f"""
        posted AS (
            SELECT w.id AS wake_id, w.kind, p.id, p.wakes, p.runner_id FROM {WAKES} w
            {sql.probe(INSTANCES, "id, wakes, runner_id", target)}
            WHERE w.kind <> '{Wake.Kind.ENDED}' ORDER BY w.id LIMIT {_AT_ONCE}
        ),
        timers AS (
            SELECT id {_timers(sql, "<=")} ORDER BY due_at LIMIT {_AT_ONCE} {sql.lock}
        )
    """
    is_due = "(id IN (SELECT id FROM timers)) IS TRUE"
    released = f"SELECT id FROM posted WHERE kind = '{Wake.Kind.START}'"
    starts = f"(due_at IS NULL AND (id IN ({released})) IS TRUE)"
    # An event does not cut short the delay of an instance that has not started.
    wakes_up = f"""(
        status = '{Status.WAITING}' AND started_at IS NOT NULL OR started_at IS NULL AND {starts}
    )"""
    update = f"""
        UPDATE {INSTANCES} SET
            status = CASE WHEN status = '{Status.WAITING}' AND ({is_due} OR {wakes_up})
                THEN '{Status.ACTIVE}' ELSE status END,
            due_at = CASE WHEN NOT {is_due} AND {wakes_up} THEN {sql.now} ELSE due_at END,
            wakes = wakes + CASE WHEN (id IN (SELECT id FROM posted)) IS TRUE THEN 1 ELSE 0 END
        WHERE id {sql.among("SELECT id FROM posted UNION SELECT id FROM timers")}
    """
    delete = f"DELETE FROM {WAKES} WHERE id {sql.among('SELECT wake_id FROM posted')}"
    result = f"""
        {_outlook(sql)}
        UNION ALL SELECT id, wakes + 1, runner_id FROM posted
        UNION ALL SELECT id, 0, NULL FROM timers
    """
    return sql.together(reads, [update, delete], result)
