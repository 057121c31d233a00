"""One instance that waits again and again, where replaying from the top is quadratic."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator

from django_workflows.models import WorkflowInstance

from . import Figure, check, runner

TURNS = 5000
LAP = 250
SECONDS = 22


def time_loop(
    instance: WorkflowInstance, prefix: str, *, stride: int, prompt: Callable[[int], object]
) -> Iterator[Figure]:
    """Every `stride` turns, call `prompt(turn)` and wait for the step `{prefix}-{turn}`."""
    laps: list[float] = []
    with runner() as running:
        running.wait_for(instance.steps.count, 1)
        began = lap_began = time.time()
        for turn in range(stride, TURNS + 1, stride):
            prompt(turn)
            done = instance.steps.filter(key=f"{prefix}-{turn}", status="completed")
            now = running.wait_for(done.count, 1, pause=stride * 0.0001 + 0.0005)
            if turn % LAP == 0:
                laps.append(1000 * (now - lap_began) / LAP)
                lap_began = now
                if now - began > SECONDS:
                    break
        else:
            check("Output", instance.result(timeout=30), sum(range(TURNS + 1)))
    yield Figure(f"Turns done, of {TURNS:,}, stopping after {SECONDS} s", LAP * len(laps), "turns")
    yield Figure(f"A turn, in the first {LAP}", laps[0], "ms")
    yield Figure(f"A turn, in the last {LAP}", laps[-1], "ms")
