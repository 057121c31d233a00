"""What a passage needs from the process around it: a runner, or the test harness."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager
from queue import SimpleQueue
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeVar

from ..registry import Definition, Draft
from .changes import Change
from .isolation.messages import Call, Caller, Outcome
from .records import Channel, ChildOutcome, Claim, Event, Record

T = TypeVar("T")

# Scopes belong to a passage, which has a host, so naming their classes would be an import circle.
Scope: TypeAlias = Any
Attempt: TypeAlias = Any

BRIEF_TIMER_SECONDS = 1.0
"""An asyncio timer that is no further off is waited for, rather than suspended at."""


class Job(Protocol):
    def abandon(self, on_return: Callable[[], object] | None = None) -> None:
        """Nobody waits for it any more. `on_return` is called, on any thread, once it is over."""


class Workers(Protocol):
    """Threads for one workflow's plain code. Only so many hold a slot at once."""

    @property
    def callbacks_at_once(self) -> int:
        """How many one plain passage may hand over, or other instances would wait behind them."""

    def run(
        self,
        work: Callable[[], object],
        *,
        first: bool = False,
        priority: int = 0,
        is_holder: bool = False,
    ) -> Job: ...

    def step_in(self, attempt: Attempt | None = None) -> None:
        """Get this thread ready for a callback: a slot, and clean sessions."""

    def step_out(self) -> None:
        """A callback is over, so what it did to its sessions must go."""

    def nesting(self, attempt: Attempt) -> AbstractContextManager[None]:
        """Around a step that the callback on this thread calls."""

    def note_attempt(self, attempt: Attempt, *, failed: bool) -> None:
        """A callback has run on a thread, and its outcome is stored."""

    def wait(self, inbox: SimpleQueue[T], timeout: float | None) -> T | None:
        """The next item, or None after `timeout` seconds. The thread gives up its slot."""


class Lull(NamedTuple):
    """A passage has nothing to do but wait."""

    replay_steps: int
    """How many outcomes the next passage would have to replay."""
    deadline: float | None
    is_timer: bool
    """The deadline is that of an asyncio timer, which is often only a moment away."""

    def has_brief_timer(self, now: float) -> bool:
        return (
            self.is_timer
            and self.deadline is not None
            and self.deadline <= now + BRIEF_TIMER_SECONDS
        )


class Host(Protocol):
    """An async workflow calls on its event loop only those methods that do not block."""

    def workers_for(self, definition: Definition) -> Workers: ...

    @property
    def readers(self) -> Workers:
        """Threads for the engine's own reads, which no callback can hold up."""

    @property
    def mocks(self) -> Mapping[str, Callable[..., Any]]:
        """What a test has put in place of the steps with these names."""

    def now(self) -> float:
        """The database's clock."""

    def seconds_until(self, deadline: float) -> float:
        """How long to wait, in real time, for `now()` to reach this while callbacks run."""

    def send(self, change: Change) -> None:
        """Queue a change. One instance's changes land in the order sent."""

    def commit(self, send: Callable[[Callable[[], object]], object]) -> None:
        """Call `send(done)`, which sends a change, and block until that has landed."""

    def transact(self, claim: Claim, work: Callable[[], Change], timeout: float | None) -> None:
        """Run `work` and commit its change in one transaction, again after a transient error."""

    def finish(self, change: Change) -> None:
        """Commit the end of a passage, together with what follows from it. Blocks."""

    def fetch_events(self, claim: Claim, channels: Collection[Channel]) -> dict[Channel, Event]: ...

    def load_results(self, claim: Claim, records: Sequence[Record]) -> None:
        """Fill in their large results, or lose the claim if the run is gone. Blocks."""

    def start_children(
        self,
        claim: Claim,
        definition: Definition,
        drafts: Sequence[Draft],
        *,
        awaited_by: int | None,
        cancellable: bool,
    ) -> None:
        """To be called from `transact`'s work."""

    def child_outcomes(self, claim: Claim, step: int) -> list[ChildOutcome] | None:
        """None if a child has been revived since it ended."""

    def emissions(self, claim: Claim, key: str) -> list[str]: ...

    def linger(self, claim: Claim, lull: Lull) -> float | None:
        """For how many seconds to stay in memory before suspending, if at all."""

    def in_transaction(self, *, on_any_database: bool = False) -> bool:
        """Whether users' code has a transaction open on this thread."""

    def is_transient(self, error: BaseException) -> bool:
        """Whether the workflow database failed in a way that is no fault of the code."""

    def is_interruption(self, error: BaseException) -> bool:
        """Whether this is meant for the process, as Ctrl-C is in a test."""

    def run_isolated(self, call: Call, caller: Caller) -> Outcome:
        """Have `callee.perform` run the call of a step with `isolate=True`. Blocks."""

    def run_blocking(
        self, scope: Scope, call: Callable[[], T], *, is_sensitive: bool
    ) -> Future[T] | None:
        """Run a call of async code on a thread. None leaves it to asyncio's default executor."""
