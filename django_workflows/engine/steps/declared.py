"""The state of a declared workflow, which moves only in the commit that settles a step.

The instance's row therefore always holds the state that follows its last completed step. A passage
starts from there and skips what is completed, so no code ever computes a stored state again.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any, Generic, TypeVar

from ...errors import NonRetryableError, WorkflowUsageError
from ...serialization.codec import decode, encode
from ...serialization.exceptions import encode_error
from ...serialization.schema import Schema
from ..records import COMPLETED, ERRORED, Claim, Event
from ..scope import Attempt
from ..usage import refuse_awaitable
from .api import StepCalls
from .base import Step
from .callback import Callback
from .events import EventWait

InputT = TypeVar("InputT")
StateT = TypeVar("StateT")


class WorkflowContext(Generic[InputT, StateT]):
    """What the functions in a declared step are given. Changing it changes nothing stored."""

    def __init__(self, claim: Claim) -> None:
        self.instance_id = claim.instance_id
        self._params_json = claim.params_json
        self._state_json = claim.state_json or "null"

    @cached_property
    def input(self) -> InputT:
        params: InputT = decode(self._params_json)
        return params

    @cached_property
    def state(self) -> StateT:
        state: StateT = decode(self._state_json)
        return state


class DeclaredRun:
    """Takes one passage through declared steps. `claim.state_json` is the state so far."""

    def __init__(self, step: StepCalls, schema: Schema) -> None:
        self.driver = step._driver
        self.scope = self.driver.scheduler.root
        self.passage = self.scope.passage
        self.claim = self.passage.claim
        self._schema = schema

    @property
    def context(self) -> WorkflowContext[Any, Any]:
        return WorkflowContext(self.claim)

    def begin(self, initial_state: Callable[[Any], Any]) -> None:
        if self.claim.state_json is None:
            self.claim.state_json = self._encode(initial_state(self.context.input), "initial_state")
            self.passage.history.set_state(self.claim.state_json)

    def publish(self, state: Any, source: str) -> None:
        """Have the passage's next commit store this state."""
        self.claim.state_json = self.passage.history.state_json = self._encode(state, source)

    def skip_if_completed(self, key: str) -> bool:
        record = self.passage.history.unreached.pop(key, None)
        return record is not None and record.status == COMPLETED

    def act(self, step: Callback, on_result: Callable[[Any, Any], Any] | None) -> None:
        state_json = self.claim.state_json

        def transition(attempt: Attempt, result: Any) -> None:
            nonlocal state_json
            assert on_result is not None
            try:
                state = on_result(self.context, result)
                attempt.state_json = state_json = self._encode(state, f"on_result of {step.name!r}")
            except NonRetryableError:
                raise
            except Exception as error:
                # A bug in the workflow, not a failure of the action: nothing is retried or undone.
                self.claim.fail(error)
                raise self.driver.unwind(attempt) from None

        if on_result is not None:
            step.on_result = transition
        self.driver.call(step)
        self.claim.state_json = state_json

    def _encode(self, state: Any, source: str) -> str:
        if state is None:
            raise WorkflowUsageError(
                f"The {source} returned None. Return the whole new state, as in "
                "{**c.state, 'phase': 'done'}."
            )
        refuse_awaitable(state, "A function that gives a state is part of the workflow's body")
        return encode(self._schema.validate(state), "state")


class SignalWait(EventWait):
    """Its two functions may `publish` a state.

    A bug in either ends the passage with nothing recorded, so a retry fires the wait again.
    """

    on_signal: Callable[[Any], object]
    on_timeout: Callable[[], object] | None = None
    """Without it, a timeout fails the step."""

    def result(self) -> Any:
        return Step.result(self)

    async def consume(self, event: Event) -> None:
        if await self._accepts(self.on_signal, decode(event.payload_json)):
            await super().consume(event)

    async def time_out(self) -> None:
        if self.on_timeout is None:
            await super().time_out()
        elif await self._accepts(self.on_timeout):
            # As completed, so that replay goes on whatever `on_timeout` says by then.
            self.settle(COMPLETED, "null")
            await self.commit()

    async def _accepts(self, function: Callable[..., object], *args: Any) -> bool:
        try:
            function(*args)
        except NonRetryableError as error:
            self.settle(ERRORED, error=encode_error(error))
            await self.commit()
            return False
        return True
