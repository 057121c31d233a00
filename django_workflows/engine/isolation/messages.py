"""What passes between an isolated step and the place where its function runs."""

from __future__ import annotations

from datetime import tzinfo
from typing import NamedTuple, Protocol


class Call(NamedTuple):
    function: str
    """As `module:name`."""
    args_json: str
    kwargs_json: str
    workflow: str
    instance_id: str
    key: str
    attempt: int
    idempotency_key: str
    language: str | None
    time_zone: tzinfo
    context_json: str | None
    """The values of the context providers."""


class Outcome(NamedTuple):
    result_json: str = "null"
    error_json: str | None = None
    traceback: str = ""


class Link(Protocol):
    """What the function's side can tell and ask its step."""

    def begin(self) -> None:
        """The function is imported and about to run, so its timeout counts from now."""

    def emit(self, payload_json: str) -> None: ...

    def is_cancelled(self) -> bool: ...


class Caller(Link, Protocol):
    """The step, as the host sees it."""

    def check(self) -> None:
        """Raises once the call must be given up."""
