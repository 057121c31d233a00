"""Steps that do nothing, on default settings and on fixed numbers of threads."""

from __future__ import annotations

from collections.abc import Iterator

from django_workflows import Steps, Trigger, workflow

from . import Figure
from ._sizing import STEPS, against_fixed


@workflow("nothing")
def nothing(event: Trigger[None], step: Steps) -> int:
    return sum(step.do("count", int, 1) for _ in range(STEPS))


def run() -> Iterator[Figure]:
    yield from against_fixed(nothing, 20_000, 16, 64, 256)
