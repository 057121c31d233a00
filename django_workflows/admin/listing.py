"""The list of instances, built so that no page has to read a whole large table."""

from __future__ import annotations

from typing import Any

from django.contrib import admin
from django.contrib.admin.options import IncorrectLookupParameters
from django.contrib.admin.views.main import PAGE_VAR, ChangeList
from django.core.paginator import Paginator
from django.db.models import Max, Q
from django.http import HttpRequest, HttpResponse
from django.utils import timezone
from django.utils.formats import date_format
from django.utils.html import format_html
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from ..models import Status, WorkflowInstance, WorkflowRunner
from ..monitoring.statistics import Instances, bounded, commonest_errors, count_by_workflow
from ..monitoring.summary import Summarizer
from ..registry import registry
from ..values.instants import as_aware
from .base import BaseAdmin
from .paging import whole_number

COUNT_LIMIT = 10_000
SEARCHED_IN_PART = 100_000
_CHOICES_LIMIT = 500
_FEW = 500
_LONGEST_ID = 22


class _Filter(admin.SimpleListFilter):
    def has_output(self) -> bool:
        # Django ignores a filter that has no choices, which would widen a bulk action.
        return bool(self.value()) or super().has_output()

    def queryset(self, request: HttpRequest, queryset: Instances) -> Instances:
        value = self.value()
        if value and not value.isprintable():
            raise IncorrectLookupParameters
        return queryset.filter(self.condition(value)) if value else queryset

    def condition(self, value: str) -> Q:
        raise NotImplementedError


def _counts(request: Any, model_admin: Any) -> dict[str, dict[str, int]]:
    if not hasattr(request, "workflow_counts"):
        scope = model_admin.get_queryset(request)
        request.workflow_counts = count_by_workflow(scope, _CHOICES_LIMIT)
    counts: dict[str, dict[str, int]] = request.workflow_counts
    return counts


class WorkflowFilter(_Filter):
    title = _("workflow")
    parameter_name = "workflow_name"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [(name, name) for name in _counts(request, model_admin)]

    def condition(self, value: str) -> Q:
        # The index begins with the status.
        return Q(workflow_name=value, status__in=Status.values)


class VersionFilter(_Filter):
    title = _("version")
    parameter_name = "version"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        chosen = request.GET.get(WorkflowFilter.parameter_name)
        known = [each.version for each in registry.all() if chosen in (None, each.name)]
        # The versions below the highest may be gone from the code, and still have instances.
        highest = max(known, default=1)
        versions = sorted({*known, *range(max(highest - 9, 1), highest + 1)}, reverse=True)
        return [(str(version), str(version)) for version in versions]

    def condition(self, value: str) -> Q:
        if (version := whole_number(value)) is None:
            raise IncorrectLookupParameters
        return Q(version=version)


class ErrorFilter(_Filter):
    title = _("error")
    parameter_name = "error_name"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        scope, counts = model_admin.get_queryset(request), _counts(request, model_admin)
        if chosen := request.GET.get(WorkflowFilter.parameter_name):
            counts = {name: each for name, each in counts.items() if name == chosen}
        names = [error.error_name for error in commonest_errors(scope, counts, _CHOICES_LIMIT)]
        return [(name, name) for name in dict.fromkeys(filter(None, [*names[:15], self.value()]))]

    def condition(self, value: str) -> Q:
        return Q(error_name=value, status__in=[Status.ERRORED, Status.TERMINATED])


class InstanceList(ChangeList):
    def get_results(self, request: HttpRequest) -> None:
        super().get_results(request)
        if not self.multi_page:
            self.result_list = self.paginator.object_list
        summarizer = Summarizer(self.result_list)
        for instance in self.result_list:
            instance.summary = summarizer.summarize(instance)


class InstanceListAdmin(BaseAdmin):
    list_display = ["identity", "workflow", "badge", "doing", "created"]
    list_filter = [
        "status",
        WorkflowFilter,
        ErrorFilter,
        VersionFilter,
        "created_at",
        "completed_at",
    ]
    list_per_page = 50
    ordering = ["-pk"]
    search_fields = ["instance_id"]
    search_help_text = _("A whole id, or part of the id of a recent instance.")
    show_full_result_count = False
    sortable_by = ()

    def get_changelist(self, request: HttpRequest, **kwargs: Any) -> type[ChangeList]:
        return InstanceList

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        context = {
            "title": gettext("Workflow instances"),
            "no_runner": not WorkflowRunner.objects.alive().exists(),
        }
        context |= extra_context or {}
        response: HttpResponse = super().changelist_view(request, context)  # type: ignore[no-untyped-call]
        return response

    def get_paginator(
        self, request: HttpRequest, queryset: Any, per_page: int, *args: Any, **kwargs: Any
    ) -> Paginator[Any]:
        """Counts only so far past the page in hand, yet every page can be reached."""
        reached = min(whole_number(request.GET.get(PAGE_VAR)) or 1, 10**9) * per_page
        limit = (reached // COUNT_LIMIT + 1) * COUNT_LIMIT
        pks = list(queryset.order_by().values_list("pk", flat=True)[: limit + 1])
        if len(pks) <= _FEW:
            # They may have been hard to find, so do not search a second time.
            queryset = queryset.filter(pk__in=pks)
        paginator = super().get_paginator(request, queryset, per_page, *args, **kwargs)
        paginator.count = bounded(len(pks), limit)
        return paginator

    def get_search_results(
        self, request: HttpRequest, queryset: Instances, search_term: str
    ) -> tuple[Instances, bool]:
        if not (term := search_term.strip()):
            return queryset, False
        name, _slash, id = term.rpartition("/")
        named = Q(workflow_name=name) if name else Q()
        exact = named & Q(instance_id__in=[id, id.lower(), search_term])
        # Judged without the filters, so that "order-1" never comes to mean "order-12".
        if self.get_queryset(request).filter(exact).exists():
            return queryset.filter(exact), False
        newest = WorkflowInstance.objects.aggregate(pk=Max("pk"))["pk"] or 0
        recent = queryset.filter(named, pk__gt=newest - SEARCHED_IN_PART)
        return recent.filter(instance_id__icontains=id), False

    @admin.display(description=_("id"))
    def identity(self, instance: WorkflowInstance) -> str:
        id = instance.instance_id
        if len(id) <= _LONGEST_ID:
            return id
        # Siblings differ at the end of their ids, so the middle gives way.
        return format_html('<span class="wf-clip" title="{}">{}</span>{}', id, id[:-6], id[-6:])

    @admin.display(description=_("workflow"))
    def workflow(self, instance: WorkflowInstance) -> str:
        markup = '{} <span class="wf-quiet">v{}</span>'
        return format_html(markup, instance.workflow_name, instance.version)

    @admin.display(description=_("status"))
    def badge(self, instance: WorkflowInstance) -> str:
        markup = '<span class="wf-badge wf-{}">{}</span>'
        return format_html(markup, instance.status, instance.get_status_display())

    @admin.display(description=_("current step"))
    def doing(self, instance: Any) -> str:
        sentence, key, _stuck = instance.summary
        return format_html('<span title="{}">{}</span>', key or "", sentence)

    @admin.display(description=_("created"))
    def created(self, instance: WorkflowInstance) -> str:
        local = timezone.localtime(as_aware(instance.created_at))
        return date_format(local, "j M H:i:s" if local.year == timezone.now().year else "j M Y")
