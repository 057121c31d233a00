"""The admin's pages with 1,000,000 instances, and for an instance with 10,000 steps."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import timedelta
from statistics import median
from typing import Any

from django.contrib.auth.models import User
from django.db import connection
from django.test import Client
from django.utils import timezone

from django_workflows import workflow
from django_workflows.models import WorkflowInstance
from django_workflows.status import FINISHED

from . import Figure, check, milliseconds, multiply, runner

ROWS = 1_000_000
STEPS = 10_000
WORKFLOWS = 10
LIST = "/admin/django_workflows/workflowinstance/"
_ERROR = '{"name": "Declined", "message": "The card was declined."}'


@workflow("admin-long")
def long(event: Any, step: Any) -> None:
    for number in range(event.payload):
        step.do(f"item {number}", lambda item: {"item": item, "price": "9.50"}, number)


def run() -> Iterator[Figure]:
    seed = long.start(1)
    with runner() as running:
        running.wait_for(WorkflowInstance.objects.filter(status="complete").count, 1)
        _fill(seed)
        instance = long.start(STEPS)
        running.wait_for(
            WorkflowInstance.objects.filter(pk=instance.pk, status="complete").count, 1
        )
    with connection.cursor() as cursor:
        # As autovacuum would have, over the month that the rows stand for.
        cursor.execute("VACUUM ANALYZE")
    check("Instances", WorkflowInstance.objects.count(), ROWS + 2)

    client = Client()
    client.force_login(User.objects.create_superuser("operator"))
    since = f"{timezone.now() - timedelta(hours=1):%Y-%m-%d %H:%M:%SZ}"
    page = f"{LIST}{instance.pk}/change/"
    pages = {
        "Overview": (f"{LIST}overview/", "10,000+"),
        "Overview of a month": (f"{LIST}overview/?span=month", "the chart begins at"),
        "List": (LIST, f"order-{ROWS}"),
        "List, page 200": (f"{LIST}?p=200", "order-990050"),
        "List by status": (f"{LIST}?status__exact=errored", "Failed with"),
        "List by workflow": (f"{LIST}?workflow_name=flow-3", "flow-3 <"),
        "List by error": (f"{LIST}?error_name=Error2", "Failed with"),
        "List by a rare version": (f"{LIST}?version=2", "order-900000"),
        "List by time created": (f"{LIST}?created_at__gte={since}", f"order-{ROWS}"),
        "List by time ended": (f"{LIST}?completed_at__gte={since}", "Completed in"),
        "Search for an id": (f"{LIST}?q=order-123456", "flow-"),
        "Search for part of an id": (f"{LIST}?q=987654", "order-987654"),
        f"Instance with {STEPS:,} steps": (page, f"item {STEPS - 1}"),
        "The same, its first steps": (f"{page}?steps=0", "item 99"),
    }
    for label, (address, expected) in pages.items():
        check(f"{label} shows {expected!r}", expected in client.get(address).text, True)
        yield Figure(label, _time(client, address), "ms", at_most=200)


def _time(client: Client, address: str) -> float:
    return median(milliseconds(lambda: client.get(address)) for _ in range(3))


def _fill(seed: WorkflowInstance) -> None:
    """A month of ten workflows: 80% complete, 10% waiting, 5% due, and the rest gone wrong."""
    status = """(CASE WHEN n % 100 < 80 THEN 'complete' WHEN n % 100 < 90 THEN 'waiting'
        WHEN n % 100 < 95 THEN 'active' WHEN n % 100 < 98 THEN 'errored'
        WHEN n % 100 < 99 THEN 'paused' ELSE 'terminated' END)"""
    moment = f"now() - ({ROWS} - n) * interval '2.5 s'"
    multiply(
        seed,
        ROWS,
        instance_id="'order-' || n",
        workflow_name=f"'flow-' || n / 100 % {WORKFLOWS}",
        version="CASE WHEN n % 100000 = 0 THEN 2 ELSE 1 END",
        status=status,
        created_at=moment,
        started_at=moment,
        due_at=f"CASE {status} WHEN 'active' THEN {moment} END",
        completed_at=f"CASE WHEN {status} IN {FINISHED} THEN {moment} END",
        error_name=f"CASE {status} WHEN 'errored' THEN 'Error' || n % 7 END",
        error_json=f"CASE {status} WHEN 'errored' THEN '{_ERROR}' END",
    )
