"""The function's side: running a `Call`, with a `current_tx()` that reaches its step."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable
from contextvars import Context
from threading import Lock
from typing import Any, NoReturn

from asgiref.sync import async_to_sync
from django.utils import timezone, translation

from ...context.providers import restored
from ...errors import StepCrashed, UnreadableValue, UnstorableValue, WorkflowUsageError
from ...serialization.codec import decode, encode
from ...serialization.exceptions import encode_error, format_traceback
from ..steps.transaction import StepTransaction, isolated_tx
from ..tracebacks import hide_engine_frames
from .functions import import_function
from .messages import Call, Link, Outcome


class IsolatedTransaction(StepTransaction):
    def __init__(self, call: Call, link: Link) -> None:
        self.call = call
        self._link: Link | None = link
        self._lock = Lock()

    @property
    def idempotency_key(self) -> str:
        return self.call.idempotency_key

    @property
    def attempt(self) -> int:
        return self.call.attempt

    @property
    def cancelled(self) -> bool:
        with self._lock:
            return self._link is None or self._link.is_cancelled()

    def emit(self, payload: Any) -> None:
        text = encode(payload, "payload")
        with self._lock:
            if self._link is not None:
                self._link.emit(text)

    def mutate(self, *args: Any, **kwargs: Any) -> NoReturn:
        self.refuse("tx.mutate()", "Return the data, and write it in a step.atomic().")

    def on_terminal_error(self, *args: Any, **kwargs: Any) -> NoReturn:
        self.refuse("tx.on_terminal_error()", "Catch the step's error in the workflow.")

    def previous_emissions(self) -> NoReturn:
        self.refuse("tx.previous_emissions()", "Split the work into several steps.")

    def refuse(self, what: str, remedy: str) -> NoReturn:
        raise WorkflowUsageError(
            f"{what} was called in {self.call.key!r}, which has isolate=True and so runs in "
            f"another process than its workflow. {remedy}"
        )

    def close(self) -> None:
        """A thread that the function has left behind must not speak for the next call."""
        with self._lock:
            self._link = None


def perform(call: Call, link: Link, is_interruption: Callable[[BaseException], bool]) -> Outcome:
    tx = IsolatedTransaction(call, link)
    try:
        # An empty context, as context variables do not cross to another process.
        return Outcome(Context().run(_run, tx, link))
    except BaseException as error:
        if is_interruption(error):
            raise
        hide_engine_frames(error)
        return Outcome(error_json=encode_error(error), traceback=format_traceback(error))
    finally:
        tx.close()


def _run(tx: IsolatedTransaction, link: Link) -> str:
    call = tx.call
    function = import_function(call.function)
    try:
        args, kwargs = decode(call.args_json), decode(call.kwargs_json)
    except UnreadableValue as error:
        raise UnstorableValue(f"The step's process cannot read its arguments. {error}") from None
    isolated_tx.set(tx)
    with (
        restored(call.context_json),
        translation.override(call.language),
        timezone.override(call.time_zone),
    ):
        link.begin()
        try:
            result = function(*args, **kwargs)
            if inspect.isawaitable(result):
                result = async_to_sync(_awaited)(result)
        except SystemExit as error:
            raise StepCrashed(f"The step called sys.exit({error.code!r}).") from error
    return encode(result, "result")


async def _awaited(awaitable: Awaitable[Any]) -> Any:
    return await awaitable
