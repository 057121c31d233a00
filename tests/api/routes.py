"""One valid call for each route, to be made on an errored instance of `api.fail`."""

from typing import NamedTuple

from django_workflows.models import WorkflowEvent, WorkflowInstance, WorkflowStep

ID = "ann:1"
W = "api.fail/instances"
ONE = f"{W}/{ID}"
RESTART = {"create": {}, "restart": {"precondition": {"status": {"in": ["paused"]}}}}


class Route(NamedTuple):
    method: str
    path: str
    needs: set[str]
    body: object = None
    status: str = "errored"
    """The status that the instance must have for the call to succeed."""

    def call(self, client):
        response = getattr(client, self.method)(self.path, self.body)
        if response.streaming:
            response.getvalue()
        return response

    def prepare(self):
        WorkflowInstance.objects.filter(instance_id=ID).update(status=self.status)


ROUTES = {
    "workflows": Route("get", "", {"view"}),
    "list": Route("get", W, {"view"}),
    "retrieve": Route("get", ONE, {"view"}),
    "history": Route("get", f"{ONE}/history", {"view"}),
    "emissions": Route("get", f"{ONE}/current-step/emissions", {"view"}),
    "create": Route("post", W, {"add"}, {"id": ID}),
    "batch": Route("post", f"{W}/batch", {"add"}, {"instances": [{"id": "ann:2"}, {"id": ID}]}),
    "events": Route("post", f"{ONE}/events", {"signal"}, {"type": "note"}),
    "signal": Route("post", f"{ONE}/signal/note", {"signal"}),
    "pause": Route("post", f"{ONE}/pause", {"change"}, status="waiting"),
    "resume": Route("post", f"{ONE}/resume", {"change"}, status="paused"),
    "terminate": Route("post", f"{ONE}/terminate", {"change"}, status="waiting"),
    "cancel": Route("post", f"{ONE}/cancel", {"change"}),
    "restart": Route("post", f"{ONE}/restart", {"change"}),
    "retry_failed_step": Route("post", f"{ONE}/retry-failed-step", {"change"}),
    "restart_or_create": Route(
        "post", f"{ONE}/restart-or-create", {"add", "change"}, RESTART, status="paused"
    ),
}


def stored():
    models = (WorkflowInstance, WorkflowStep, WorkflowEvent)
    return [list(model.objects.order_by("pk").values()) for model in models]
