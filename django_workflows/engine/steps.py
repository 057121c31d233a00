"""The second argument of a workflow function.

Each method checks its arguments, takes the next key, and hands the step to the driver. The
annotations that users see, which differ between plain and async workflows, are in
`signatures.pyi`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, Any

from ..errors import InvalidDuration, InvalidInput, WorkflowUsageError
from ..registry import Definition, registry
from ..values.codec import encode
from ..values.durations import Duration, parse_duration
from ..values.instants import to_seconds
from ..values.names import check_label, check_step_name
from ..values.retries import check_retries
from . import children, markers, waits
from .children import Brood
from .groups import Kind, run_group
from .scope import active_scope
from .usage import check_callable
from .work import Work, perform


class _StepCalls:
    def do(self, name: str, fn: Any, *args: Any, **options: Any) -> Any:
        """Run `fn(*args)`, outside any transaction, until its result is recorded."""
        return _work(False, name, fn, args, **options)

    def atomic(self, name: str, fn: Any, *args: Any, **options: Any) -> Any:
        """Run `fn(*args)` in the transaction that records it: its ORM writes land exactly once."""
        return _work(True, name, fn, args, **options)

    def sleep(self, name: str, duration: Duration) -> Any:
        """Wait, holding no thread and no connection."""
        seconds = parse_duration(duration).total_seconds()
        return _step("sleep", name, waits.sleep, lambda now: now + seconds)

    def sleep_until(self, name: str, when: object) -> Any:
        """Wait until a point in time."""
        deadline = to_seconds(when)
        return _step("sleep", name, waits.sleep, lambda now: deadline)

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
        request = waits.EventRequest(
            check_label(type, "event type"),
            None if key is None else check_label(key, "event key"),
            None if timeout is None else parse_duration(timeout).total_seconds(),
            None if on_consume is None else _check_callable(on_consume, name),
        )
        return _step("waitForEvent", name, waits.wait_for_event, request)

    def now(self, name: str) -> Any:
        """The time at which this step was first reached."""
        return _step("now", name, markers.now)

    def set_state(self, value: Any) -> None:
        """Publish `instance.state`, before the next callback starts."""
        scope = active_scope()
        if scope.attempt is not None or scope.sealed:
            raise WorkflowUsageError(
                "step.set_state() was called in a callback, which replay skips. Return the value, "
                "and set the state in the workflow's body."
            )
        text = encode(value, "state")
        if not scope.is_closed():
            with scope.passage.lock:
                scope.passage.state_json, scope.passage.urgent = text, True

    def patched(self, id: str) -> Any:
        """True, unless this run had passed this point before the call was added."""
        scope = active_scope()
        scope.next_key("patch", id)
        # Without a repeat's suffix, so that every round of a loop gets the same answer.
        key = f"{scope.prefix}patch:{check_step_name(id)}"
        return scope.passage.driver.run(scope, key, markers.patched(scope, key))

    def all(self, name: str, /, *branches: Any, limit: int | None = None) -> Any:
        """Run branches at once. Gives their results, or raises the first failure by position."""
        return _group("all", name, branches, limit)

    def map(self, name: str, fn: Any, items: Iterable[Any], *, limit: int | None = 16) -> Any:
        """`all` over `fn(item)`."""
        _check_callable(fn, name)
        return _group("all", name, [partial(fn, item) for item in _ordered(items)], limit)

    def race(self, name: str, /, *branches: Any) -> Any:
        """The outcome of the first branch to settle."""
        return _group("race", name, branches)

    def any(self, name: str, /, *branches: Any) -> Any:
        """The result of the first branch to succeed, or an `ExceptionGroup`."""
        return _group("any", name, branches)

    def start(self, name: str, child: Any, params: Any = None, *, id: object = None) -> Any:
        """Start another workflow exactly once, and give its instance id."""
        return _step("start", name, children.start, Brood(name, _child(child), [params], id))

    def invoke(self, name: str, child: Any, params: Any = None, *, id: object = None) -> Any:
        """Start another workflow and wait for its output."""
        return _step("invoke", name, children.invoke, Brood(name, _child(child), [params], id))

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
        params = _ordered(params_list)
        brood = Brood(name, _child(child), params, None, True, _limit(limit), return_exceptions)
        return _step("invokeMany", name, children.invoke, brood)

    def continue_as_new(self, params: Any = None) -> Any:
        """End this run and begin the next, with an empty history."""
        scope = active_scope()
        key = scope.next_key("continue", "as new")
        return scope.passage.driver.run(scope, key, markers.continue_as_new(scope, params))


if TYPE_CHECKING:
    from .signatures import AsyncSteps as AsyncSteps
    from .signatures import Steps as Steps
else:

    class Steps(_StepCalls):
        """The steps of a plain workflow."""

    class AsyncSteps(_StepCalls):
        """The steps of an async workflow. Await every call but `set_state`."""


def _step(kind: str, name: str, step: Callable[..., Any], *args: Any) -> Any:
    scope = active_scope()
    key = scope.next_key(kind, name)
    return scope.passage.driver.run(scope, key, step(scope, key, *args))


def _work(
    atomic: bool,
    name: str,
    fn: Any,
    args: tuple[Any, ...],
    *,
    retries: object = None,
    timeout: Duration | None = None,
    undo: Any = None,
    **unknown: Any,
) -> Any:
    if unknown:
        raise WorkflowUsageError(
            f"The step {name!r} has no option {next(iter(unknown))!r}: it takes retries, timeout "
            "and undo. To give its callback keyword arguments, use a lambda or functools.partial."
        )
    scope = active_scope()
    passage = scope.passage
    if not callable(fn):
        _check_callable(fn, name)
    policy = passage.claim.definition.retries if retries is None else check_retries(retries)
    work = Work(name, fn, args, atomic, policy)
    if timeout is not None:
        work.timeout = parse_duration(timeout).total_seconds()
        if not work.timeout:
            raise InvalidDuration(f"The step {name!r} has a timeout of zero. For none, give None.")
    if undo is not None:
        work.undo = _check_callable(undo, name)
        if scope.attempt is not None:
            raise WorkflowUsageError(
                f"The step {name!r} has an undo, but is nested in a callback, which replay skips. "
                "Give the undo to the outer step."
            )
    key = scope.next_key("do", name)
    return passage.driver.run(scope, key, perform(scope, key, work))


def _group(kind: Kind, name: str, branches: Any, limit: int | None = None) -> Any:
    for branch in branches:
        _check_callable(branch, name)
    if not branches and kind != "all":
        raise WorkflowUsageError(f"The {kind} step {name!r} has no branches, so it can never end.")
    return _step(kind, name, run_group, kind, branches, _limit(limit))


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
