"""The routes. Include this module, or `build(viewset)` for a subclass of `InstanceViewSet`."""

from __future__ import annotations

from typing import Any

from django.urls import URLPattern, re_path

from ..models.operations import APPLIES_TO
from .views import InstanceViewSet

_INSTANCES = r"(?P<workflow_name>[^/]+)/instances"
_INSTANCE = rf"{_INSTANCES}/(?P<instance_id>[^/]+)"
_ACTIONS = [
    "events",
    *(operation for operation in APPLIES_TO if hasattr(InstanceViewSet, operation)),
    "restart_or_create",
]
_POSTS = {action.replace("_", "-"): action for action in _ACTIONS}


def build(viewset: type[InstanceViewSet]) -> list[URLPattern]:
    def route(name: str, path: str, kwargs: Any = None, **actions: Any) -> URLPattern:
        view = viewset.as_view(actions)
        return re_path(rf"^{path}(?:/)?$", view, kwargs, name=f"workflow-{name}")

    return [
        route("list", "", get="workflows"),
        route("instances", _INSTANCES, get="list", post="create"),
        # "batch" is also a legal instance id.
        route(
            "batch", f"{_INSTANCES}/batch", {"instance_id": "batch"}, get="retrieve", post="batch"
        ),
        route("instance", _INSTANCE, get="retrieve"),
        route("signal", rf"{_INSTANCE}/signal/(?P<type>[\s\S]+?)", post="signal"),
        route("history", f"{_INSTANCE}/history", get="history"),
        route("emissions", f"{_INSTANCE}/current-step/emissions", get="emissions"),
        *[route(name, f"{_INSTANCE}/{name}", post=action) for name, action in _POSTS.items()],
    ]


urlpatterns = build(InstanceViewSet)
