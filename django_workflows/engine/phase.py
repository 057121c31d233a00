"""Where a run stands: going forward, being cancelled, or being undone."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import Context
from enum import Enum, auto
from typing import Any, NamedTuple

from ..values.retries import Retries
from .keys import UNDO
from .records import Claim


class Stage(Enum):
    BODY = auto()
    REPLAY_BEFORE_UNDO = auto()
    """An earlier passage began to undo. The body runs only to hand over its undo functions."""
    UNDO = auto()


_BODY, _REPLAY_BEFORE_UNDO, _UNDO = Stage


class Undo(NamedTuple):
    name: str
    function: Callable[[Any], Any]
    atomic: bool
    retries: Retries | None
    context: Context


class Phase:
    cancel_recorded = False
    """An earlier passage has marked the steps at which `Cancelled` is raised."""
    cancel_raised = False
    """Workflow code has come to the first of them."""
    next_params_json: str | None = None
    """Set once the body has asked to continue as new."""

    def __init__(self, claim: Claim) -> None:
        self._claim = claim
        self.stage = _BODY
        self.undos: dict[str, Undo] = {}
        """By key, the steps with an `undo` that this passage has come by."""
        if records := claim.history:
            if UNDO in "\0".join(records):
                self.stage = _REPLAY_BEFORE_UNDO
            if claim.cancel_requested:
                self.cancel_recorded = any(record.cancelled for record in records.values())

    @property
    def is_winding_down(self) -> bool:
        """Steps now clean up or undo, and no cancel interrupts them."""
        return self.cancel_recorded or self.stage is _UNDO

    @property
    def cancel_pending(self) -> bool:
        return self._claim.cancel_requested and not self.is_winding_down

    @property
    def stopped(self) -> bool:
        """Recorded outcomes are still replayed, but no step may start and no wait may fire."""
        claim = self._claim
        if claim.halted or self.stage is _REPLAY_BEFORE_UNDO:
            return True
        return claim.cancel_requested and not self.is_winding_down
