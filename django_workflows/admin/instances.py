"""The admin class for instances: its routes, permissions and buttons."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from django.contrib import admin, messages
from django.contrib.admin.utils import unquote
from django.core.exceptions import PermissionDenied
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import URLPattern, path
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from ..models import WorkflowInstance
from ..monitoring.statistics import Instances
from ..status import BEYOND_RECALL
from . import controls
from .actions import ControlRequest
from .base import LIVE_HEADER, TEMPLATES, Handler, button
from .controls import CONTROLS, Control
from .detail import describe
from .forms import EventForm, StartForm
from .listing import InstanceListAdmin
from .overview import survey
from .stored import VALUE_COLUMNS, whole_value


def _control_button(control: Control) -> Handler:
    @button(control.permission, control.label, control.effect, control.tone)
    def press(
        self: WorkflowInstanceAdmin, request: HttpRequest, instance: WorkflowInstance
    ) -> HttpResponse:
        return self.operate(request, control, instance)

    return press


def _bulk_action(control: Control) -> Callable[..., HttpResponse | None]:
    @admin.action(permissions=[control.permission], description=control.bulk_label)
    def act(self: WorkflowInstanceAdmin, request: HttpRequest, chosen: Any) -> HttpResponse | None:
        return ControlRequest(self, request, control, chosen).respond(request.get_full_path())

    return act


class WorkflowInstanceAdmin(InstanceListAdmin):
    change_list_template = f"{TEMPLATES}/instances.html"
    change_actions = [
        *(name for name, control in CONTROLS.items() if control.tone == "primary"),
        "send_event",
        *(name for name, control in CONTROLS.items() if control.tone != "primary"),
    ]
    actions = [f"{name}_selected" for name in CONTROLS]

    def get_urls(self) -> list[URLPattern]:
        prefix = f"{self.opts.app_label}_{self.opts.model_name}"
        guard = self.admin_site.admin_view
        value = "<int:pk>/values/<slug:kind>/<int:row>/"
        return [
            path("overview/", guard(self.overview_view), name=f"{prefix}_overview"),
            path(value, guard(self.value_view), name=f"{prefix}_value"),
            *super().get_urls(),
        ]

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        """Unlike elsewhere in the admin, the right to change does not bring the right to read."""
        return self.holds(request, "view")

    def has_view_or_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return self.has_view_permission(request, obj)

    def has_signal_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return self.holds(request, "signal")

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        applies = obj is None or controls.DELETE.applies(obj)
        return applies and super().has_delete_permission(request, obj)

    def get_model_perms(self, request: HttpRequest) -> dict[str, bool]:
        """The index links to the list for "change" too."""
        perms = super().get_model_perms(request)
        return perms | {"change": perms["change"] and perms["view"]}

    def offers(self, request: HttpRequest, name: str, obj: WorkflowInstance) -> bool:
        if name in CONTROLS and not CONTROLS[name].applies(obj):
            return False
        if name == "send_event" and obj.status in BEYOND_RECALL:
            return False
        return super().offers(request, name, obj)

    def overview_view(self, request: HttpRequest) -> HttpResponse:
        if not self.has_view_permission(request):
            raise PermissionDenied
        return self.page(request, "overview", survey(self, request))

    def change_view(
        self, request: HttpRequest, object_id: str, form_url: str = "", extra_context: Any = None
    ) -> HttpResponse:
        instance = self._readable(request, unquote(object_id))
        if request.method == "POST":
            raise PermissionDenied("History cannot be edited.")
        if instance is not None:
            context = describe(self, request, instance) | (extra_context or {})
            return self.page(request, "instance", context)
        if LIVE_HEADER in request.headers:
            raise Http404
        text = gettext("There is no such instance. It may have been deleted.")
        self.message_user(request, text, messages.WARNING)
        return HttpResponseRedirect(self.url("changelist"))

    def value_view(self, request: HttpRequest, pk: int, kind: str, row: int) -> HttpResponse:
        instance = self._readable(request, str(pk))
        if instance is None:
            raise Http404
        return whole_value(instance, kind, row)

    def _readable(self, request: HttpRequest, object_id: str) -> WorkflowInstance | None:
        instance: WorkflowInstance | None = self.get_object(request, object_id)
        if not self.has_view_permission(request, instance):
            raise PermissionDenied
        return instance

    def get_queryset(self, request: HttpRequest) -> Instances:
        # Each may hold megabytes.
        return super().get_queryset(request).defer(*VALUE_COLUMNS)

    def add_view(
        self, request: HttpRequest, form_url: str = "", extra_context: Any = None
    ) -> HttpResponse:
        if not self.has_add_permission(request):
            raise PermissionDenied
        initial = {"workflow": request.GET.get("workflow")}
        form = StartForm(request.POST if request.method == "POST" else None, initial=initial)
        if form.is_valid() and (instance := form.start(self.get_queryset(request))):
            self.log_addition(request, instance, gettext("Started."))
            text = gettext("Started %(instance)s.") % {"instance": instance}
            self.message_user(request, text, messages.SUCCESS)
            return HttpResponseRedirect(self._page_of(request, instance))
        title = gettext("Start a workflow")
        context = {"title": title, "original": title, "form": form, "submit": gettext("Start")}
        context["back"] = self.url_with_filters(request, "changelist")
        return self.page(request, "form", context | (extra_context or {}))

    def delete_view(
        self, request: HttpRequest, object_id: str, extra_context: Any = None
    ) -> HttpResponse:
        instance = self.get_object(request, unquote(object_id))
        if not self.has_delete_permission(request, instance):
            raise PermissionDenied
        if instance is None:
            raise Http404
        return self.operate(request, controls.DELETE, instance)

    @button("signal", _("Send event"), _("Send an event to this instance."))
    def send_event(self, request: HttpRequest, instance: WorkflowInstance) -> HttpResponse:
        back = self._page_of(request, instance)
        data = request.POST if "type" in request.POST else None
        form = EventForm(data, instance, reveal=self.has_view_permission(request, instance))
        if form.is_valid() and form.send():
            facts = {"type": form.cleaned_data["type"], "instance": instance}
            self.log_change(request, instance, gettext("Sent the event “%(type)s”.") % facts)
            text = gettext("Sent “%(type)s” to %(instance)s.") % facts
            self.message_user(request, text, messages.SUCCESS)
            return HttpResponseRedirect(back)
        context = {
            "title": gettext("Send an event to %(instance)s") % {"instance": instance},
            "original": instance,
            "form": form,
            "submit": gettext("Send"),
            "back": back,
        }
        return self.page(request, "form", context)

    def operate(
        self, request: HttpRequest, control: Control, instance: WorkflowInstance
    ) -> HttpResponse:
        back = self._page_of(request, instance)
        row = WorkflowInstance.objects.filter(pk=instance.pk)
        if question := ControlRequest(self, request, control, row).respond(back, instance):
            return question
        if not row.exists() and self.has_view_permission(request):
            back = self.url_with_filters(request, "changelist")
        return HttpResponseRedirect(back)

    def _page_of(self, request: HttpRequest, instance: WorkflowInstance) -> str:
        if self.has_view_permission(request, instance):
            return self.url_with_filters(request, "change", instance.pk)
        return self.site_url("index")


# Django and django-object-actions both look an action up as an attribute of the class.
for _name, _control in CONTROLS.items():
    setattr(WorkflowInstanceAdmin, _name, _control_button(_control))
    setattr(WorkflowInstanceAdmin, f"{_name}_selected", _bulk_action(_control))
