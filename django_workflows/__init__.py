"""Durable workflows for Django.

The public names load on first use, so that settings and models may import this package.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .definitions.actions import action
    from .definitions.declared import declare_workflow
    from .definitions.declared_steps import Action, Sleep, WaitForSignal
    from .definitions.decorator import workflow
    from .definitions.hooks import Transition, on_restarted, on_terminal
    from .definitions.schedules import schedule
    from .definitions.workflow import RestartOrCreateResult, Workflow, get_workflow
    from .engine.log_filter import WorkflowLogFilter
    from .engine.steps.api import AsyncSteps, Steps, current_step
    from .engine.steps.declared import WorkflowContext
    from .engine.steps.transaction import StepTransaction, current_tx
    from .engine.trigger import Trigger
    from .engine.waits import ReceivedEvent
    from .errors import (
        Cancelled,
        FailedStepNotRetryable,
        InstanceNotErrored,
        InstanceNotFound,
        InstanceTerminal,
        InvalidDuration,
        InvalidEventPayload,
        InvalidInput,
        InvalidInstanceId,
        InvalidName,
        InvalidParams,
        NonRetryableError,
        RetryAfter,
        RunnerCrashed,
        StepCrashed,
        StepTimeoutError,
        TooManySteps,
        UnreadableValue,
        UnstorableValue,
        ValidationFailed,
        ValueTooLarge,
        WaitForEventTimeoutError,
        WorkflowError,
        WorkflowFailed,
        WorkflowNotFound,
        WorkflowOutputValidationError,
        WorkflowUsageError,
    )
    from .values.limits import Limit, Rate
    from .values.retries import Retries

__all__ = [
    "Action",
    "AsyncSteps",
    "Cancelled",
    "FailedStepNotRetryable",
    "InstanceNotErrored",
    "InstanceNotFound",
    "InstanceTerminal",
    "InvalidDuration",
    "InvalidEventPayload",
    "InvalidInput",
    "InvalidInstanceId",
    "InvalidName",
    "InvalidParams",
    "Limit",
    "NonRetryableError",
    "Rate",
    "ReceivedEvent",
    "RestartOrCreateResult",
    "Retries",
    "RetryAfter",
    "RunnerCrashed",
    "Sleep",
    "StepCrashed",
    "StepTimeoutError",
    "StepTransaction",
    "Steps",
    "TooManySteps",
    "Transition",
    "Trigger",
    "UnreadableValue",
    "UnstorableValue",
    "ValidationFailed",
    "ValueTooLarge",
    "WaitForEventTimeoutError",
    "WaitForSignal",
    "Workflow",
    "WorkflowContext",
    "WorkflowError",
    "WorkflowFailed",
    "WorkflowLogFilter",
    "WorkflowNotFound",
    "WorkflowOutputValidationError",
    "WorkflowUsageError",
    "action",
    "current_step",
    "current_tx",
    "declare_workflow",
    "get_workflow",
    "on_restarted",
    "on_terminal",
    "schedule",
    "workflow",
]

_MODULES = (
    "errors",
    "values.limits",
    "values.retries",
    "engine.log_filter",
    "engine.steps.api",
    "engine.steps.transaction",
    "engine.trigger",
    "engine.waits",
    "definitions.workflow",
    "definitions.decorator",
    "definitions.hooks",
    "definitions.schedules",
    "definitions.actions",
    "definitions.declared_steps",
    "definitions.declared",
)


def _load(name: str) -> Any:
    if name in __all__:
        for module in _MODULES:
            if found := getattr(import_module(f".{module}", __name__), name, None):
                globals()[name] = found
                return found
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


if not TYPE_CHECKING:
    __getattr__ = _load
