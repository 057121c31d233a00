"""What the admin classes share: their look, and buttons that are safe to expose."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import TYPE_CHECKING, Any, TypeAlias

from django.contrib import admin
from django.contrib.admin.templatetags.admin_urls import add_preserved_filters
from django.contrib.auth import get_permission_codename
from django.core.exceptions import PermissionDenied
from django.db.models import Model
from django.forms import Media, Script
from django.http import Http404, HttpRequest, HttpResponse
from django.template.response import TemplateResponse
from django.urls import URLPattern, re_path, reverse
from django_object_actions import BaseDjangoObjectActions, action

if TYPE_CHECKING:
    from django_stubs_ext import StrOrPromise

    _ModelAdmin = admin.ModelAdmin[Any]
else:
    _ModelAdmin = admin.ModelAdmin

Handler: TypeAlias = Callable[[Any, HttpRequest, Any], HttpResponse | None]

TEMPLATES = "admin/django_workflows"
LIVE_HEADER = "X-Workflows-Live"


def button(
    permission: str, label: StrOrPromise, description: StrOrPromise, tone: str = ""
) -> Callable[[Handler], Handler]:
    """An object action that needs a POST, the permission, and an object within `get_queryset`.

    The library checks none of the three by itself.
    """

    def decorate(handler: Handler) -> Handler:
        @wraps(handler)
        def guarded(self: BaseAdmin, request: HttpRequest, found: Any) -> HttpResponse | None:
            # The library also routes the list's URL here, with every row.
            obj = self.get_object(request, str(found.pk)) if isinstance(found, Model) else None
            if obj is None:
                raise Http404
            if not self.allows(request, permission, obj):
                raise PermissionDenied
            request.current_app = self.admin_site.name
            return handler(self, request, obj)

        decorated: Handler = action(
            guarded,
            permissions=[permission],
            label=label,
            description=description,
            attrs={"class": tone},
            methods=("POST",),
            button_type="form",
        )
        return decorated

    return decorate


class BaseAdmin(BaseDjangoObjectActions, _ModelAdmin):
    """The library's templates and styles go unused, so that it need not be an installed app."""

    show_facets = admin.ShowFacets.NEVER

    class Media:
        css = {"all": ["django_workflows/admin/console.css"]}

    def get_urls(self) -> list[URLPattern]:
        # The library answers 500 for a key that is not a number.
        bad_key = re_path(r"^(?![0-9]{1,19}/actions/\w+/$).+/actions/\w+/$", _not_found)
        return [bad_key, *super().get_urls()]  # type: ignore[no-untyped-call]

    def allows(self, request: HttpRequest, permission: str, obj: Model | None = None) -> bool:
        check = getattr(self, f"has_{permission}_permission")
        return bool(check(request) if permission == "add" else check(request, obj))

    def holds(self, request: HttpRequest, permission: str) -> bool:
        codename = get_permission_codename(permission, self.opts)
        return request.user.has_perm(f"{self.opts.app_label}.{codename}")

    def url(self, view: str, *args: object) -> str:
        return self.site_url(f"{self.opts.app_label}_{self.opts.model_name}_{view}", *args)

    def site_url(self, name: str, *args: object) -> str:
        return reverse(f"admin:{name}", args=args, current_app=self.admin_site.name)

    def url_with_filters(self, request: HttpRequest, view: str, *args: object) -> str:
        """Carries along the filters of the list that the reader came from."""
        context: Any = {"opts": self.opts, "preserved_filters": self.get_preserved_filters(request)}
        return add_preserved_filters(context, self.url(view, *args))

    def buttons(self, request: HttpRequest, obj: Model) -> list[dict[str, Any]]:
        """The object actions that this user may press."""
        return [
            self._get_tool_dict(name)  # type: ignore[no-untyped-call]
            | {"url": self.url_with_filters(request, "actions", obj.pk, name)}
            for name in self.get_change_actions(request, str(obj.pk), "")  # type: ignore[no-untyped-call]
            if self.offers(request, name, obj)
        ]

    def offers(self, request: HttpRequest, name: str, obj: Any) -> bool:
        needed = getattr(getattr(self, name), "allowed_permissions", ())
        return all(self.allows(request, permission, obj) for permission in needed)

    def page(self, request: HttpRequest, name: str, context: dict[str, Any]) -> TemplateResponse:
        """A whole page or, for the script that keeps it fresh, only its live part."""
        request.current_app = self.admin_site.name
        if LIVE_HEADER in request.headers:
            return TemplateResponse(request, f"{TEMPLATES}/{name}_live.html", context)
        script = Script("django_workflows/admin/live.js", defer=True)
        frame = {
            **self.admin_site.each_context(request),
            "opts": self.opts,
            "subtitle": None,
            "has_view_permission": self.has_view_permission(request),
            "media": Media(BaseAdmin.Media) + Media(js=[script]),
        }
        return TemplateResponse(request, f"{TEMPLATES}/{name}.html", frame | context)


def _not_found(request: HttpRequest) -> HttpResponse:
    raise Http404
