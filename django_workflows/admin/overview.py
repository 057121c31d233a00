"""Everything on the overview page."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import timedelta
from typing import TYPE_CHECKING, Any, NamedTuple

from django.db.models import Min
from django.http import HttpRequest
from django.utils import timezone
from django.utils.formats import number_format
from django.utils.http import urlencode
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from ..models import Status, WorkflowRunner, WorkflowSchedule
from ..models.tables import caller_session
from ..monitoring import statistics
from ..monitoring.statistics import Instances, MoreThan
from ..status import UNFINISHED
from ..values.instants import as_aware
from .axis import elapsed
from .chart import Chart
from .listing import COUNT_LIMIT
from .schedules import WorkflowScheduleAdmin

if TYPE_CHECKING:
    from .base import BaseAdmin

_SPANS = {
    "minutes": (_("15 min"), timedelta(minutes=15)),
    "hour": (_("Hour"), timedelta(hours=1)),
    "day": (_("Day"), timedelta(days=1)),
    "week": (_("Week"), timedelta(days=7)),
    "month": (_("Month"), timedelta(days=30)),
}
_ERRORS_SHOWN = 8
_LATE_SECONDS = 60


class Figure(NamedTuple):
    status: Status
    number: int
    url: str

    @property
    def text(self) -> str:
        if isinstance(self.number, MoreThan):
            return str(self.number)
        return number_format(self.number, force_grouping=True)


def survey(admin: BaseAdmin, request: HttpRequest) -> dict[str, Any]:
    scope = admin.get_queryset(request)
    list_url = admin.url("changelist")

    def figure(status: str, count: int, **filters: str) -> Figure:
        query = urlencode({"status__exact": status, **filters})
        return Figure(Status(status), count, f"{list_url}?{query}")

    now = caller_session().seconds_now()
    counts = statistics.count_by_workflow(scope, COUNT_LIMIT)
    runners = list(WorkflowRunner.objects.alive().order_by("host", "pid"))
    runnable = {name for runner in runners for name, _version in runner.workflows}
    due = statistics.oldest_due(scope)
    lag = None if due is None else now - as_aware(due).timestamp()
    span = request.GET.get("span", "")
    span = span if span in _SPANS else _fitting_span(scope)
    return {
        "title": gettext("Workflows overview"),
        "original": gettext("Overview"),
        "list_url": list_url,
        "has_add_permission": admin.has_add_permission(request),
        "totals": [
            figure(status, _total(each[status] for each in counts.values()))
            for status in Status.values
        ],
        "workflows": [
            {
                "name": name,
                "url": f"{list_url}?{urlencode({'workflow_name': name})}",
                "figures": [figure(*each, workflow_name=name) for each in by_status.items()],
                "orphaned": runners
                and name not in runnable
                and any(by_status[status] for status in UNFINISHED),
            }
            for name, by_status in counts.items()
        ],
        "errors": [
            (name, error, figure(Status.ERRORED, count, workflow_name=name, error_name=error or ""))
            for name, error, count in statistics.commonest_errors(scope, counts)[:_ERRORS_SHOWN]
        ],
        "lag": None if lag is None else elapsed(round(lag)),
        "is_late": lag is not None and lag > _LATE_SECONDS,
        "span": span,
        "spans": [(name, label) for name, (label, _length) in _SPANS.items()],
        "chart": Chart(statistics.outcomes_over_time(scope, _SPANS[span][1])),
        "runners": [
            (runner, elapsed(round(now - as_aware(runner.started_at).timestamp())))
            for runner in runners
        ],
        "no_runner": not runners,
        "stalled": [runner for runner in runners if runner.is_stalled],
        "schedules": _schedules(admin, request),
    }


def _fitting_span(scope: Instances) -> str:
    """A day, unless all that has ended so far would be a sliver of it."""
    first = scope.aggregate(ended=Min("completed_at"))["ended"]
    age = timezone.now() - first if first else timedelta(0)
    return next((name for name in ("minutes", "hour") if age < _SPANS[name][1]), "day")


def _schedules(admin: BaseAdmin, request: HttpRequest) -> list[dict[str, Any]]:
    site = admin.admin_site
    other = site.is_registered(WorkflowSchedule) and site.get_model_admin(WorkflowSchedule)
    return other.rows(request) if isinstance(other, WorkflowScheduleAdmin) else []


def _total(counts: Iterable[int]) -> int:
    counts = list(counts)
    total = sum(counts)
    return MoreThan(total) if any(isinstance(each, MoreThan) for each in counts) else total
