"""The state of a declared workflow, which moves only in the commit that settles a step.

The instance's row therefore always holds the state that follows its last completed step. A passage
starts from there and skips what is completed, so no code ever computes a stored state again.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any, Generic, TypeVar

from ..errors import NonRetryableError, WorkflowUsageError
from ..values.codec import decode, encode
from ..values.failures import encode_error
from ..values.schema import Schema
from .records import COMPLETED, ERRORED, Arrival, Claim, Record
from .scope import Attempt, Scope
from .usage import refuse_awaitable
from .waits import EventRequest, EventWait, await_event
from .work import Work, perform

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


class Machine:
    """Takes one passage through declared steps. `claim.state_json` is the state so far."""

    def __init__(self, scope: Scope, schema: Schema) -> None:
        self.scope = scope
        self.passage = scope.passage
        self.claim = scope.passage.claim
        self._schema = schema

    @property
    def context(self) -> WorkflowContext[Any, Any]:
        return WorkflowContext(self.claim)

    def begin(self, initial_state: Callable[[Any], Any]) -> None:
        if self.claim.state_json is None:
            self.publish(initial_state(self.context.input), "initial_state")
            self.passage.urgent = True

    def publish(self, state: Any, source: str) -> None:
        """Have the passage's next commit store this state."""
        self.claim.state_json = self.passage.state_json = self._encode(state, source)

    def has_settled(self, key: str) -> bool:
        record = self.passage.records.get(key)
        return record is not None and record.sequence is not None

    def skip_if_completed(self, key: str) -> bool:
        record = self.passage.reach(key)
        return record is not None and record.status == COMPLETED

    def act(self, key: str, work: Work, on_result: Callable[[Any, Any], Any] | None) -> None:
        state_json = self.claim.state_json

        def transition(attempt: Attempt, result: Any) -> None:
            nonlocal state_json
            assert on_result is not None
            try:
                state = on_result(self.context, result)
                attempt.state_json = state_json = self._encode(state, f"on_result of {work.name!r}")
            except NonRetryableError:
                raise
            except Exception as error:
                # A bug in the workflow, not a failure of the action: nothing is retried or undone.
                self.claim.fail(error)
                raise attempt.unwind() from None

        if on_result is not None:
            work.on_result = transition
        self.run(key, perform, work)
        self.claim.state_json = state_json

    def await_signal(
        self,
        key: str,
        request: EventRequest,
        on_signal: Callable[[Any], object],
        on_timeout: Callable[[], object] | None,
    ) -> None:
        """The two functions may `publish` a state. Without `on_timeout`, a timeout fails."""

        def wait(scope: Scope, record: Record, request: EventRequest) -> EventWait:
            return _SignalWait(scope, record, request, on_signal, on_timeout)

        self.run(key, await_event, request, wait)

    def run(self, key: str, step: Callable[..., Any], *args: Any) -> None:
        self.passage.driver.run(self.scope, key, step(self.scope, key, *args))

    def _encode(self, state: Any, source: str) -> str:
        if state is None:
            raise WorkflowUsageError(
                f"The {source} returned None. Return the whole new state, as in "
                "{**c.state, 'phase': 'done'}."
            )
        refuse_awaitable(state, "A function that gives a state is part of the workflow's body")
        return encode(self._schema.validate(state), "state")


class _SignalWait(EventWait):
    """A bug in either function escapes with nothing recorded, so a retry fires the wait again."""

    def __init__(
        self,
        scope: Scope,
        record: Record,
        request: EventRequest,
        on_signal: Callable[[Any], object],
        on_timeout: Callable[[], object] | None,
    ) -> None:
        super().__init__(scope, record, request)
        self._on_signal = on_signal
        self._on_timeout = on_timeout

    async def fire(self, arrival: Arrival | None, turn: int | None) -> None:
        passage = self.scope.passage
        try:
            if arrival is not None:
                self._on_signal(decode(arrival.payload_json))
            elif self._on_timeout is not None:
                self._on_timeout()
                # As completed, so that replay goes on whatever `on_timeout` says by then.
                passage.settle(self.record, COMPLETED, "null")
        except NonRetryableError as error:
            passage.settle(self.record, ERRORED, error=encode_error(error))
        if self.record.sequence is None:
            await super().fire(arrival, turn)
        else:
            await passage.commit(self.record)
