"""Every exception that the package raises or gives a meaning to."""

from __future__ import annotations

from datetime import timedelta
from typing import Any, TypedDict

from . import duration_parser


class Issue(TypedDict):
    """One bad field of a value that failed validation."""

    path: str
    message: str


class WorkflowError(Exception):
    """The base of all errors here."""


class InvalidInput(WorkflowError, ValueError):
    """An argument was refused, and nothing was stored."""


class InvalidName(InvalidInput):
    """A workflow name, step name, event type, event key or event id cannot be used."""


class InvalidInstanceId(InvalidInput):
    """An instance id cannot be used."""


class InvalidDuration(InvalidInput):
    """A duration or a point in time cannot be read."""


class ValidationFailed(InvalidInput):
    """A value does not fit its declared type. `issues` lists every bad field."""

    def __init__(self, message: str, issues: list[Issue] | None = None) -> None:
        super().__init__(message)
        self.issues = issues or []


class InvalidParams(ValidationFailed):
    """The params do not fit the workflow's `Trigger[...]` annotation."""


class InvalidEventPayload(ValidationFailed):
    """The payload does not fit the type that the workflow declares for this signal."""


class WorkflowOutputValidationError(ValidationFailed):
    """The workflow returned something that does not fit its return annotation."""


class UnstorableValue(InvalidInput):
    """A value would not come back from the database equal and of the same type."""


class ValueTooLarge(UnstorableValue):
    """A value is past `WORKFLOWS["MAX_VALUE_SIZE"]`."""


class UnreadableValue(WorkflowError):
    """A stored value cannot be rebuilt, most often because its class has moved."""


class WorkflowNotFound(WorkflowError, LookupError):
    """No workflow has this name."""


class InstanceNotFound(WorkflowError, LookupError):
    """No instance of this workflow has this id."""

    @classmethod
    def of(cls, name: str, instance_id: str) -> InstanceNotFound:
        return cls(f"The workflow {name!r} has no instance with the id {instance_id!r}.")


class InstanceTerminal(WorkflowError):
    """The instance has ended."""


class InstanceNotErrored(WorkflowError):
    """Only an errored instance can be retried."""


class FailedStepNotRetryable(WorkflowError):
    """The instance's failure cannot be retried; it can still be restarted."""


class WorkflowFailed(WorkflowError):
    """An instance ended `errored` or `terminated`, so it has no output."""

    def __init__(
        self, message: str, status: str = "errored", error: dict[str, Any] | None = None
    ) -> None:
        super().__init__(message)
        self.status = status
        self.error = error

    @classmethod
    def of(cls, instance: str, status: str, error: dict[str, Any] | None) -> WorkflowFailed:
        cause = f": {error['name']}: {error['message']}" if error else "."
        return cls(f"{instance} ended {status}{cause}", status, error)


class WorkflowUsageError(WorkflowError):
    """Workflow code broke a rule of the engine. No retry can help: the code must change."""


class TooManySteps(WorkflowUsageError):
    """A run is past `WORKFLOWS["MAX_STEPS"]`."""


class NonRetryableError(WorkflowError):
    """Raise this in a step to fail it at once, whatever its retry policy."""


class WaitForEventTimeoutError(NonRetryableError):
    """No event arrived by the wait's deadline."""


class StepTimeoutError(WorkflowError, TimeoutError):
    """An attempt ran past its step's `timeout`."""

    @classmethod
    def after(cls, seconds: float) -> StepTimeoutError:
        return cls(f"The attempt took longer than its timeout of {seconds:g} s.")


class StepCrashed(WorkflowError):
    """The process of a step with `isolate=True` ended before the attempt did."""


class RunnerCrashed(WorkflowError):
    """Runners kept dying while they ran this instance."""


class RetryAfter(WorkflowError):
    """Raise this in a step to fail the attempt and choose the delay before the next."""

    def __init__(self, duration: timedelta | str) -> None:
        super().__init__(duration)
        self.delay = duration_parser.parse(duration, InvalidDuration)

    def __str__(self) -> str:
        return f"The step asked to be retried after {self.delay}."


class Cancelled(BaseException):
    """Raised in workflow code by `instance.cancel()`. `except Exception` does not catch it."""
