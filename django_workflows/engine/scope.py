"""Where step calls are made: the workflow's body, a branch, or a callback."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextvars import ContextVar
from functools import partial
from typing import TYPE_CHECKING, Any

from ..errors import WorkflowUsageError
from ..values.names import check_step_name
from .keys import NEST
from .spinning import MAX_CATCHES, break_out

if TYPE_CHECKING:
    from asyncio import Task
    from concurrent.futures import Executor

    from .agenda import Wait
    from .passage import Passage
    from .records import Record
    from .work import Work

current_scope: ContextVar[Scope | None] = ContextVar("workflow_scope", default=None)


class Scope:
    """One entry into some code. Entering it again makes a new scope, which gives the same keys."""

    counts: dict[str, int] | None = None
    """How often each name has been used; None until the first step call."""
    closed = False
    """Its outcome no longer matters, so it replays what is recorded and starts nothing."""
    unwinding = 0
    """How often it has been told to stop. Whatever it then returns or raises is ignored."""
    sealed = False
    """It runs inside a transaction, so it can hold no steps."""
    parked: tuple[Wait, ...] = ()
    """The waits that made plain code unwind."""
    wants_thread = False
    """Plain code unwound to be entered again on a thread of its own."""
    waited = False
    """A wait has ended in it, or in a scope inside it."""
    task: Task[Any] | None = None
    value: Any = None
    error: BaseException | None = None

    def __init__(self, passage: Passage, parent: Scope | None = None, prefix: str = "") -> None:
        self.passage = passage
        self.parent = parent
        self.prefix = prefix

    def chain(self) -> Iterator[Scope]:
        scope: Scope | None = self
        while scope is not None:
            yield scope
            scope = scope.parent

    @property
    def attempt(self) -> Attempt | None:
        """The nearest callback around this code."""
        return next((scope for scope in self.chain() if isinstance(scope, Attempt)), None)

    def is_closed(self) -> bool:
        if self.closed or self.unwinding:
            return True
        return self.parent is not None and self.parent.is_closed()

    def next_key(self, kind: str, name: str) -> str:
        if self.unwinding:
            raise self.unwind()
        label = f"{kind}:{check_step_name(name)}"
        if self.sealed:
            raise WorkflowUsageError(
                f"The step {name!r} was called inside the transaction of {self.prefix[:-1]!r}, "
                "which can hold no steps. Call it afterwards, or nest it in step.do()."
            )
        if self.counts is None:
            self.counts = {}
            self.before_first_step()
        repeats = self.counts.get(label, 0)
        self.counts[label] = repeats + 1
        return f"{self.prefix}{label}#{repeats}" if repeats else self.prefix + label

    def before_first_step(self) -> None:
        pass

    def note_waited(self) -> None:
        for scope in self.chain():
            scope.waited = True

    def unwind(self) -> BaseException:
        """The exception that stops this code."""
        self.unwinding += 1
        if self.unwinding > MAX_CATCHES:
            self.passage.claim.fail(
                WorkflowUsageError(
                    "The workflow keeps catching its own suspension and calling more steps. "
                    "Catch Exception rather than BaseException, and avoid a bare `except:`."
                )
            )
            break_out(self.passage.driver.interruption, self.unwinding)
        return self.passage.driver.interruption()

    def call(self, function: Callable[..., Any], *args: Any) -> Any:
        token = current_scope.set(self)
        try:
            return function(*args)
        finally:
            current_scope.reset(token)


class NotStarted(Exception):
    """The passage was stopped while a callback waited for a thread."""


class Attempt(Scope):
    """One run of a step's callback."""

    writes: tuple[Callable[[], object], ...] | list[Callable[[], object]] = ()
    error_writes: tuple[Callable[[], object], ...] | list[Callable[[], object]] = ()
    state_json: str | None = None
    """A state to publish in the commit that records success."""
    emitted = 0
    on_loop = False
    executor: Executor | None = None
    parked_tasks = 0
    parent: Scope

    def __init__(self, parent: Scope, record: Record, work: Work) -> None:
        self.passage = parent.passage
        self.parent = parent
        self.prefix = record.key + NEST
        self.record = record
        self.work = work
        self.number = record.attempts + 1
        self.started_at = self.passage.host.now()

    def before_first_step(self) -> None:
        if not self.is_closed():
            self.passage.save(self.record)

    def confirm(self) -> None:
        """On the thread that will run the callback, which may have been long in coming."""
        passage = self.passage
        if passage.must_check_in():
            passage.host.commit(partial(passage.send, None, None))
        if passage.stopped or self.parent.is_closed():
            raise NotStarted


def active_scope() -> Scope:
    scope = current_scope.get()
    if scope is None:
        raise WorkflowUsageError(
            "A step was called outside its workflow, or on a thread that the workflow started "
            "itself. Use step.all() or step.map() to run steps at once."
        )
    return scope
