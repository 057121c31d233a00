"""The step's side: a plain callback that hands its call to the host, and blocks."""

from __future__ import annotations

from functools import partial
from time import monotonic
from typing import Any

from django.utils import timezone, translation

from ...context.providers import capture_stored
from ...errors import StepTimeoutError, UnreadableValue, UnstorableValue, WorkflowUsageError
from ...serialization.codec import decode, encode
from ...serialization.exceptions import decode_error
from ..scope import Attempt, NotStarted, current_scope
from ..steps.callback import Callback
from ..steps.transaction import StepTransaction
from .functions import path_of
from .messages import Call


class IsolatedTraceback(Exception):
    """The cause of an isolated step's error. Its text is the traceback of the original."""


def isolate_step(step: Callback) -> None:
    """Replace the function of a step that has no outcome yet."""
    if step.atomic:
        raise WorkflowUsageError(
            f"The step {step.name!r} is atomic, and another process cannot share its transaction. "
            "Use step.do() with isolate=True, and write in a step.atomic() after it."
        )
    # The driver's timer would also count the wait for a process.
    step.function, step.args, step.timeout = _IsolatedFunction(step), (), None


class _IsolatedFunction:
    def __init__(self, step: Callback) -> None:
        # This unpacks a function that is a `partial` already.
        bound = partial(step.function, *step.args)
        self._path = path_of(bound.func)
        self._args_json = encode(list(bound.args), "args")
        self._kwargs_json = encode(bound.keywords, "kwargs")
        self._timeout = step.timeout

    def __call__(self) -> Any:
        attempt = current_scope.get()
        assert isinstance(attempt, Attempt)
        caller, claim = _Caller(attempt, self._timeout), attempt.passage.claim
        call = Call(
            function=self._path,
            args_json=self._args_json,
            kwargs_json=self._kwargs_json,
            workflow=claim.definition.name,
            instance_id=claim.instance_id,
            key=attempt.record.key,
            attempt=attempt.number,
            idempotency_key=caller.tx.idempotency_key,
            language=translation.get_language(),
            time_zone=timezone.get_current_timezone(),
            context_json=capture_stored(),
        )
        outcome = attempt.passage.host.run_isolated(call, caller)
        # The harness cannot stop a function, so it hears of a timeout only now.
        caller.check()
        if outcome.error_json is not None:
            raise decode_error(outcome.error_json) from IsolatedTraceback(f"\n{outcome.traceback}")
        return _read(outcome.result_json)


class _Caller:
    def __init__(self, attempt: Attempt, timeout: float | None) -> None:
        self.tx = StepTransaction(attempt)
        self._attempt = attempt
        self._timeout = timeout
        self._began_at: float | None = None
        if timeout is not None:
            attempt.record.timeout_ms = round(timeout * 1000)

    def begin(self) -> None:
        self._began_at = monotonic()

    def emit(self, payload_json: str) -> None:
        # Waiting for the commit would keep this thread from enforcing the timeout.
        self.tx._publish(payload_json, wait=False)

    def is_cancelled(self) -> bool:
        return self.tx.cancelled

    def check(self) -> None:
        attempt, passage = self._attempt, self._attempt.passage
        if passage.claim.lost:
            raise NotStarted
        if self._began_at is None:
            if attempt.abandoned or passage.phase.stopped:
                raise NotStarted
        elif self._timeout is not None and monotonic() - self._began_at > self._timeout:
            raise StepTimeoutError.after(self._timeout)


def _read(result_json: str) -> Any:
    try:
        return decode(result_json)
    except UnreadableValue as error:
        raise UnstorableValue(f"The runner cannot read the step's result. {error}") from None
