"""Figures about many instances, each read through an index and, given a limit, in bounded time."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime, timedelta
from math import ceil, floor
from typing import Any, NamedTuple, cast

from django.core.exceptions import EmptyResultSet
from django.db import connections
from django.db.models import Min, QuerySet
from django.utils.formats import number_format

from ..models.instance import InstanceQuerySet, WorkflowInstance
from ..models.tables import caller_session
from ..status import Status
from ..values.instants import to_datetime

Instances = QuerySet[WorkflowInstance]

_MOST_PERIODS = 60
_PERIOD_SECONDS = (1, 5, 15, 30, 60, 300, 900, 1800, 3600, 10_800, 21_600, 43_200, 86_400)


class MoreThan(int):
    """A count that stopped at this limit."""

    def __str__(self) -> str:
        return f"{number_format(int(self), force_grouping=True)}+"


def bounded(count: int, limit: int) -> int:
    return MoreThan(limit) if count > limit else count


def count_by_workflow(instances: Instances, limit: int | None = None) -> dict[str, dict[str, int]]:
    """`{workflow name: {status: count}}`, by name, with every status present."""
    counts: dict[str, dict[str, int]] = {}
    for status in Status.values:
        for name, count in _count_names(instances.filter(status=status), limit).items():
            counts.setdefault(name, dict.fromkeys(Status.values, 0))[status] = count
    return dict(sorted(counts.items()))


def _count_names(instances: Instances, limit: int | None) -> dict[str, int]:
    names = instances.order_by().values("workflow_name")
    if limit is None:
        return dict(_tally(names, "workflow_name"))
    # Leaps through the index from name to name. A range in index order, because for an equality
    # the planner may choose to scan the table for a rare name.
    leaping = f"""
        WITH RECURSIVE found (name) AS (
            SELECT CAST('' AS text)
            UNION ALL
            SELECT (
                SELECT workflow_name FROM {{rows}} WHERE workflow_name > name
                ORDER BY workflow_name LIMIT 1
            ) FROM found WHERE name IS NOT NULL
        )
        SELECT name, (
            SELECT count(*) FROM (
                SELECT 1 FROM {{rows}} WHERE workflow_name BETWEEN name AND name
                ORDER BY workflow_name LIMIT {limit + 1}
            ) AS counted
        ) FROM found WHERE name <> ''
    """
    return {name: bounded(count, limit) for name, count in _read(leaping, names)}


def oldest_due(instances: Instances) -> datetime | None:
    """Since when the instance that has waited longest for a runner could have run."""
    ready = cast(InstanceQuerySet, instances).ready()
    overdue = instances.filter(status=Status.WAITING, due_at__lte=caller_session().now())
    moments = [rows.aggregate(since=Min("due_at"))["since"] for rows in (ready, overdue)]
    return min(filter(None, moments), default=None)


class CommonError(NamedTuple):
    workflow_name: str
    error_name: str
    instances: int


def commonest_errors(
    instances: Instances, counts: dict[str, dict[str, int]], limit: int = 2000
) -> list[CommonError]:
    """Among the newest `limit` errored instances of each workflow in `counts`, commonest first."""
    errors = []
    for name, by_status in counts.items():
        if errored := by_status[Status.ERRORED]:
            rows = instances.filter(status=Status.ERRORED, workflow_name=name).order_by("-pk")
            errors += [
                CommonError(name, error, MoreThan(count) if errored > limit else count)
                for error, count in _tally(rows.values("error_name")[:limit], "error_name")
            ]
    return sorted(
        errors, key=lambda error: (-error.instances, error.workflow_name, str(error.error_name))
    )


@dataclass
class Period:
    start: datetime
    complete: int = 0
    errored: int = 0
    terminated: int = 0


class Outcomes(NamedTuple):
    periods: list[Period]
    width: timedelta
    shortened: bool
    """Too many instances ended in the span asked for, so this is only its latest part."""


def outcomes_over_time(instances: Instances, span: timedelta, limit: int = 30_000) -> Outcomes:
    """How the instances that ended in the last `span` did so, in periods of a round length."""
    session = caller_session()
    now = session.seconds_now()
    since = now - span.total_seconds()
    ended = instances.filter(completed_at__gte=to_datetime(since)).order_by("-completed_at")
    seconds = session.dialect.seconds("completed_at")
    beyond = _read(
        f"SELECT {seconds} FROM {{rows}}", ended.values("completed_at")[limit : limit + 1]
    )
    if beyond:
        since = min(beyond[0][0], now)
    fitting = (each for each in _PERIOD_SECONDS if each * _MOST_PERIODS >= now - since)
    width = next(fitting, _PERIOD_SECONDS[-1])
    last = floor(now / width)
    first = min(ceil(since / width), last)
    periods = {n: Period(to_datetime(n * width)) for n in range(first, last + 1)}
    rows = ended.filter(completed_at__gte=periods[first].start).values("completed_at", "status")
    for number, status, count in _tally(rows[:limit], f"floor(({seconds}) / {width})", "status"):
        if period := periods.get(int(number)):
            setattr(period, status, count)
    return Outcomes(list(periods.values()), timedelta(seconds=width), bool(beyond))


def _tally(rows: QuerySet[Any, Any], *expressions: str) -> list[Any]:
    """Group and count, which the ORM cannot do to a slice."""
    columns = ", ".join(expressions)
    return _read(f"SELECT {columns}, count(*) FROM {{rows}} GROUP BY {columns}", rows)


def _read(statement: str, rows: QuerySet[Any, Any]) -> list[Any]:
    """Run a statement in which each `{rows}` stands for the queryset."""
    try:
        query, parameters = rows.query.get_compiler(rows.db).as_sql()
    except EmptyResultSet:
        return []
    with connections[rows.db].cursor() as cursor:
        cursor.execute(
            statement.replace("{rows}", f"({query}) AS chosen"),
            parameters * statement.count("{rows}"),
        )
        return list(cursor.fetchall())
