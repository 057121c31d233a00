"""Thousands of event waits in one instance. Each event is sent once the last was taken."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from django_workflows import Steps, Trigger, workflow

from . import Figure
from ._loops import TURNS, time_loop


@workflow("listener")
def listener(event: Trigger[None], step: Steps) -> int:
    turns = range(1, TURNS + 1)
    return sum(step.wait_for_event(f"wait-{turn}", type="go").payload for turn in turns)


def run() -> Iterator[Figure]:
    instance = listener.start()
    send = partial(instance.send_event, "go")
    return time_loop(instance, "waitForEvent:wait", stride=1, prompt=send)
