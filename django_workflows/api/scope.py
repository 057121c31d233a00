"""What every route shares: its policies, and which instances a caller may reach."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from importlib.util import find_spec
from typing import Any

from django.core.exceptions import PermissionDenied
from django.db.models import QuerySet
from django.http import Http404
from django.utils.module_loading import import_string
from rest_framework.exceptions import APIException
from rest_framework.renderers import JSONRenderer
from rest_framework.request import Request, override_method
from rest_framework.viewsets import GenericViewSet

from ..conf import settings
from ..definitions.workflow import Workflow
from ..errors import InstanceNotFound
from ..models import WorkflowInstance
from ..values.names import clean_instance_id
from . import catalogue, errors
from .parsers import AlwaysJSON, JSONParser, measure_body
from .permissions import WorkflowPermissions


def _schema() -> Any:
    if find_spec("drf_spectacular") is None:  # It comes with the `openapi` extra.
        return None
    from .openapi import WorkflowSchema

    return WorkflowSchema()


class ScopedViewSet(GenericViewSet[WorkflowInstance]):
    queryset = WorkflowInstance.objects.all()
    # The wire format is fixed, so of the project's DRF defaults these do not apply.
    parser_classes = [JSONParser]
    renderer_classes = [JSONRenderer]
    content_negotiation_class = AlwaysJSON
    filter_backends = ()
    pagination_class = None
    http_method_names = ["get", "head", "post"]
    schema = _schema()

    @property
    def permission_classes(self) -> Sequence[Any]:  # type: ignore[override]
        paths = settings().API_PERMISSION_CLASSES
        return [WorkflowPermissions] if paths is None else [import_string(path) for path in paths]

    def get_exception_handler(self) -> Any:
        return errors.handle

    def initial(self, request: Request, *args: Any, **kwargs: Any) -> None:
        measure_body(request)
        super().initial(request, *args, **kwargs)

    def get_workflow(self) -> Workflow[Any, Any]:
        return Workflow(catalogue.find(self.kwargs["workflow_name"]))

    def get_object(self) -> WorkflowInstance:
        name, id = self.get_workflow().name, clean_instance_id(self.kwargs["instance_id"])
        instance = self._find([id]).first()
        if instance is None:
            raise InstanceNotFound.of(name, id)
        self.check_object_permissions(self.request, instance)
        return instance

    def perform_create(self, instances: Sequence[WorkflowInstance]) -> None:
        """Override this to record who owns new instances, in the transaction that stores them."""

    def _scope(self) -> QuerySet[WorkflowInstance]:
        return self.filter_queryset(self.get_queryset())

    def _find(self, ids: Collection[str]) -> QuerySet[WorkflowInstance]:
        found = self._scope().filter(workflow_name=self.get_workflow().name, instance_id__in=ids)
        return found.order_by("instance_id")

    def _admit(self, ids: Collection[str], created: Sequence[WorkflowInstance]) -> None:
        """Raise, and so roll back, unless every id that was asked for is now within the scope."""
        if created:
            self.perform_create(created)
        outside = set(ids) - set(self._find(ids).values_list("instance_id", flat=True))
        if taken := outside - {instance.instance_id for instance in created}:
            raise errors.InstanceIdTaken(f"The id {min(taken)!r} is taken. Choose another.")
        if outside:
            raise PermissionDenied(
                f"The instance {min(outside)!r} would not be among those that you may reach, so "
                "nothing was created. Check its id and its params."
            )

    def _may_read(self, instance: WorkflowInstance) -> bool:
        """Whether the caller would be allowed to GET this instance."""
        with override_method(self, self.request, "GET") as request:
            self.action = "retrieve"
            try:
                self.check_permissions(request)
                self.check_object_permissions(request, instance)
            except (APIException, Http404, PermissionDenied):
                return False
        return True
