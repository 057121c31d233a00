"""What the engine hands to the store."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from .records import Claim

StepRow: TypeAlias = dict[str, Any]
"""A copy of a `Record`'s fields, which may change while the commit waits."""


class Suspend(NamedTuple):
    """Leave the instance waiting, unless a wake-up has come that the passage did not see."""

    due_at: float | None
    wakes: int
    cancelling: bool
    """Whether the passage knew of a cancel. If the row says otherwise, the instance runs again."""


class Finish(NamedTuple):
    """End the instance, unless it has been paused or cancelled meanwhile."""

    status: str
    cancelling: bool
    output_json: str | None = None
    error_json: str | None = None
    error_name: str | None = None
    traceback: str | None = None
    failed_steps: str | None = None
    """The numbers of the steps that a retry reopens, as JSON. None if a retry cannot help."""
    unreached_json: str | None = None


class Continue(NamedTuple):
    """Begin the instance's next run."""

    params_json: str


class HandBack(NamedTuple):
    """Put back an instance that was claimed and never began."""


Ending: TypeAlias = Suspend | Finish | Continue | HandBack


class Consumption(NamedTuple):
    event_id: int
    step_key: str


class Emission(NamedTuple):
    step_key: str
    attempt: int
    sequence: int
    payload_json: str


@dataclass(slots=True, eq=False)
class Change:
    """What one commit writes for one instance: all of it, or nothing if the claim is lost."""

    claim: Claim
    steps: Sequence[StepRow] = ()
    state_json: str | None = None
    consumption: Consumption | None = None
    emission: Emission | None = None
    ending: Ending | None = None
    release: bool = False
    """Let go of the instance. Without an ending, any runner may take it again at once."""
    done: Callable[[], object] | None = None
    """Called, on any thread, once the commit has landed or failed for good."""
