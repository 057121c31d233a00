"""The steps of a declared workflow. Each knows how to run, and how a contract describes it."""

from __future__ import annotations

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any, ClassVar, Literal, TypeAlias

from asgiref.sync import async_to_sync, iscoroutinefunction

from ..engine.context import capture_context
from ..engine.isolation.caller import isolate_step
from ..engine.phase import Undo
from ..engine.steps import sleep
from ..engine.steps.callback import Callback, timeout_seconds
from ..engine.steps.declared import DeclaredRun, SignalWait, WorkflowContext
from ..errors import InvalidInput, WorkflowUsageError
from ..values.durations import Duration, format_duration, parse_duration
from ..values.names import check_label, check_step_name
from ..values.retries import Retries, check_retries
from .actions import Function, actions

Context: TypeAlias = WorkflowContext[Any, Any]
Span: TypeAlias = Duration | Callable[[Context], Duration]
Timeout: TypeAlias = Duration | Callable[[Context], Duration | None] | None

_COMPUTED = "computed"


@dataclass(frozen=True)
class DeclaredStep(ABC):
    id: str
    kind: ClassVar[str]

    @cached_property
    def key(self) -> str:
        return f"{self.kind}:{check_step_name(self.id)}"

    @abstractmethod
    def run(self, run: DeclaredRun) -> None: ...

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """What must not change within a version."""

    def _check_function(self, option: str, *parameters: str) -> None:
        if (function := getattr(self, option)) is not None:
            check_signature(function, f"{option} of the step {self.id!r}", *parameters)

    def _check_span(self, option: str) -> None:
        if callable(span := getattr(self, option)):
            self._check_function(option, "c")
        elif span is not None:
            parse_duration(span)


@dataclass(frozen=True)
class Action(DeclaredStep):
    """Call a function, by default in the transaction that records the step and the new state."""

    action: str | Function
    _: KW_ONLY
    args: Sequence[Any] | Callable[[Context], Sequence[Any]] = ()
    on_result: Callable[[Context, Any], Any] | None = None
    retries: Retries | None = None
    timeout: Timeout = None
    undo: str | Function | None = None
    atomic: bool = True
    isolate: bool = False

    kind = "do"

    def __post_init__(self) -> None:
        check_step_name(self.id)
        check_retries(self.retries)
        if self.isolate and self.atomic:
            raise InvalidInput(
                f"The step {self.id!r} is atomic, and another process cannot share its "
                "transaction. Pass atomic=False with isolate=True."
            )
        self._check_span("timeout")
        if not callable(self.timeout):
            timeout_seconds(self.timeout, self.id)
        self._check_function("on_result", "c", "result")
        if callable(self.args):
            self._check_function("args", "c")
        else:
            self._as_arguments(self.args)
        for function in self.functions:
            if not (isinstance(function, str) or callable(function)):
                raise InvalidInput(
                    f"The step {self.id!r} needs an action's name or a function, but got "
                    f"{type(function).__name__}. Pass the function itself, without calling it."
                )

    @property
    def functions(self) -> list[str | Function]:
        return [self.action] if self.undo is None else [self.action, self.undo]

    def run(self, run: DeclaredRun) -> None:
        # An undo has to be noted on every passage.
        if self.undo is None and run.skip_if_completed(self.key):
            return
        function = actions.get(self.action) if self.isolate else self._plain(self.action)
        step = Callback(run.driver, run.scope, self.key, self.id, function, ())
        step.retries = self.retries or run.claim.definition.retries
        if self.atomic:
            step.make_atomic()
        if self.undo is not None:
            undo = Undo(
                self.id, self._plain(self.undo), self.atomic, step.retries, capture_context()
            )
            run.passage.phase.undos[self.key] = undo
        if not step.is_recorded:
            step.args = self._as_arguments(_evaluate(self.args, run))
            step.timeout = timeout_seconds(_evaluate(self.timeout, run), self.id)
            if self.isolate:
                isolate_step(step)
        run.act(step, self.on_result)

    def describe(self) -> dict[str, Any]:
        return {
            "kind": "action",
            "action": actions.name_of(self.action),
            "atomic": self.atomic,
            "undo": None if self.undo is None else actions.name_of(self.undo),
        }

    def _plain(self, action: str | Function) -> Function:
        function = actions.get(action)
        if not self.atomic and iscoroutinefunction(function):
            return async_to_sync(function)
        return function

    def _as_arguments(self, args: object) -> tuple[Any, ...]:
        if not isinstance(args, list | tuple):
            raise WorkflowUsageError(
                f"The args of the step {self.id!r} must be a list, not {type(args).__name__}. "
                "Put a single argument in brackets."
            )
        return tuple(args)


@dataclass(frozen=True)
class Sleep(DeclaredStep):
    """Wait for a time, which is fixed when the step is first reached."""

    delay: Span

    kind = "sleep"

    def __post_init__(self) -> None:
        check_step_name(self.id)
        if callable(self.delay):
            self._check_function("delay", "c")
        else:
            parse_duration(self.delay)

    def run(self, run: DeclaredRun) -> None:
        if not run.skip_if_completed(self.key):
            step = sleep.SleepStep(run.driver, run.scope, self.key)
            if step.needs_deadline:
                step.seconds = sleep.wait_seconds(_evaluate(self.delay, run))
            run.driver.call(step)

    def describe(self) -> dict[str, Any]:
        return {"kind": "sleep", "delay": _describe_span(self.delay)}


@dataclass(frozen=True)
class WaitForSignal(DeclaredStep):
    """Take the oldest unconsumed event of the type `signal`, waiting for one if need be."""

    signal: str
    _: KW_ONLY
    timeout: Timeout = None
    on_signal: Callable[[Context, Any], Any] | None = None
    on_timeout: Literal["fail", "continue"] | Callable[[Context], Any] = "fail"

    kind = "waitForEvent"

    def __post_init__(self) -> None:
        check_step_name(self.id)
        self._check_span("timeout")
        self._check_function("on_signal", "c", "payload")
        object.__setattr__(self, "signal", check_label(self.signal, "signal"))
        if callable(self.on_timeout):
            self._check_function("on_timeout", "c")
        elif self.on_timeout not in ("fail", "continue"):
            raise InvalidInput(
                f"The on_timeout of the step {self.id!r} must be 'fail', 'continue' or a function "
                f"that gives the new state, not {self.on_timeout!r}."
            )

    def run(self, run: DeclaredRun) -> None:
        if run.skip_if_completed(self.key):
            return

        def on_signal(payload: Any) -> None:
            if self.on_signal is not None:
                state = self.on_signal(run.context, payload)
                run.publish(state, f"on_signal of {self.id!r}")

        def on_timeout() -> None:
            if callable(self.on_timeout):
                run.publish(self.on_timeout(run.context), f"on_timeout of {self.id!r}")

        step = SignalWait(run.driver, run.scope, self.key)
        step.type, step.on_signal = self.signal, on_signal
        step.on_timeout = None if self.on_timeout == "fail" else on_timeout
        if step.needs_deadline and (timeout := _evaluate(self.timeout, run)) is not None:
            step.timeout = sleep.wait_seconds(timeout)
        run.driver.call(step)

    def describe(self) -> dict[str, Any]:
        return {
            "kind": "wait_for_signal",
            "signal": self.signal,
            "timeout": _describe_span(self.timeout),
            "on_timeout": _COMPUTED if callable(self.on_timeout) else self.on_timeout,
        }


def check_signature(function: Any, what: str, *parameters: str) -> None:
    """Refuse now what would otherwise fail only when an instance gets that far."""
    try:
        inspect.signature(function).bind(*parameters)
    except ValueError:
        pass  # Some built-in functions have no signature.
    except TypeError:
        raise InvalidInput(
            f"The {what} must be a function such as `lambda {', '.join(parameters)}: ...`."
        ) from None


def _evaluate(option: Any, run: DeclaredRun) -> Any:
    return option(run.context) if callable(option) else option


def _describe_span(span: Timeout) -> str | None:
    if span is None:
        return None
    return _COMPUTED if callable(span) else format_duration(parse_duration(span))
