"""asyncio's own timeouts in workflow code: `wait_for`, `timeout` and `wait(timeout=)`.

They run on the real clock. One that expires is recorded as a step, so that on replay it expires at
once and at the same place, rather than letting the step that it cut short have another go.
"""

from __future__ import annotations

import asyncio
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ..errors import Cancelled, WorkflowUsageError
from . import markers
from .scope import Scope


class Timeouts:
    def __init__(self) -> None:
        self._setters: dict[Scope, set[asyncio.Task[Any] | None]] = defaultdict(set)

    def set(
        self,
        scope: Scope,
        action: Callable[[], object],
        schedule: Callable[[Callable[[], object]], asyncio.TimerHandle],
    ) -> asyncio.TimerHandle:
        """`schedule(callback)` starts the real timer."""
        passage = scope.passage
        key = scope.next_key("timeout", "asyncio")
        setters = self._setters[scope]
        setters.add(asyncio.current_task())
        is_recorded = passage.reach(key) is not None

        async def expire() -> None:
            if len(setters) > 1 and not is_recorded:
                passage.claim.fail(WorkflowUsageError(_AMBIGUOUS))
            with suppress(Cancelled):
                await markers.note(scope, key, None)
                if not timer.cancelled():
                    action()
            timer.cancel()

        def begin() -> object:
            return asyncio.get_running_loop().create_task(expire())

        timer = schedule((lambda: None) if is_recorded else begin)
        if is_recorded:
            begin()
        return timer


_AMBIGUOUS = (
    "An asyncio timeout expired, but several tasks have set one, so replay could not tell whose it "
    "was. Give the step a timeout=, or run the tasks with step.all() or step.map()."
)
