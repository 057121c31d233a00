"""`current_tx()`: what a callback can ask of its step."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import ContextVar
from functools import partial
from typing import Any, ParamSpec
from uuid import UUID

from ...errors import WorkflowUsageError
from ...serialization.codec import decode, encode
from ..changes import Change, Emission
from ..context import capture_context
from ..records import Claim
from ..scope import Attempt, Write, current_scope
from ..usage import check_callable

P = ParamSpec("P")

isolated_tx: ContextVar[Any] = ContextVar("workflow_isolated_tx", default=None)
"""The `IsolatedTransaction` of a function that runs under `isolate=True`, and so in no scope."""


class StepTransaction:
    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt

    @property
    def idempotency_key(self) -> str:
        """The same for every attempt of this step, and different for any other step or run."""
        return unique_key(self._attempt.passage.claim, self._attempt.record.key)

    @property
    def attempt(self) -> int:
        """Counted from 1."""
        return self._attempt.number

    @property
    def cancelled(self) -> bool:
        """Whether to stop: the instance was cancelled or has ended, or nobody waits for this."""
        passage = self._attempt.passage
        return passage.claim.lost or passage.phase.cancel_pending or self._attempt.is_lost()

    def mutate(self, fn: Callable[P, object], /, *args: P.args, **kwargs: P.kwargs) -> None:
        """Run `fn` in the transaction that records this step's success."""
        self._attempt.writes = _queue(self._attempt.writes, fn, args, kwargs)

    def on_terminal_error(
        self, fn: Callable[P, object], /, *args: P.args, **kwargs: P.kwargs
    ) -> None:
        """Run `fn` in the transaction that records this step's final failure."""
        attempt = self._attempt
        attempt.error_writes = _queue(attempt.error_writes, fn, args, kwargs)

    def emit(self, payload: Any) -> None:
        """Publish progress while the step runs."""
        attempt = self._attempt
        if attempt.sealed:
            raise WorkflowUsageError(
                f"tx.emit() was called in the transaction of {attempt.record.key!r}, where nobody "
                "could see it before the end. Use step.do() for work that reports progress."
            )
        self._publish(encode(payload, "payload"), wait=not attempt.on_loop)

    def _publish(self, text: str, *, wait: bool) -> None:
        attempt = self._attempt
        if attempt.closed:
            return
        passage = attempt.passage
        emission = Emission(attempt.record.key, attempt.number, attempt.emitted, text)
        attempt.emitted += 1
        send = partial(passage.history.send, None, Change(passage.claim, emission=emission))
        # On SQLite, the commit would wait for the lock that the callback's own transaction holds.
        if not wait or passage.host.in_transaction():
            send(None)
        else:
            passage.host.commit(send)

    def previous_emissions(self) -> list[Any]:
        """The payloads that earlier attempts of this step emitted, oldest first."""
        attempt = self._attempt
        passage, host = attempt.passage, attempt.passage.host

        def read() -> list[str]:
            if attempt.emitted:
                host.commit(partial(passage.history.send, None, None))
            return host.emissions(passage.claim, attempt.record.key)

        if attempt.on_loop:
            future: Future[list[str]] = Future()
            host.readers.run(partial(fulfil, future, read))
            stored = future.result()
        else:
            stored = read()
        return [decode(text) for text in stored[: len(stored) - attempt.emitted]]


def current_tx() -> StepTransaction:
    """The step whose callback is running."""
    scope = current_scope.get()
    attempt = None if scope is None else scope.attempt
    if attempt is None:
        if isinstance(tx := isolated_tx.get(), StepTransaction):
            return tx
        raise WorkflowUsageError(
            "current_tx() was called outside a step. Call it in the callback of step.do() or "
            "step.atomic()."
        )
    return StepTransaction(attempt)


def unique_key(claim: Claim, key: str) -> str:
    # The creation time tells apart equal rows of two databases that share an outside service.
    identity = f"{claim.pk}/{claim.created_at:.6f}/{claim.generation}/{key}"
    return str(UUID(bytes=hashlib.sha256(identity.encode()).digest()[:16], version=4))


def fulfil(future: Future[Any], work: Callable[[], Any]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)


def _queue(queue: Any, fn: Any, args: Any, kwargs: Any) -> list[Write]:
    check_callable(fn, "A queued write")
    writes: list[Write] = queue or []
    writes.append(Write(capture_context(), partial(fn, *args, **kwargs)))
    return writes
