"""Taking ready instances, and handing them back."""

from __future__ import annotations

from collections.abc import Collection
from functools import cache
from time import monotonic
from typing import Any, NamedTuple

from ..db.dialect import Columns, Dialect, Statement
from ..db.notify import wake_runners
from ..db.session import Session
from ..engine.records import Claim
from ..models import WorkflowInstance
from ..models.ending import DISOWNED
from ..models.instance import InstanceQuerySet
from ..models.tables import INSTANCES
from ..registry import Definition
from ..status import Status
from .loading import load_histories

_NAMES: Columns = {"name": "text", "number": "bigint"}
_SWEEP_SECONDS = 0.5
_NO_FLOOR = (-(2**31), 0.0)


class ClaimedRow(NamedTuple):
    """The columns that a claim reads. The most urgent row sorts first."""

    rank: int
    """The priority, negated."""
    due_at: float
    workflow_name: str
    version: int
    id: int
    token: int
    instance_id: str
    run_generation: int
    params_json: str
    created_at: float
    scheduled_for: float | None
    crashes: int
    wakes: int
    cancel_requested: bool
    traceparent: str | None
    context_json: str | None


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
        self._floor = _NO_FLOOR
        if len(rows) == limit > 1:
            last = ClaimedRow._make(max(rows))
            self._floor = (-last.rank, last.due_at)
        return to_claims(session, self._definitions, rows)


def claim_quarantined(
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
    claims = [
        Claim(
            definition=by_name[row.workflow_name, row.version],
            pk=row.id,
            token=row.token,
            instance_id=row.instance_id,
            generation=row.run_generation,
            params_json=row.params_json,
            created_at=row.created_at,
            scheduled_for=row.scheduled_for,
            crashes=row.crashes,
            wakes=row.wakes,
            cancel_requested=row.cancel_requested,
            traceparent=row.traceparent,
            context_json=row.context_json,
            priority=-row.rank,
            due_at=row.due_at,
        )
        for row in map(ClaimedRow._make, sorted(rows))
    ]
    # The first token is that of an instance's first claim, before which it has no history.
    load_histories(session, [claim for claim in claims if claim.token > 1])
    return claims


def claimed_columns(sql: Dialect, token: str = "token") -> str:
    """The select list for a `ClaimedRow`."""
    computed = {name: sql.seconds(name) for name in ("due_at", "created_at", "scheduled_for")}
    computed |= {"rank": "-priority", "token": token}
    return ", ".join(computed.get(name, name) for name in ClaimedRow._fields)


def is_ready(sql: Dialect) -> str:
    """As the indexes of ready instances have it. A query that says less cannot use them."""
    return f"status = '{Status.ACTIVE}' AND runner_id IS NULL AND quarantined = {sql.false}"


def claiming_assignments(sql: Dialect) -> str:
    """The `SET` list that gives an instance to a runner."""
    return (
        "runner_id = %(runner)s, token = token + 1, quarantined = false, "
        f"started_at = COALESCE(started_at, {sql.now})"
    )


@cache
def _claim(sql: Dialect, quarantined: bool) -> Statement:
    suspect = f"status = '{Status.ACTIVE}' AND quarantined = {sql.true}"
    claimable = suspect if quarantined else is_ready(sql)
    most_urgent = f"""
        WHERE workflow_name = r.name AND version = r.number AND {claimable}
            AND priority >= CAST(%(lowest)s AS integer) AND due_at >= {sql.instant("%(oldest)s")}
        ORDER BY priority DESC, due_at LIMIT %(limit)s {sql.lock}
    """
    # One probe for each name, so that instances of other names cost nothing.
    chosen = f"""
        SELECT p.id FROM {sql.rows("names", _NAMES)}
        {sql.probe(INSTANCES, "id, priority, due_at", most_urgent)}
        ORDER BY p.priority DESC, p.due_at LIMIT %(limit)s
    """
    return (
        f"""
        UPDATE {INSTANCES} SET {claiming_assignments(sql)}
        WHERE id {sql.among(chosen)} RETURNING {claimed_columns(sql)}
        """,
    )


def release(session: Session, runner_id: int, pks: Collection[int] | None = None) -> None:
    """Hand back a live runner's instances, or those of them in `pks`, counting no crash."""
    owned = WorkflowInstance.objects.filter(runner_id=runner_id)
    with session.atomic():
        rows = lock_free(owned if pks is None else owned.filter(pk__in=pks))
        rows.update(**DISOWNED)
    wake_runners(session.connection)


def lock_free(rows: InstanceQuerySet) -> InstanceQuerySet:
    """Lock and give those of the rows that nobody else has locked."""
    pks = rows.select_for_update(no_key=True, skip_locked=True).values_list("pk", flat=True)
    return WorkflowInstance.objects.filter(pk__in=list(pks))
