"""The HTTP API: writes beside a bare DRF view, and reads among a million instances."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from statistics import median
from typing import Any

from django.contrib.auth.models import User
from django.db import connection
from django.urls import include, path
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.test import APIClient
from rest_framework.views import APIView

from django_workflows import Steps, Trigger, workflow
from django_workflows.api.cursors import write_cursor
from django_workflows.models import WorkflowEvent, WorkflowInstance
from django_workflows.testing import Harness

from ..project.models import Row
from . import Figure, check, milliseconds, multiply

ROWS = 1_000_000
WRITES = 400
READS = 7


class BareView(APIView):
    """No serializer and no permission: the least that a view which inserts can do."""

    def post(self, request: Request) -> Response:
        return Response({"id": Row.objects.create(**request.data).pk})  # type: ignore[arg-type]


urlpatterns = [path("bare", BareView.as_view()), path("", include("django_workflows.api.urls"))]


@workflow("common")
def common(event: Trigger[dict[str, int]], step: Steps) -> None:
    step.wait_for_event("approval", type="approved")


@workflow("rare")
def rare(event: Trigger[Any], step: Steps) -> None:
    pass


def run() -> Iterator[Figure]:
    client = APIClient()
    # Authentication would cost both sides the same, and so flatter the ratios.
    client.force_authenticate(User.objects.create_superuser("bench"))
    with Harness() as harness:
        rare.start()
        waiting = common.start({"number": 1}, id="first")
        harness.run_until_idle()
    yield from _writes(client)
    yield from _reads(client, waiting)


def _writes(client: APIClient) -> Iterator[Figure]:
    data = {"number": 1, "step": 1}
    post = partial(client.post, format="json")
    requests = {
        "Bare view": partial(post, "/bare", data),
        "Create": partial(post, "/common/instances", {"params": data}),
        "Signal": partial(post, "/common/instances/first/signal/noted", data),
    }
    # In turns, so that a busy moment slows all three alike.
    rounds = [[milliseconds(request) for request in requests.values()] for _ in range(WRITES)]
    check("Rows", Row.objects.count(), WRITES)
    check("Instances", WorkflowInstance.objects.filter(status="active").count(), WRITES)
    check("Events", WorkflowEvent.objects.count(), WRITES)
    bare, *ours = [median(times) for times in zip(*rounds, strict=True)]
    yield Figure("A bare view that inserts a row", bare, "ms")
    for label, time in zip(list(requests)[1:], ours, strict=True):
        yield Figure(f"{label}, against the bare view", time / bare, "times", at_most=1.5)


def _reads(client: APIClient, waiting: WorkflowInstance) -> Iterator[Figure]:
    # The hard case: each status lies in one block, and the rare workflow is the oldest row.
    multiply(waiting, ROWS // 2, instance_id="'complete-' || n", status="'complete'")
    multiply(waiting, ROWS // 2, instance_id="'waiting-' || n")
    deep = write_cursor(waiting.pk + ROWS // 4)
    pages = {
        "List": ("/common/instances", 25),
        "List, by an old status": ("/common/instances?status=complete", 25),
        "List, by a status that none has": ("/common/instances?status=paused", 0),
        "List, 100 from a deep page": (f"/common/instances?pageSize=100&cursor={deep}", 100),
        "List, a rare workflow": ("/rare/instances", 1),
    }
    requests = {label: partial(client.get, url) for label, (url, _) in pages.items()}
    for label, (_, size) in pages.items():
        check(label, len(requests[label]().json()["instances"]), size)
    requests["Detail"] = partial(client.get, "/common/instances/first")
    check("Step", requests["Detail"]().json()["meta"]["currentStep"]["name"], "approval")

    stale = {label: _median(request) for label, request in requests.items()}
    with connection.cursor() as cursor:
        cursor.execute("ANALYZE")
    for label, request in requests.items():
        # The worse of the plans made without and with statistics.
        slower = max(stale[label], _median(request))
        yield Figure(f"{label} ({ROWS:,} instances)", slower, "ms", at_most=50)


def _median(request: Callable[[], object]) -> float:
    return median(milliseconds(request) for _ in range(READS))
