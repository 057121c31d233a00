"""What the engine and its host hand to each other. Times are seconds since the epoch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from time import monotonic
from typing import Any, NamedTuple, TypeAlias

from ..errors import Cancelled
from ..registry import Definition
from ..values.failures import encode_error

WAITING = "waiting"
COMPLETED = "completed"
ERRORED = "errored"
ABANDONED = "abandoned"

CANCELLED = encode_error(Cancelled("The instance was cancelled."))
"""The error of each step at which `Cancelled` is raised."""

Row: TypeAlias = dict[str, Any]
Channel: TypeAlias = tuple[str, str | None] | int
"""What a wait listens to: an event type and key, or the children of the step with this number."""


class Record:
    """One step in the history. Fields left at these defaults are not sent to the database."""

    sequence: int | None = None
    """Its place among the run's outcomes; None until it has settled."""
    result_json: str | None = None
    error_json: str | None = None
    failures_json: str | None = None
    max_attempts: int | None = None
    timeout_ms: int | None = None
    wake_at: float | None = None
    event_type: str | None = None
    event_key: str | None = None

    def __init__(
        self, number: int, key: str, created_at: float, status: str = WAITING, attempts: int = 0
    ) -> None:
        self.number = number
        self.key = key
        self.created_at = created_at
        self.status = status
        self.attempts = attempts

    @property
    def cancelled(self) -> bool:
        return self.error_json == CANCELLED


class Arrival(NamedTuple):
    """The oldest unconsumed event on a channel, or the end of a step's last child."""

    id: int
    at: float
    payload_json: str = "null"


class Sighting(NamedTuple):
    """What a channel held when it was last read, and the claim's `wakes` at that time."""

    arrival: Arrival | None
    read_at: float
    wakes: int


class ChildOutcome(NamedTuple):
    instance_id: str
    status: str
    output_json: str | None
    error_json: str | None


@dataclass(slots=True, eq=False)
class Claim:
    """A runner's hold on an instance, good while `token` is the one in the instance's row."""

    definition: Definition
    pk: int
    token: int
    instance_id: str
    generation: int
    params_json: str
    created_at: float
    scheduled_for: float | None
    crashes: int
    wakes: int
    """Goes up whenever something that a wait may want has arrived."""
    cancel_requested: bool
    traceparent: str | None = None
    due_at: float | None = None
    admission: str | None = None
    """What its limits asked of it, and will ask again if it is handed back without running."""
    history: dict[str, Record] = field(default_factory=dict)
    state_json: str | None = None
    """Loaded only for a workflow that resumes from its state."""
    sightings: dict[Channel, Sighting] = field(default_factory=dict)
    confirmed_at: float = field(default_factory=monotonic)
    halted: bool = False
    """No further step may start: paused, lost, broken, or the runner is stopping."""
    releasing: bool = False
    """The passage is over, and the commit that lets go of the instance is on its way."""
    lost: bool = False
    """Nothing more can be recorded."""
    fault: BaseException | None = None
    """An error that ends the passage, and that workflow code must not catch."""
    rejected: Exception | None = None
    """Why the database would not take one of its records."""
    listeners: set[Callable[[], object]] = field(default_factory=set)

    def hear(self, status: str, cancel_requested: bool) -> None:
        """Take in what the instance's row says now."""
        if status == "paused":
            self.halt()
        if cancel_requested and not self.cancel_requested:
            self.cancel_requested = True
            self.poke()

    def halt(self) -> None:
        self.halted = True
        self.poke()

    def lose(self) -> None:
        self.lost = True
        self.halt()

    def fail(self, error: BaseException) -> None:
        self.fault = self.fault or error
        self.halt()

    def reject(self, error: Exception) -> None:
        if self.rejected is not None:
            # Not even its error can be stored, so the instance is left to be handed back.
            self.lose()
        self.rejected = error
        self.fail(error)

    def poke(self) -> None:
        for listener in tuple(self.listeners):
            listener()


@dataclass(slots=True, eq=False)
class Change:
    """What one commit writes for one instance: all of it, or nothing if the claim is lost."""

    claim: Claim
    steps: Sequence[Row] = ()
    update: Row | None = None
    """Columns of the instance."""
    consumed: Row | None = None
    emission: Row | None = None
    done: Callable[[], object] | None = None
    """Called, on any thread, once the commit has landed or failed for good."""
