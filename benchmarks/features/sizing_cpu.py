"""Steps that compute for some milliseconds, on default settings and on fixed numbers of threads."""

from __future__ import annotations

from collections.abc import Iterator

from django_workflows import Steps, Trigger, workflow

from . import Figure
from ._sizing import STEPS, against_fixed


def compute() -> bool:
    return sum(number * number for number in range(50_000)) > 0


@workflow("computes")
def computes(event: Trigger[None], step: Steps) -> int:
    return sum(step.do("compute", compute) for _ in range(STEPS))


def run() -> Iterator[Figure]:
    yield from against_fixed(computes, 3000, 1, 4, 16)
