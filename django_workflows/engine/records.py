"""What the store hands to the engine. Times are seconds since the epoch."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from time import monotonic
from typing import NamedTuple, TypeAlias

from ..errors import Cancelled
from ..registry import Definition
from ..serialization.exceptions import encode_error
from ..status import Status, StepStatus

# As plain text, which is quicker to compare and to serialize than a member of an enum.
RUNNING = StepStatus.RUNNING.value
WAITING = StepStatus.WAITING.value
COMPLETED = StepStatus.COMPLETED.value
ERRORED = StepStatus.ERRORED.value
ABANDONED = StepStatus.ABANDONED.value

CANCELLED = encode_error(Cancelled("The instance was cancelled."))
"""The stored error of a cancelled instance, and of each step at which `Cancelled` was raised."""

_TRUSTED_SECONDS = 0.25

Channel: TypeAlias = tuple[str, str | None] | int
"""What a wait listens to: an event type and key, or the children of the step with this number."""


class Record:
    """A step's row. Fields left at these defaults are not sent to the database."""

    sequence: int | None = None
    """Its outcome's place in the order in which workflow code sees outcomes."""
    task: str | None = ""
    """The asyncio task that called it: empty for the main one, None in a row of format 1."""
    occurrence: int | None = None
    """How often that task had used its name before, where the key's suffix does not say."""
    cancelled = False
    result_json: str | None = None
    result_size = 0
    """Set for a large result, whose text is in memory only while it is needed."""
    error_json: str | None = None
    failures_json: str | None = None
    max_attempts: int | None = None
    timeout_ms: int | None = None
    wake_at: float | None = None
    event_type: str | None = None
    event_key: str | None = None
    started_at: float | None = None
    ended_at: float | None = None
    updated_at = 0.0

    def __init__(
        self, number: int, key: str, kind: str, created_at: float, status: str = WAITING
    ) -> None:
        self.number = number
        self.key = key
        self.kind = kind
        self.created_at = created_at
        self.status = status
        self.attempts = 0

    @property
    def has_outcome(self) -> bool:
        """Whether replay gives its stored result or error, and does not run it."""
        return self.sequence is not None

    @property
    def is_left_out(self) -> bool:
        """Whether its result must be read from the database before it can be used."""
        return self.result_size > 0 and self.result_json is None


class Event(NamedTuple):
    """The oldest unconsumed event on a channel, or the end of a step's last child."""

    id: int
    at: float
    payload_json: str = "null"


class CachedRead(NamedTuple):
    """What a channel held when it was last read, and the claim's `wakes` at that time."""

    event: Event | None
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
    context_json: str | None = None
    priority: int = 0
    due_at: float | None = None
    admission: str | None = None
    """What its limits asked of it, and will ask again if it is handed back without running."""
    history: dict[str, Record] = field(default_factory=dict)
    state_json: str | None = None
    """Loaded only for a workflow that resumes from its state."""
    reads: dict[Channel, CachedRead] = field(default_factory=dict)
    confirmed_at: float = field(default_factory=monotonic)
    halted: bool = False
    """No further step may start: paused, lost, broken, or the runner is stopping."""
    replay_wanted: bool = False
    """The test harness wants a new passage, as soon as that would interrupt no callback."""
    releasing: bool = False
    """The passage is over, and the commit that lets go of the instance is on its way."""
    lost: bool = False
    """Nothing more can be recorded."""
    fault: BaseException | None = None
    """An error that ends the passage, and that workflow code must not catch."""
    rejected: Exception | None = None
    """Why the database would not take one of its records."""
    on_change: Callable[[], object] | None = None
    """Wakes the passage. Any thread may call it."""

    @property
    def is_stale(self) -> bool:
        """Whether the row was last seen too long ago to start a callback on its word."""
        return monotonic() - self.confirmed_at > _TRUSTED_SECONDS

    def hear(self, status: str, cancel_requested: bool) -> None:
        """Take in what the instance's row says now."""
        if status == Status.PAUSED:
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
        if (on_change := self.on_change) is not None:
            on_change()
