"""The admin class for schedules. They are defined in code, so here they are only paused or run."""

from __future__ import annotations

from typing import Any

from django.contrib import messages
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.utils.http import url_has_allowed_host_and_scheme
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from ..errors import WorkflowError
from ..models import WorkflowRunner, WorkflowSchedule
from .base import BaseAdmin, button


class WorkflowScheduleAdmin(BaseAdmin):
    change_actions = ["run_now", "pause", "resume"]

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_run_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        may_start = request.user.has_perm(f"{self.opts.app_label}.add_workflowinstance")
        return may_start and self.has_change_permission(request, obj)

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        """A runner would only add the row again while the code has the schedule."""
        return not (obj and obj.is_defined) and super().has_delete_permission(request, obj)

    def offers(self, request: HttpRequest, name: str, obj: WorkflowSchedule) -> bool:
        applies = {"run_now": obj.is_defined, "pause": not obj.paused, "resume": obj.paused}
        return applies.get(name, True) and super().offers(request, name, obj)

    def rows(self, request: HttpRequest) -> list[dict[str, Any]]:
        return [
            {
                "schedule": schedule,
                "buttons": self.buttons(request, schedule),
                "log_url": self.url("history", schedule.pk),
                "delete_url": self.has_delete_permission(request, schedule)
                and self.url("delete", schedule.pk),
            }
            for schedule in self.get_queryset(request)
            if self.has_view_permission(request, schedule)
        ]

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        if not self.has_view_permission(request):
            raise PermissionDenied
        context = {
            "title": gettext("Schedules"),
            "original": gettext("All"),
            "schedules": self.rows(request),
            "no_runner": not WorkflowRunner.objects.alive().exists(),
        }
        return self.page(request, "schedules", context | (extra_context or {}))

    def change_view(
        self, request: HttpRequest, object_id: str, form_url: str = "", extra_context: Any = None
    ) -> HttpResponse:
        if request.method == "POST":
            raise PermissionDenied("A schedule is changed in the code.")
        return HttpResponseRedirect(self.url("changelist"))

    @button("change", _("Pause"), _("Start nothing more until resumed."))
    def pause(self, request: HttpRequest, schedule: WorkflowSchedule) -> HttpResponse:
        schedule.pause()
        return self._done(request, schedule, gettext("Paused."))

    @button("change", _("Resume"), _("Go on from now. Missed slots do not fire."), "primary")
    def resume(self, request: HttpRequest, schedule: WorkflowSchedule) -> HttpResponse:
        schedule.resume()
        return self._done(request, schedule, gettext("Resumed."))

    @button("run", _("Run now"), _("Start one extra instance. The next slot stays."))
    def run_now(self, request: HttpRequest, schedule: WorkflowSchedule) -> HttpResponse:
        try:
            instance = schedule.run_now()
        except WorkflowError as error:
            self.message_user(request, str(error), messages.ERROR)
            return self._back(request)
        started = gettext("Started %(instance)s.") % {"instance": instance}
        return self._done(request, schedule, started)

    def _done(self, request: HttpRequest, schedule: WorkflowSchedule, text: str) -> HttpResponse:
        self.log_change(request, schedule, text)
        self.message_user(request, f"{schedule}: {text}", messages.SUCCESS)
        return self._back(request)

    def _back(self, request: HttpRequest) -> HttpResponse:
        """The buttons are on the overview too."""
        page = request.POST.get("page", "")
        is_ours = page.startswith("/") and url_has_allowed_host_and_scheme(page, None)
        return HttpResponseRedirect(page if is_ours else self.url("changelist"))
