"""Every refusal as `{message, code, issues?}`."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice
from typing import Any

from django.conf import settings
from django.core import exceptions as django
from rest_framework import exceptions as drf
from rest_framework.response import Response
from rest_framework.settings import api_settings
from rest_framework.views import exception_handler

from .. import errors
from ..errors import Issue
from ..values.text import column_text

_MAX_ISSUES = 1000
_ISSUES_IN_MESSAGE = 5


class InvalidCursor(errors.InvalidInput):
    """A cursor is not one that this route gave out."""


class InstanceIdTaken(errors.WorkflowError):
    """The id belongs to an instance outside the caller's scope."""


# The first match counts.
_REFUSALS: dict[type[Exception], tuple[int, str]] = {
    InvalidCursor: (400, "INVALID_CURSOR"),
    errors.InvalidInstanceId: (400, "INVALID_INSTANCE_ID"),
    errors.InvalidParams: (400, "WORKFLOW_PARAMS_INVALID"),
    errors.InvalidEventPayload: (400, "EVENT_PAYLOAD_INVALID"),
    errors.ValueTooLarge: (413, "PAYLOAD_TOO_LARGE"),
    errors.InvalidInput: (400, "VALIDATION_ERROR"),
    django.TooManyFieldsSent: (400, "VALIDATION_ERROR"),
    errors.WorkflowNotFound: (404, "WORKFLOW_NOT_FOUND"),
    errors.InstanceNotFound: (404, "INSTANCE_NOT_FOUND"),
    errors.InstanceTerminal: (409, "INSTANCE_TERMINAL"),
    errors.InstanceNotErrored: (409, "INSTANCE_NOT_ERRORED"),
    errors.FailedStepNotRetryable: (409, "FAILED_STEP_NOT_RETRYABLE"),
    errors.UnreadableValue: (409, "VALUE_UNREADABLE"),
    InstanceIdTaken: (409, "INSTANCE_ID_TAKEN"),
}
_DRF_CODES = {400: "VALIDATION_ERROR", 403: "PERMISSION_DENIED", 404: "INSTANCE_NOT_FOUND"}


class _Refusal(drf.APIException):
    def __init__(self, status: int, code: str, error: Exception) -> None:
        super().__init__(str(error))
        self.status_code, self.default_code = status, code
        self.issues: list[Issue] = getattr(error, "issues", [])[:_MAX_ISSUES]


def handle(error: Exception, context: dict[str, Any]) -> Response | None:
    """DRF's own handler sets the status and headers, and rolls back under `ATOMIC_REQUESTS`."""
    error = _translate(error)
    response = exception_handler(error, context)
    if response is None:
        return None
    detail = response.data
    message = detail.get("detail", detail) if isinstance(detail, dict) else detail
    response.data = {"message": str(message), "code": _code(error, response.status_code)}
    if isinstance(error, _Refusal) and error.issues:
        response.data["issues"] = error.issues
    return response


def _translate(error: Exception) -> Exception:
    if isinstance(error, drf.ValidationError):
        issues = list(islice(_issues(error.detail, ()), _MAX_ISSUES))
        lines = [": ".join(filter(None, (each["path"], each["message"]))) for each in issues]
        error = errors.ValidationFailed(" ".join(lines[:_ISSUES_IN_MESSAGE]), issues)
    elif isinstance(error, django.RequestDataTooBig):
        error = errors.ValueTooLarge(
            f"The body is larger than {settings.DATA_UPLOAD_MAX_MEMORY_SIZE:,} bytes. Send less, "
            "or raise Django's DATA_UPLOAD_MAX_MEMORY_SIZE."
        )
    elif isinstance(error, drf.UnsupportedMediaType):
        return drf.UnsupportedMediaType("", "Send JSON, with 'Content-Type: application/json'.")
    for kind, (status, code) in _REFUSALS.items():
        if isinstance(error, kind):
            return _Refusal(status, code, error)
    return error


def _code(error: Exception, status: int) -> str:
    if isinstance(error, _Refusal):
        return error.default_code
    if isinstance(error, drf.NotAuthenticated | drf.AuthenticationFailed):
        return "NOT_AUTHENTICATED"
    return _DRF_CODES.get(status) or getattr(error, "default_code", "error").upper()


def _issues(detail: Any, path: tuple[object, ...]) -> Iterator[Issue]:
    """Flatten a serializer's errors."""
    if isinstance(detail, dict):
        for key, inner in detail.items():
            is_field = key != api_settings.NON_FIELD_ERRORS_KEY
            yield from _issues(inner, (*path, key) if is_field else path)
    elif isinstance(detail, list):
        for position, inner in enumerate(detail):
            yield from _issues(inner, path if isinstance(inner, str) else (*path, position))
    else:
        dotted = ".".join(map(str, path))
        yield Issue(path=column_text(dotted, 200), message=column_text(str(detail), 500))
