"""One action for each route. Their docstrings go into the OpenAPI schema."""

from __future__ import annotations

from datetime import timedelta
from typing import Any
from uuid import uuid4

from django.http import StreamingHttpResponse
from rest_framework.request import Request
from rest_framework.response import Response

from ..definitions.workflow import RestartOrCreateResult
from ..errors import ValidationFailed
from ..models import WorkflowInstance
from ..models.tables import caller_session
from ..monitoring.snapshot import Snapshot, failed_numbers, steps_of
from ..registry import registry
from ..values.names import clean_instance_id
from . import catalogue, queries, serializers
from .parsers import is_asgi, read_body
from .permissions import WorkflowPermissions
from .scope import ScopedViewSet
from .streaming import stream_emissions

_FOUND_STATUS_KEYS = {"restarted": "previousStatus", "unchanged": "observedStatus"}


class InstanceViewSet(ScopedViewSet):
    """Subclass this and narrow `get_queryset()` to keep tenants apart."""

    def workflows(self, request: Request, **kwargs: Any) -> Response:
        """List the workflows."""
        described = [catalogue.describe(each) for each in registry.public().values()]
        return Response({"workflows": described})

    def list(self, request: Request, **kwargs: Any) -> Response:
        """List a workflow's instances, newest first."""
        name = self.get_workflow().name
        query = serializers.ListQuery.read(request.query_params)
        page = queries.instance_page(
            self._scope(), name, query.get("status"), query.get("cursor"), query["pageSize"]
        )
        return Response(serializers.InstancePage.show(page))

    def retrieve(self, request: Request, **kwargs: Any) -> Response:
        """Read an instance, and the step that it is at."""
        instance = self.get_object()
        return Response(serializers.show_in_full(instance, Snapshot([instance])))

    def history(self, request: Request, **kwargs: Any) -> Response:
        """Read an instance's steps, events and emissions, oldest first."""
        query = serializers.HistoryQuery.read(request.query_params)
        page = queries.history_page(self.get_object(), query.get("cursor"))
        return Response(serializers.HistoryPage.show(page))

    def emissions(self, request: Request, **kwargs: Any) -> StreamingHttpResponse:
        """Stream emissions, one a line, until the instance ends or 25 seconds have passed."""
        query = serializers.EmissionsQuery.read(request.query_params)
        return stream_emissions(
            self.get_object().pk,
            after=query["after"],
            once=query["once"] or request.method == "HEAD",
            asgi=is_asgi(request),
        )

    def create(self, request: Request, **kwargs: Any) -> Response:
        """Start an instance, or give the one that already has this id."""
        workflow = self.get_workflow()
        body = serializers.Create.read(read_body(request))
        id = uuid4().hex if body.get("id") is None else body["id"]
        if self._is_unrestricted():
            return Response(self._show(workflow.start(body["params"], id=id)))
        with caller_session().atomic():
            result = self._lock_or_create(id, body["params"])
        return Response(self._show(result.instance))

    def batch(self, request: Request, **kwargs: Any) -> Response:
        """Start up to 100 instances, or none if one is invalid. Gives only the new ones."""
        workflow = self.get_workflow()
        entries = serializers.Batch.read(read_body(request))["instances"]
        with caller_session().atomic():
            try:
                created = workflow.start_batch(entries)
            except ValidationFailed as error:
                for issue in error.issues:
                    issue["path"] = f"instances.{issue['path']}"
                raise
            self._admit([clean_instance_id(entry["id"]) for entry in entries], created)
        return Response({"instances": [self._show(instance) for instance in created]})

    def events(self, request: Request, **kwargs: Any) -> Response:
        """Send an event. Repeating an event's `id` does nothing."""
        return self._send(read_body(request))

    def signal(self, request: Request, **kwargs: Any) -> Response:
        """Send an event whose payload is the whole body, as webhooks do."""
        event = {
            "type": kwargs["type"],
            "id": request.META.get("HTTP_IDEMPOTENCY_KEY") or None,
            "key": request.query_params.get("key") or None,
            "payload": read_body(request),
        }
        return self._send(event)

    def pause(self, request: Request, **kwargs: Any) -> Response:
        """Let a running step finish, and start no other."""
        self.get_object().pause()
        return Response({"ok": True})

    def resume(self, request: Request, **kwargs: Any) -> Response:
        """Carry on after a pause."""
        self.get_object().resume()
        return Response({"ok": True})

    def terminate(self, request: Request, **kwargs: Any) -> Response:
        """End the instance at once, undoing nothing."""
        self.get_object().terminate()
        return Response({"ok": True})

    def cancel(self, request: Request, **kwargs: Any) -> Response:
        """Let the workflow clean up and undo its steps, and then end it."""
        self.get_object().cancel()
        return Response({"ok": True})

    def restart(self, request: Request, **kwargs: Any) -> Response:
        """Begin again with the same params and an empty history."""
        self.get_object().restart()
        return Response({"ok": True})

    def retry_failed_step(self, request: Request, **kwargs: Any) -> Response:
        """Give the steps behind an errored instance's error one more attempt."""
        instance = self.get_object()
        body = serializers.RetryFailedStep.read(read_body(request))
        failed = steps_of(instance).filter(number__in=failed_numbers(instance))
        # One transaction, so that no runner moves on before the step has been read.
        with caller_session().atomic():
            instance.retry_failed_step(timedelta(milliseconds=body["delayMs"]))
            step = failed.defer("result_json", "failures_json").last()
        shown: dict[str, Any] = {"accepted": True, "instance": self._show(instance)}
        if step is not None:
            shown["retry"] = serializers.Retry.show({"step": step, "scheduledAt": instance.due_at})
        return Response(shown)

    def restart_or_create(self, request: Request, **kwargs: Any) -> Response:
        """Start the instance, or restart it if it exists and meets the precondition."""
        workflow = self.get_workflow()
        body = serializers.RestartOrCreate.read(read_body(request))
        id, params = kwargs["instance_id"], body["create"]["params"]
        condition = body["restart"]["precondition"]
        with caller_session().atomic():
            result = self._lock_or_create(id, params)
            if result.action != "created":
                result = workflow.restart_or_create(
                    id,
                    params,
                    if_status=condition["status"]["in"],
                    if_generation=condition.get("runGeneration", {}).get("equals"),
                )
        shown = {"action": result.action, **self._show(result.instance)}
        if key := _FOUND_STATUS_KEYS.get(result.action):
            shown[key] = result.previous_status
        return Response(shown)

    def _is_unrestricted(self) -> bool:
        """With no subclass and no object permissions, there is no need to look before writing."""
        return type(self) is InstanceViewSet and self.permission_classes == [WorkflowPermissions]

    def _lock_or_create(self, id: object, params: Any) -> RestartOrCreateResult:
        """Change no existing instance, and raise if the caller may not have this one."""
        result = self.get_workflow().restart_or_create(id, params, if_status=())
        instance, is_new = result.instance, result.action == "created"
        self._admit([instance.instance_id], [instance] if is_new else [])
        if not is_new:
            self.check_object_permissions(self.request, instance)
        return result

    def _send(self, data: Any) -> Response:
        workflow = self.get_workflow()
        if not self._is_unrestricted():
            self.get_object()
        event = serializers.SendEvent.read(data)
        workflow.send_event(
            self.kwargs["instance_id"],
            event["type"],
            event["payload"],
            key=event.get("key"),
            event_id=event.get("id"),
        )
        return Response({"accepted": True})

    def _show(self, instance: WorkflowInstance) -> dict[str, Any]:
        has_outcome = instance.output_json is not None or instance.error_json is not None
        if has_outcome and self._may_read(instance):
            return serializers.Instance.show(instance)
        return serializers.Receipt.show(instance)
