"""`@on_terminal` and `@on_restarted`. Each hook is delivered by a one-step workflow of its own."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain, count
from typing import Any, TypeVar

from asgiref.sync import async_to_sync, iscoroutinefunction

from ..engine.steps.api import Steps
from ..engine.trigger import Trigger
from ..registry import HookKind, registry
from ..values.retries import Retries
from .decorator import define, origin_of

_RETRIES = Retries(35, "1 s", backoff="exponential", max_delay="1 hour")


@dataclass(frozen=True)
class Transition:
    """An instance, as it was when it ended or was restarted."""

    workflow_name: str
    instance_id: str
    run_generation: int
    status: str
    output: Any
    error: dict[str, str] | None


Hook = TypeVar("Hook", bound=Callable[[Transition], object])


def on_terminal(function: Hook) -> Hook:
    """Call `function(transition)`, at least once, whenever an instance ends."""
    return _register("terminal", function)


def on_restarted(function: Hook) -> Hook:
    """Call `function(transition)`, at least once, whenever an instance is restarted."""
    return _register("restarted", function)


def _register(kind: HookKind, function: Hook) -> Hook:
    def call(transition: Transition) -> None:
        plain: Any = async_to_sync(function) if iscoroutinefunction(function) else function
        plain(transition)

    def deliver(event: Trigger[Any], step: Steps) -> None:
        step.do("call", call, Transition(**event.payload), retries=_RETRIES)

    define(_free_name(kind, function), deliver, origin=origin_of(function), hook=kind)
    return function


def _free_name(kind: HookKind, function: Any) -> str:
    """Lambdas, and functions from one factory, share a name. They are numbered as they come."""
    named = function if hasattr(function, "__qualname__") else type(function)
    stem = f"on_{kind}:{named.__module__}.{named.__qualname__}"
    names = chain([stem], (f"{stem}:{number}" for number in count(2)))
    return next(name for name in names if name not in registry.hooks[kind])
