"""`step`, the second argument of a workflow function.

Each method takes the next key and hands a `Step` to the driver. It judges its arguments only if
the step has no outcome yet: those of a recorded step may have gone stale, as a duration computed
from the clock does. The annotations that users see are in `signatures.pyi`.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from ...errors import InvalidInput, WorkflowUsageError
from ...registry import Definition, registry
from ...serialization.codec import encode
from ...status import StepKind
from ...values.durations import Duration
from ...values.instants import to_seconds
from ...values.names import check_label
from ...values.retries import check_retries
from .. import collector
from ..context import capture_context
from ..isolation.caller import isolate_step
from ..phase import Undo
from ..scope import Scope, current_scope
from ..usage import check_callable
from .base import Driver, Step
from .callback import Callback, timeout_seconds
from .children import Invoke, InvokeMany, StartChild
from .events import EventWait
from .groups import Group
from .markers import ContinueAsNew, Now, Patch
from .sleep import SleepStep, wait_seconds
from .transaction import isolated_tx

S = TypeVar("S", bound=Step)
C = TypeVar("C", bound=StartChild)


class StepCalls:
    """Belongs to one passage. Once that has ended, no call on it reaches any instance."""

    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._passage = driver.scheduler.passage

    def do(self, name: str, fn: Any, *args: Any, **options: Any) -> Any:
        """Run `fn(*args)`, outside any transaction, until its result is recorded."""
        scope, driver = self._scope(), self._driver
        step = Callback(driver, scope, driver.next_key(scope, "do", name), name, fn, args)
        if options or not callable(fn):
            _configure(step, **options)
        return driver.call(step)

    def atomic(self, name: str, fn: Any, *args: Any, **options: Any) -> Any:
        """Run `fn(*args)` in the transaction that records it: its ORM writes land exactly once."""
        scope, driver = self._scope(), self._driver
        step = Callback(driver, scope, driver.next_key(scope, "do", name), name, fn, args)
        step.make_atomic()
        _configure(step, **options)
        return driver.call(step)

    def sleep(self, name: str, duration: Duration) -> Any:
        """Wait, holding no thread and no connection."""
        step = self._step(SleepStep, name)
        if step.needs_deadline:
            step.seconds = wait_seconds(duration)
        return self._driver.call(step)

    def sleep_until(self, name: str, when: object) -> Any:
        """Wait until a point in time."""
        step = self._step(SleepStep, name)
        if step.needs_deadline:
            step.until = to_seconds(when)
        return self._driver.call(step)

    def wait_for_event(
        self,
        name: str,
        *,
        type: str,
        key: object = None,
        timeout: Duration | None = None,
        on_consume: Any = None,
    ) -> Any:
        """Take the oldest unconsumed event of this type, waiting for one if need be."""
        step = self._step(EventWait, name)
        if not step.is_recorded:
            step.type = check_label(type, "event type")
            step.event_key = None if key is None else check_label(key, "event key")
            step.on_consume = None if on_consume is None else _check_callable(on_consume, name)
            if timeout is not None and step.needs_deadline:
                step.timeout = wait_seconds(timeout)
        return self._driver.call(step)

    def now(self, name: str) -> Any:
        """The time at which this step was first reached."""
        return self._driver.call(self._step(Now, name))

    def set_state(self, value: Any) -> None:
        """Publish `instance.state`, before the next callback starts."""
        scope = current_scope.get()
        if scope is not None and scope.passage is self._passage:
            if scope.attempt is not None or scope.sealed:
                raise WorkflowUsageError(
                    "step.set_state() was called in a callback, which replay skips. Return the "
                    "value, and set the state in the workflow's body."
                )
            if scope.is_closed():
                return
        self._scope().passage.history.set_state(encode(value, "state"))

    def patched(self, id: str) -> Any:
        """True, unless this run had passed this point before the call was added."""
        scope = self._scope()
        # Without a repeat's suffix, so that every round of a loop gets the same answer.
        return self._driver.call(Patch(self._driver, scope, scope.label(Patch.kind, id)))

    def all(self, name: str, /, *branches: Any, limit: int | None = None) -> Any:
        """Run branches at once. Gives their results, or raises the first failure by position."""
        return self._group(StepKind.ALL, name, branches, limit)

    def map(self, name: str, fn: Any, items: Iterable[Any], *, limit: int | None = 16) -> Any:
        """`all` over `fn(item)`."""
        _check_callable(fn, name)
        return self._group(
            StepKind.MAP, name, [partial(fn, item) for item in _ordered(items)], limit
        )

    def race(self, name: str, /, *branches: Any) -> Any:
        """The outcome of the first branch to settle."""
        return self._group(StepKind.RACE, name, branches)

    def any(self, name: str, /, *branches: Any) -> Any:
        """The result of the first branch to succeed, or an `ExceptionGroup`."""
        return self._group(StepKind.ANY, name, branches)

    def start(self, name: str, child: Any, params: Any = None, *, id: object = None) -> Any:
        """Start another workflow exactly once, and give its instance id."""
        return self._driver.call(self._children(StartChild, name, child, [params], id))

    def invoke(self, name: str, child: Any, params: Any = None, *, id: object = None) -> Any:
        """Start another workflow and wait for its output."""
        return self._driver.call(self._children(Invoke, name, child, [params], id))

    def invoke_many(
        self,
        name: str,
        child: Any,
        params_list: Iterable[Any],
        *,
        limit: int | None = None,
        return_exceptions: bool = False,
    ) -> Any:
        """Start one child for each of the params, and wait for all their outputs."""
        step = self._children(InvokeMany, name, child, _ordered(params_list), None)
        if not step.is_recorded:
            step.limit, step.return_exceptions = _limit(limit), return_exceptions
        return self._driver.call(step)

    def continue_as_new(self, params: Any = None) -> Any:
        """End this run and begin the next, with an empty history."""
        scope = self._scope()
        if scope.parent is not None:
            raise WorkflowUsageError(
                "step.continue_as_new() was called in a branch or a callback. Call it in the "
                "workflow's own body."
            )
        step = ContinueAsNew(self._driver, scope, "continue_as_new")
        step.params_json = registry.get(self._passage.claim.definition.name).encode_params(params)
        return self._driver.call(step)

    def _scope(self) -> Scope:
        scope = current_scope.get()
        if (
            scope is None
            or scope.passage is not self._passage
            or (collector.thread and collector.is_collecting_here())
        ):
            refusal: BaseException = WorkflowUsageError(
                "A step was called outside its workflow, or on a thread that the workflow started "
                "itself. Use step.all() or step.map() to run steps at once."
            )
        elif scope.closed or (scope.parent is not None and scope.is_closed()):
            refusal = self._driver.unwind(scope)
        else:
            return scope
        # Python is closing a generator, and would print any other error that its `finally` raised.
        raise GeneratorExit if isinstance(sys.exception(), GeneratorExit) else refusal

    def _step(self, cls: type[S], name: str) -> S:
        scope = self._scope()
        return cls(self._driver, scope, self._driver.next_key(scope, cls.kind, name))

    def _group(self, kind: StepKind, name: str, branches: Any, limit: int | None = None) -> Any:
        for branch in branches:
            _check_callable(branch, name)
        if not branches and kind in (StepKind.RACE, StepKind.ANY):
            raise WorkflowUsageError(f"The {kind} step {name!r} has no branches, so it cannot end.")
        limit, scope, driver = _limit(limit), self._scope(), self._driver
        key = driver.next_key(scope, StepKind.ALL if kind == StepKind.MAP else kind, name)
        return driver.call(Group(driver, scope, key, kind, branches, limit))

    def _children(self, cls: type[C], name: str, child: Any, params: list[Any], id: object) -> C:
        step = self._step(cls, name)
        if not step.is_recorded:
            step.name, step.definition, step.params, step.id = name, _child(child), params, id
        return step


if TYPE_CHECKING:
    from .signatures import AsyncSteps as AsyncSteps
    from .signatures import Steps as Steps
else:

    class Steps(StepCalls):
        """The steps of a plain workflow."""

    class AsyncSteps(StepCalls):
        """The steps of an async workflow. Await every call but `set_state`."""


def current_step() -> Any:
    """The `step` of the running workflow code, for a library that was not given it."""
    if (scope := current_scope.get()) is None or scope.passage.step is None:
        if tx := isolated_tx.get():
            tx.refuse("current_step()", "It can hold no steps: call them in the workflow.")
        raise WorkflowUsageError(
            "current_step() was called outside a workflow, or on a thread that the workflow "
            "started itself. Call it in a workflow's body, a branch or a callback."
        )
    return scope.passage.step


def _configure(
    step: Callback,
    /,
    *,
    retries: Any = None,
    timeout: Duration | None = None,
    undo: Any = None,
    isolate: bool = False,
    **unknown: Any,
) -> None:
    name, passage = step.name, step.passage
    step.retries = retries or step.retries
    if not step.is_recorded:
        if unknown:
            raise WorkflowUsageError(
                f"The step {name!r} has no option {next(iter(unknown))!r}: it takes retries, "
                "timeout, undo and isolate. To give its callback keyword arguments, use a lambda "
                "or functools.partial."
            )
        _check_callable(step.function, name)
        check_retries(retries)
        step.timeout = timeout_seconds(timeout, name)
        if isolate:
            isolate_step(step)
    if undo is not None:
        if step.scope.attempt is not None:
            raise WorkflowUsageError(
                f"The step {name!r} has an undo, but is nested in a callback, which replay skips. "
                "Give the undo to the outer step."
            )
        passage.phase.undos[step.key] = Undo(
            name, _check_callable(undo, name), step.atomic, step.retries, capture_context()
        )


def _check_callable(fn: Any, name: str) -> Any:
    return check_callable(fn, f"The step {name!r}")


def _limit(limit: object) -> int | None:
    if limit is None or (type(limit) is int and limit > 0):
        return limit
    raise InvalidInput(f"The limit must be None or a whole number from 1, not {limit!r}.")


def _ordered(items: Iterable[Any]) -> list[Any]:
    if isinstance(items, set | frozenset):
        raise WorkflowUsageError(
            "A set's order differs between processes, which would swap results. Give sorted(...)."
        )
    return list(items)


def _child(child: Any) -> Definition:
    if isinstance(child, str):
        return registry.get(child)
    definition = getattr(child, "definition", None)
    if not isinstance(definition, Definition):
        raise WorkflowUsageError(f"A child must be a workflow or its name, not {child!r}.")
    return definition
