"""How soon the rate settles when one workflow's steps turn from quick to slow, and back."""

from __future__ import annotations

import random
import time
from collections.abc import Iterator

from django_workflows import Steps, Trigger, workflow

from ..project.models import Row
from . import Figure, runner
from ._sizing import CALL_SECONDS, STEPS, check_outputs, check_work_is_left, rate, step_times

WORKFLOWS = 12_000
PHASES = ["ORM-only", "Slow", "ORM-only again", "Slow again"]
PHASE_SECONDS = 8
FINAL_SECONDS = 2
TOLERANCE = 0.2
STRIDE = 0.25


def update(pk: int, began: float) -> int:
    row = Row.objects.get(pk=pk)
    if (time.time() - began) // PHASE_SECONDS % 2:
        # Unequal, or the steps would end in waves, and the rate would never look steady.
        time.sleep(CALL_SECONDS * random.uniform(0.8, 1.2))
    row.step += 1
    row.save()
    return row.step


@workflow("changing")
def changing(event: Trigger[tuple[int, float]], step: Steps) -> int:
    return max(step.do("update", update, *event.payload) for _ in range(STEPS))


def run() -> Iterator[Figure]:
    rows = Row.objects.bulk_create(Row(number=n, step=0) for n in range(WORKFLOWS))
    began = time.time()
    changing.start_batch([{"params": (row.pk, began)} for row in rows])
    with runner():
        time.sleep(began + len(PHASES) * PHASE_SECONDS - time.time())
    check_outputs(STEPS)
    check_work_is_left()
    times = step_times()
    for number, phase in enumerate(PHASES):
        start = began + number * PHASE_SECONDS
        # A runner that never adapts settles at once, so the rates matter as much as the times.
        final = rate(times, start + PHASE_SECONDS - FINAL_SECONDS, FINAL_SECONDS)
        yield Figure(f"{phase}, final rate", final, "steps/s")
        if number:
            yield Figure(f"{phase}, settled after", _settling(times, start, final), "s", at_most=5)


def _settling(times: list[float], start: float, final: float) -> float:
    """The time from which each second's rate is close to the final one."""
    offsets = [n * STRIDE for n in range(int((PHASE_SECONDS - 1) / STRIDE))]
    far = [at for at in offsets if abs(rate(times, start + at, 1) - final) > TOLERANCE * final]
    return far[-1] + STRIDE if far else 0
