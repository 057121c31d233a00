"""`@workflow`."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Coroutine, Mapping
from functools import partial, update_wrapper
from types import SimpleNamespace
from typing import Any, Protocol, TypeVar, get_args, get_origin, get_type_hints, overload

from asgiref.sync import iscoroutinefunction

from ..engine.steps.api import AsyncSteps, Steps
from ..engine.trigger import Trigger
from ..errors import (
    InvalidEventPayload,
    InvalidInput,
    InvalidParams,
    WorkflowOutputValidationError,
    WorkflowUsageError,
)
from ..registry import DEFAULT_QUEUE, Definition, check_priority, registry
from ..serialization.schema import Schema
from ..values.durations import Duration, parse_duration
from ..values.limits import Limit, Rate, check_rule
from ..values.names import check_label, check_workflow_name
from ..values.retries import Retries, check_retries
from .workflow import Workflow

P = TypeVar("P")
R = TypeVar("R")

_MAX_VERSION = 2**31 - 1


class Decorator(Protocol):
    @overload
    def __call__(
        self, function: Callable[[Trigger[P], AsyncSteps], Coroutine[Any, Any, R]], /
    ) -> Workflow[P, R]: ...

    @overload
    def __call__(self, function: Callable[[Trigger[P], Steps], R], /) -> Workflow[P, R]: ...


def workflow(
    name: str,
    *,
    version: int = 1,
    retries: Retries | None = None,
    signals: Mapping[str, Any] | None = None,
    queue: str = DEFAULT_QUEUE,
    priority: int = 0,
    concurrency: Limit | None = None,
    rate: Rate | None = None,
    retention: Duration | None = None,
) -> Decorator:
    """Register `def f(event, step)` or `async def f(event, step)` as a workflow."""
    if callable(name):
        raise WorkflowUsageError('A workflow needs a name: write @workflow("name").')

    def decorate(function: Callable[..., Any]) -> Workflow[Any, Any]:
        event = _event_parameter(function)
        defined = define(
            name,
            function,
            origin=origin_of(function),
            params=partial(_payload_type, function, event),
            output=partial(_annotation, function, "return"),
            version=version,
            retries=retries,
            signals=signals,
            queue=queue,
            priority=priority,
            concurrency=concurrency,
            rate=rate,
            retention=retention,
        )
        update_wrapper(defined, function, updated=())  # type: ignore[arg-type]
        return defined

    return decorate


def define(
    name: str,
    function: Callable[..., Any],
    *,
    origin: str,
    params: Callable[[], Any] = lambda: Any,
    output: Callable[[], Any] = lambda: Any,
    version: int = 1,
    retries: Retries | None = None,
    signals: Mapping[str, Any] | None = None,
    queue: str = DEFAULT_QUEUE,
    priority: int = 0,
    concurrency: Limit | None = None,
    rate: Rate | None = None,
    retention: Duration | None = None,
    **options: Any,
) -> Workflow[Any, Any]:
    """Check and register a workflow. `params` and `output` give their types when first needed."""
    if type(version) is not int or not 1 <= version <= _MAX_VERSION:
        raise InvalidInput(
            f"The version of {name!r} must be a whole number from 1, not {version!r}."
        )
    definition = Definition(
        name=check_workflow_name(name),
        version=version,
        function=function,
        is_async=iscoroutinefunction(function),
        wraps_async=iscoroutinefunction(inspect.unwrap(function, stop=iscoroutinefunction)),
        origin=origin,
        params=Schema(params, InvalidParams, f"params for {name!r}"),
        output=Schema(output, WorkflowOutputValidationError, f"output of {name!r}"),
        signals={
            check_label(kind, "event type"): _signal(kind, annotation)
            for kind, annotation in (signals or {}).items()
        },
        retries=check_retries(retries),
        queue=check_label(queue, "queue"),
        priority=check_priority(priority),
        concurrency=check_rule(concurrency, Limit, "concurrency=Limit(2)"),
        rate=check_rule(rate, Rate, "rate=Rate(10, '1 s')"),
        retention=None if retention is None else parse_duration(retention),
        **options,
    )
    registry.add(definition)
    return Workflow(definition)


def origin_of(function: Callable[..., Any]) -> str:
    code = getattr(inspect.unwrap(function), "__code__", None)
    return f"{code.co_filename}:{code.co_firstlineno}" if code else repr(function)


def origin_of_caller() -> str:
    """The file and line that called the function that calls this."""
    frame = sys._getframe(2)
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


def _signal(kind: str, annotation: Any) -> Schema:
    return Schema(lambda: annotation, InvalidEventPayload, f"payload of {kind!r}")


def _event_parameter(function: Callable[..., Any]) -> str:
    try:
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError
        return next(iter(inspect.signature(function).bind("event", "step").arguments))
    except TypeError:
        raise WorkflowUsageError(
            f"{function!r} cannot be a workflow. Write a function that takes (event, step) and "
            "does not yield."
        ) from None


def _payload_type(function: Callable[..., Any], parameter: str) -> Any:
    annotation = _annotation(function, parameter)
    return get_args(annotation)[0] if get_origin(annotation) is Trigger else Any


def _annotation(function: Callable[..., Any], name: str) -> Any:
    """One annotation alone, so that the others may name what only type checkers import."""
    target = inspect.unwrap(function)
    holder = SimpleNamespace(__annotations__={name: inspect.get_annotations(target).get(name, Any)})
    names = {"Trigger": Trigger} | getattr(target, "__globals__", {})
    try:
        return get_type_hints(holder, names, include_extras=True)[name]
    except (NameError, AttributeError, SyntaxError, TypeError) as error:
        raise WorkflowUsageError(
            f"The annotation of {name!r} at {origin_of(function)} cannot be read: {error}. Define "
            "or import its types at the top level of the module, not under TYPE_CHECKING."
        ) from error
