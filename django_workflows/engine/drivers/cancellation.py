"""How `instance.cancel()` reaches all the tasks of an async body.

`Cancelled` is raised at each open step. By itself that would go wrong in three ways:

- `gather` and `TaskGroup` give up when one task ends with it, while the others still clean up.
  So nobody sees such a task end until no step is open.
- `asyncio.wait` swallows it, and a freed semaphore lets new work in. So a task that has not heard
  of the cancel gets `Cancelled` at its next step or sleep.
- A task that waits for a queue or an `Event` may come to no step. Once nothing else can move, it
  gets `Cancelled` where it waits.

All three follow from the order of outcomes, so none needs a record.
"""

from __future__ import annotations

import asyncio
import sys
from typing import Any

from ...errors import Cancelled
from ...internals.asyncio import error_of, raise_in, sleeping_future, task_woken_by
from ...serialization.exceptions import decode_error
from ..phase import Phase
from ..records import CANCELLED
from ..scope import Scope
from ..steps.base import Step
from .handles import Handle, Timer
from .workflow_loop import WorkflowLoop


class Cancellation:
    """Watches the loop of a passage in which `Cancelled` is raised."""

    def __init__(self, loop: WorkflowLoop, body: Scope, phase: Phase) -> None:
        self._loop = loop
        self._body = body
        self._phase = phase
        self._unaware: dict[object, None] = {}
        """The tasks that have not heard of the cancel, oldest first."""
        self._held: list[Handle] = []

    def note_task(self, task: asyncio.Task[Any]) -> None:
        if not (self._phase.cancel_raised and self._is_aware()):
            self._unaware[task] = None

    def _is_aware(self) -> bool:
        is_cleaning_up = isinstance(sys.exception(), Cancelled | asyncio.CancelledError)
        return is_cleaning_up or asyncio.current_task(self._loop) not in self._unaware

    def make_aware(self) -> None:
        self._unaware.pop(asyncio.current_task(self._loop), None)

    def before_step(self, step: Step) -> None:
        record = step.record
        if record is not None and record.cancelled:
            self.make_aware()
        elif self._phase.cancel_raised:
            was_aware = self._is_aware()
            if was_aware or record is None:
                self.make_aware()
            if not was_aware and record is None:
                raise decode_error(CANCELLED)

    def note_timer(self, timer: Timer) -> None:
        sleep = sleeping_future(timer.callback, timer.args)
        if sleep is not None and self._phase.cancel_raised:
            if not self._is_aware():
                sleep.set_exception(decode_error(CANCELLED))
            self.make_aware()

    def holds_back(self, handle: Handle) -> bool:
        source = handle.args[0] if handle.args else None
        if not (isinstance(source, asyncio.Future) and isinstance(error_of(source), Cancelled)):
            return False
        source.exception()  # Or asyncio would log it as never retrieved.
        self._unaware.pop(task_woken_by(handle.callback), None)
        if is_task := isinstance(source, asyncio.Task):
            self._held.append(handle)
        return is_task

    def move_on(self) -> bool:
        """Call this when all code is blocked. Gives whether some of it is now ready."""
        if not (self._phase.cancel_raised and self._body.is_stalled()):
            return False
        if any(sleeping_future(timer.callback, timer.args) for timer in self._loop.timers):
            return False
        if self._held:
            self.release()
            return True
        while self._unaware:
            task, _ = self._unaware.popitem()
            if raise_in(task, decode_error(CANCELLED)):
                return True
        return False

    def release(self) -> None:
        self._loop.ready.extend(self._held)
        self._held.clear()
