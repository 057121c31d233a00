"""What a passage needs from the process around it, and from the way that its code runs."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Collection, Coroutine, Sequence
from concurrent.futures import Executor
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from ..registry import Definition, Draft
from .records import Arrival, Change, Channel, ChildOutcome, Claim

if TYPE_CHECKING:
    from .agenda import Wait
    from .groups import Group
    from .scope import Attempt, Scope

T = TypeVar("T")


class Job(Protocol):
    def abandon(self) -> None:
        """Nobody waits for this job any more, so its thread no longer counts."""


class Workers(Protocol):
    """Threads for plain code. At most `size` of them hold a slot."""

    size: int

    def run(self, work: Callable[[], object], *, first: bool = False) -> Job: ...

    def step_in(self) -> None:
        """Get this thread ready for a callback: a slot, and sound connections."""

    def wait(self, inbox: SimpleQueue[T], timeout: float | None) -> T | None:
        """The next item, or None after `timeout` seconds. The thread gives up its slot."""

    def within(self, seconds: float, work: Callable[[], T]) -> T:
        """`work()`, or `StepTimeoutError` if it takes longer."""


class Host(Protocol):
    """All methods may block, except `now`, `send`, `linger` and `stand_in`."""

    @property
    def workers(self) -> Workers: ...

    @property
    def readers(self) -> Workers:
        """Threads for the engine's own reads, which no callback can hold up."""

    def now(self) -> float:
        """The database's clock."""

    def send(self, change: Change) -> None:
        """Queue a change. One instance's changes land in the order sent."""

    def commit(self, send: Callable[[Callable[[], object]], Change]) -> None:
        """Call `send(done)`, which sends a change, and wait until that has landed."""

    def transact(self, claim: Claim, work: Callable[[], Change], timeout: float | None) -> None:
        """Run `work` and commit its change in one transaction, again after a transient error."""

    def finish(self, change: Change) -> None:
        """Commit the end of a passage, together with what follows from it."""

    def needs_transaction(self, change: Change) -> bool:
        """Whether `finish` must be used for this change, rather than `send`."""

    def look(self, claim: Claim, channels: Collection[Channel]) -> dict[Channel, Arrival]: ...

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

    def linger(self, claim: Claim, deadline: float | None) -> float | None:
        """For how many seconds to stay in memory, with nothing to do, before suspending."""

    def in_transaction(self) -> bool:
        """Whether users' code has a transaction open on this thread."""

    def is_transient(self, error: BaseException) -> bool:
        """Whether the workflow database failed in a way that is no fault of the code."""

    def is_interruption(self, error: BaseException) -> bool:
        """Whether this is meant for the process, as Ctrl-C is in a test."""

    def stand_in(self, name: str) -> Callable[..., Any] | None:
        """A mock for the step with this name."""

    def orm_executor(self) -> Executor:
        """A single thread for one async callback's `sync_to_async` calls."""


class Driver(Protocol):
    """How workflow code runs: on threads, or as tasks."""

    interruption: type[BaseException]
    """What unwinds workflow code that must stop."""

    def run(self, scope: Scope, key: str, step: Coroutine[Any, Any, Any]) -> Any:
        """What a step call gives to workflow code: the outcome, or an awaitable of it."""

    async def enter(self, scope: Scope, function: Callable[[], Any]) -> None:
        """Run top-level workflow code until it ends or suspends; `scope` tells which."""

    async def deliver(self, scope: Scope, sequence: int) -> None:
        """Wait for this outcome's turn. Only called while the passage keeps `turns`."""

    async def catch_up(self) -> None:
        """Wait until all of the history is replayed. Only called while it keeps `turns`."""

    async def prepare(self, attempt: Attempt) -> None:
        """Get to a place where a callback may run."""

    def shelter(self, function: Callable[..., Any], attempt: Awaitable[T]) -> Awaitable[T]:
        """Have an attempt recorded even if its caller leaves, where `function` cannot stop."""

    async def call(self, attempt: Attempt, timeout: float | None) -> Any:
        """Run a `do` callback."""

    def is_interruption(self, error: BaseException) -> bool:
        """Whether this came from outside a callback, and so is not its failure."""

    async def commit(self, send: Callable[[Callable[[], object]], Change]) -> None: ...

    async def offload(self, workers: Workers, work: Callable[[], T]) -> T:
        """Run blocking code."""

    async def park(self, scope: Scope, wait: Wait | None = None) -> None:
        """Return once `wait` has fired. Without one, never return in this passage."""

    async def fan_out(self, scope: Scope, group: Group) -> None:
        """Run branches until the group is decided."""

    async def drain(self) -> None:
        """Wait for the callbacks that workflow code has left behind."""
