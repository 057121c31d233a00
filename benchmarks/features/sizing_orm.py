"""`atomic` steps that only insert a row, on default settings and on fixed numbers of threads."""

from __future__ import annotations

from collections.abc import Iterator

from django_workflows import Steps, Trigger, workflow

from ..project.models import Row
from . import Figure, check
from ._sizing import STEPS, against_fixed, completed_steps


def insert(index: int) -> int:
    Row.objects.create(number=0, step=index)
    return 1


@workflow("inserts")
def inserts(event: Trigger[None], step: Steps) -> int:
    return sum(step.atomic("insert", insert, index) for index in range(STEPS))


def run() -> Iterator[Figure]:
    yield from against_fixed(inserts, 5000, 2, 4, 8, 16)
    check("Rows", Row.objects.count(), completed_steps.count())
