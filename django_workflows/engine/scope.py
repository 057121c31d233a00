"""Where step calls are made: the workflow's body, a branch, or a callback."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import Context, ContextVar
from functools import partial
from time import monotonic
from typing import Any, NamedTuple, Protocol

from ..context.providers import Values, entered
from ..errors import NonRetryableError, RetryAfter, WorkflowUsageError
from ..values.names import check_step_name
from .changes import Change
from .keys import NEST, repeated
from .passage import Passage
from .protocols import Job
from .records import RUNNING, Record

_LOOK_AGAIN_SECONDS = 0.01

current_scope: ContextVar[Scope | None] = ContextVar("workflow_scope", default=None)
carried: ContextVar[Values | None] = ContextVar("workflow_context", default=None)
"""The providers' values for the code that runs in this context."""


class OpenCall(Protocol):
    def interrupt(self) -> None:
        """End the call without an outcome, and unwind the code that waits for it."""

    def abandon(self) -> None:
        """The task that awaited the call was cancelled."""

    def mark_cancelled(self) -> None:
        """Have the next passage raise `Cancelled` here."""

    def is_open_ended(self) -> bool:
        """Whether only an event from outside could ever end the call."""

    def is_stalled(self) -> bool:
        """Whether no outcome of it is on its way to code that waits."""


class Scope:
    """Code whose steps share a key prefix, and that is unwound as a whole."""

    _is_finished = False
    sealed = False
    """It runs inside a transaction, so it can hold no steps."""
    on_worker = False
    """It is a callback on another thread than its passage's."""
    cancel: Callable[[], object] | None = None
    """Cancels its task, if it is async code."""
    value: Any = None
    error: BaseException | None = None

    def __init__(self, passage: Passage, parent: Scope | None = None, prefix: str = "") -> None:
        self.passage = passage
        self.parent = parent
        self.prefix = prefix
        self.counts: dict[str, int] = {}
        """How often each label has been used."""
        self.calls: dict[OpenCall, None] = {}
        self.unawaited: dict[Any, Any] = {}
        """In async code, the steps that are called and not yet awaited, with their coroutines."""
        self.closed = False
        """It has ended or must unwind, so no step can be called in it."""
        self.interrupted = False
        """It has been told to unwind. Whatever it then returns or raises is ignored."""

    @property
    def attempt(self) -> Attempt | None:
        """The nearest callback around this code."""
        return None if self.parent is None else self.parent.attempt

    def is_holding(self) -> bool:
        """Whether a callback around this code keeps a connection until it is done."""
        attempt = self.attempt
        return attempt is not None and (attempt.holds_connection or attempt.parent.is_holding())

    def is_closed(self) -> bool:
        return self.closed or (self.parent is not None and self.parent.is_closed())

    def is_lost(self) -> bool:
        """Whether it is closed, or in a branch that is known to lose and so only replays."""
        return self.closed or (self.parent is not None and self.parent.is_lost())

    def label(self, kind: str, name: str) -> str:
        """A step's key, but for the suffix that tells repeats apart."""
        label = f"{self.prefix}{kind}:{check_step_name(name)}"
        if self.sealed:
            raise WorkflowUsageError(
                f"The step {name!r} was called inside the transaction of {self.prefix[:-1]!r}, "
                "which can hold no steps. Call it afterwards, or nest it in step.do()."
            )
        return label

    def next_key(self, kind: str, name: str) -> str:
        label = self.label(kind, name)
        repeats = self.counts.get(label, 0)
        self.counts[label] = repeats + 1
        return repeated(label, repeats) if repeats else label

    def close(self) -> None:
        self.closed = True
        self.interrupt_calls()

    def finish(self) -> None:
        """Its code has ended. What that left open is cut off, but its own outcome stands."""
        self._is_finished = True
        self.close()

    def interrupt(self) -> None:
        self.interrupted |= not self._is_finished

    def interrupt_calls(self) -> None:
        for call in tuple(self.calls):
            self.interrupt()
            call.interrupt()

    def mark_cancelled(self) -> None:
        for call in self.calls:
            call.mark_cancelled()

    def is_open_ended(self) -> bool:
        return bool(self.calls) and all(call.is_open_ended() for call in self.calls)

    def is_stalled(self) -> bool:
        return all(call.is_stalled() for call in self.calls)

    @contextmanager
    def providing(self, values: Values) -> Iterator[None]:
        """A provider that fails ends the passage, so that no `except` or undo acts on its error.

        Around a callback, one that acts as middleware may still ask for a retry, or forbid one.
        """
        with ExitStack() as stack:
            try:
                stack.enter_context(entered(values))
            except Exception as error:
                is_verdict = isinstance(error, RetryAfter | NonRetryableError)
                if not (self.attempt and (is_verdict or self.passage.host.is_transient(error))):
                    self.passage.claim.fail(error)
                    self.interrupt()
                raise
            yield

    def call(self, function: Callable[..., Any], *args: Any) -> Any:
        token = current_scope.set(self)
        try:
            if not (values := carried.get()):
                return function(*args)
            with self.providing(values):
                return function(*args)
        finally:
            current_scope.reset(token)


class Write(NamedTuple):
    """A function that a callback has queued, and the context in which it did so."""

    context: Context
    function: Callable[[], object]


class NotStarted(Exception):
    """While a callback waited for its thread, the reason to run it went away."""


class Attempt(Scope):
    """One run of a step's callback."""

    parent: Scope
    writes: Sequence[Write] = ()
    error_writes: Sequence[Write] = ()
    state_json: str | None = None
    """A state to publish in the commit that records success."""
    emitted = 0
    on_loop = False
    job: Job | None = None
    """What runs it on a thread, or runs its blocking calls if it is async."""
    on_close: Callable[[], object] | None = None
    holds_connection = False
    """It keeps one while its nested steps run."""
    _excused = _excused_since = 0.0
    _excuses = 0
    thread_values: tuple[Values, Values] | None = None
    """The providers' values that its last call on a thread was given, and those that it left."""
    holds_steps = False
    abandoned = False
    """The code that called the step no longer waits for it."""
    needs_row = False
    """The callback is running, and no row says so yet."""

    def __init__(self, parent: Scope, record: Record) -> None:
        Scope.__init__(self, parent.passage, parent, record.key + NEST)
        self.record = record
        self.number = record.attempts + 1
        self.started_at = self.passage.host.now()

    @property
    def attempt(self) -> Attempt:
        return self

    def begin(self) -> None:
        """Call this where the callback is about to run, which may be long after it was queued."""
        if self.abandoned or self.passage.phase.stopped:
            raise NotStarted
        record = self.record
        record.status = RUNNING
        record.started_at = self.started_at = self.passage.host.now()
        if record.ended_at is not None or record.wake_at is not None:
            record.ended_at = record.wake_at = None
        # Under REPEATABLE READ, a row written beside its transaction would fail that transaction.
        self.needs_row = not self.sealed

    def begin_on_thread(self) -> None:
        """Waiting for a slot may have taken so long that the claim must be confirmed."""
        passage = self.passage
        passage.workers.step_in(self)
        if passage.claim.is_stale:
            passage.host.commit(partial(passage.history.send, None, None))
        self.begin()

    @contextmanager
    def excusing(self) -> Iterator[None]:
        """Around a wait for one of the runner's own resources, which uses none of its timeout."""
        if not self._excuses:
            self._excused_since = monotonic()
        self._excuses += 1
        try:
            yield
        finally:
            if self._excuses == 1:
                self._excused += monotonic() - self._excused_since
            self._excuses -= 1

    def seconds_left(self, deadline: float) -> float:
        """Until a deadline on the monotonic clock, put off by its excused waits."""
        if self._excuses:
            return max(deadline + self._excused - self._excused_since, _LOOK_AGAIN_SECONDS)
        return deadline + self._excused - monotonic()

    def record_start(self) -> None:
        """From any thread: store that the callback is running. Nobody waits for the commit."""
        history = self.passage.history
        with history.lock:
            if self.needs_row and not self.holds_steps:
                history.note_open(self.record)
                self.passage.host.send(Change(self.passage.claim, (history.row(self.record),)))
            self.needs_row = False

    def end(self) -> None:
        """The callback is over, so its start must not be stored after its outcome."""
        if self.needs_row:
            with self.passage.history.lock:
                self.needs_row = False
