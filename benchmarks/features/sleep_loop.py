"""Thousands of 1 ms sleeps in one instance."""

from __future__ import annotations

from collections.abc import Iterator

from django_workflows import Steps, Trigger, workflow

from . import Figure
from ._loops import TURNS, time_loop


@workflow("sleeper")
def sleeper(event: Trigger[None], step: Steps) -> int:
    total = 0
    for turn in range(1, TURNS + 1):
        step.sleep(f"nap-{turn}", "1 ms")
        total += turn
    return total


def run() -> Iterator[Figure]:
    return time_loop(sleeper.start(), "sleep:nap", stride=50, prompt=lambda turn: None)
