"""How a burst of slow steps is shared between two idle runners."""

from __future__ import annotations

import os
import time
from collections import Counter
from collections.abc import Iterator

from django_workflows import Steps, Trigger, workflow
from django_workflows.models import WorkflowRunner

from . import Figure, check, runner
from ._sizing import CALL_SECONDS, complete, step_times

BURST = 5000
SECONDS = 10


def call() -> int:
    time.sleep(CALL_SECONDS)
    return os.getpid()


@workflow("slow")
def slow(event: Trigger[None], step: Steps) -> int:
    return step.do("call", call)


def run() -> Iterator[Figure]:
    with runner() as first, runner() as second:
        first.wait_for(WorkflowRunner.objects.count, 2)
        slow.start_batch([{"id": number} for number in range(BURST)])
        began = time.time()
        while time.time() < began + SECONDS and complete.count() < BURST:
            time.sleep(0.1)
    done = Counter(each.output for each in complete.all())
    shares = [done[each.process.pid] for each in (first, second)]
    check("Steps done by the two runners", sum(shares), done.total())
    yield Figure(f"Steps done, of {BURST:,}, stopping after {SECONDS} s", done.total(), "steps")
    yield Figure("Their rate", done.total() / (step_times()[-1] - began), "steps/s")
    yield Figure("The less busy runner's share", 100 * min(shares) / sum(shares), "%", at_least=30)
