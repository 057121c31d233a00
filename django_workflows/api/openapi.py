"""Describes the routes to drf-spectacular. Nothing else here needs that package."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

from drf_spectacular.extensions import OpenApiSerializerFieldExtension
from drf_spectacular.openapi import AutoSchema
from drf_spectacular.plumbing import ResolvedComponent
from drf_spectacular.settings import spectacular_settings
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import OpenApiParameter, OpenApiResponse

from ..models import Status
from ..models.operations import APPLIES_TO
from ..registry import registry
from . import catalogue, fields, serializers
from .components import as_components
from .streaming import NDJSON


class _Route(NamedTuple):
    response: Any
    body: Any = None
    query: type[serializers.Serializer] | None = None


_ROUTES = {
    "workflows": _Route(serializers.Catalogue),
    "list": _Route(serializers.InstancePage, query=serializers.ListQuery),
    "retrieve": _Route(serializers.InstanceWithMeta),
    "history": _Route(serializers.HistoryPage, query=serializers.HistoryQuery),
    "emissions": _Route(serializers.Emission, query=serializers.EmissionsQuery),
    "create": _Route(serializers.Instance, serializers.Create),
    "batch": _Route(serializers.NewInstances, serializers.Batch),
    "events": _Route(serializers.Accepted, serializers.SendEvent),
    "signal": _Route(serializers.Accepted, OpenApiTypes.ANY),
    **dict.fromkeys(APPLIES_TO, _Route(serializers.Ok)),
    "retry_failed_step": _Route(serializers.Retried, serializers.RetryFailedStep),
    "restart_or_create": _Route(serializers.RestartedOrCreated, serializers.RestartOrCreate),
}
_REFUSALS = {
    400: "The request is invalid.",
    401: "The caller is not authenticated.",
    403: "The caller is not authenticated, or lacks a permission.",
    404: "There is no such workflow or instance.",
    429: "The caller is throttled.",
}
_WRITE_REFUSALS = {
    409: "The instance's state forbids this, or the id is taken.",
    413: "The body or a value in it is too large.",
    415: "The body is not JSON.",
}
_SIGNAL_PARAMETERS = [
    OpenApiParameter("type", str, OpenApiParameter.PATH, description="The event's type."),
    OpenApiParameter("key", str, description="Only a wait with this key takes the event."),
    OpenApiParameter(
        "Idempotency-Key", str, OpenApiParameter.HEADER, description="A repeat does nothing."
    ),
]


class WorkflowSchema(AutoSchema):
    @property
    def _action(self) -> str:
        action: str = self.view.action  # type: ignore[attr-defined]
        return action

    @property
    def _route(self) -> _Route:
        # A subclass may have actions of its own.
        return _ROUTES.get(self._action, _Route(OpenApiTypes.ANY))

    def is_excluded(self) -> bool:
        # The instance named "batch" is read like any other.
        return self._action == "retrieve" and "{instance_id}" not in self.path

    def get_operation_id(self) -> str:
        mount = re.sub(r"/\{workflow_name\}/instances.*", "", self.path)
        return "_".join([*re.findall(r"\w+", mount), self._action])

    def get_tags(self) -> list[str]:
        return ["workflows"]

    def get_override_parameters(self) -> list[Any]:
        parameters: list[Any] = []
        if "{workflow_name}" in self.path:
            names = list(registry.public())
            parameters.append(OpenApiParameter("workflow_name", str, "path", enum=names or None))
        if "{instance_id}" in self.path:
            parameters.append(OpenApiParameter("instance_id", str, "path"))
        if query := self._route.query:
            parameters.append(query)
        return parameters + (_SIGNAL_PARAMETERS if self._action == "signal" else [])

    def get_request_serializer(self) -> Any:
        return self._route.body

    def get_response_serializers(self) -> Any:
        media_type = NDJSON if self._action == "emissions" else "application/json"
        refusals = _REFUSALS | (_WRITE_REFUSALS if self.method == "POST" else {})
        return {
            (200, media_type): OpenApiResponse(self._route.response, "Done."),
            **{status: OpenApiResponse(serializers.Error, why) for status, why in refusals.items()},
        }

    def get_serializer_name(self, serializer: Any, direction: Any) -> str:
        # The project's own components share the namespace.
        return f"Workflow{type(serializer).__name__}"

    def _is_list_view(self, serializer: Any = None) -> bool:
        """No route answers with a bare array, not even `list`."""
        return False


class _StatusField(OpenApiSerializerFieldExtension):  # type: ignore[no-untyped-call]
    target_class = fields.InstanceStatus

    def get_name(self) -> str:
        return "WorkflowStatus"

    def map_serializer_field(self, auto_schema: AutoSchema, direction: Any) -> dict[str, Any]:
        return {"type": "string", "enum": Status.values}


class _ParamsField(OpenApiSerializerFieldExtension):  # type: ignore[no-untyped-call]
    target_class = fields.Params

    def get_name(self) -> str:
        return "WorkflowParams"

    def map_serializer_field(self, auto_schema: AutoSchema, direction: Any) -> dict[str, Any]:
        is_3_0 = spectacular_settings.OAS_VERSION.startswith("3.0")
        choices: list[dict[str, Any]] = []
        has_untyped = False
        for definition in registry.public().values():
            if (schema := catalogue.params_schema(definition)) is None:
                has_untyped = True
                continue
            reference, components = as_components(definition.name, schema, is_3_0=is_3_0)
            choices.append(reference)
            for name, component in components.items():
                auto_schema.registry.register_on_missing(
                    ResolvedComponent(name, ResolvedComponent.SCHEMA, component, name)  # type: ignore[no-untyped-call]
                )
        if has_untyped or not choices:
            choices.append({"description": "Any JSON, for a workflow without a params type."})
        return {"description": "The params of the workflow in the path.", "anyOf": choices}
