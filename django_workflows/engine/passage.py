"""The state of one passage, and the moves that every kind of step shares."""

from __future__ import annotations

import json
from collections import OrderedDict, defaultdict
from collections.abc import Callable
from functools import cached_property, partial
from threading import Lock
from time import monotonic
from typing import TYPE_CHECKING, Any

from ..conf import settings
from ..errors import TooManySteps, UnreadableValue, WorkflowUsageError
from ..values.codec import decode
from ..values.failures import decode_error
from .blame import Blame
from .keys import NEST, UNDO, ancestors
from .records import ABANDONED, CANCELLED, COMPLETED, WAITING, Change, Claim, Record, Row

if TYPE_CHECKING:
    from .host import Driver, Host
    from .scope import Attempt, Scope
    from .work import Work

_TRUSTED_SECONDS = 0.25
"""For how long after hearing from the database a callback may start without asking again."""


class Passage:
    turns: OrderedDict[int, Any] | None = None
    """Outcomes not yet delivered, kept once several tasks make their order matter."""
    state_json: str | None = None
    """A state that is not published yet."""
    urgent = False
    """Something unsaved must be stored before the next callback starts."""
    undoing = False
    frozen = False
    """Undoing has begun, so the body may only replay."""
    cancel_delivered = False
    deciding = 0
    """How many groups that a wait has ended are being stored. Each may yet win a race."""
    next_params_json: str | None = None
    span: Any = None
    """Its OpenTelemetry span, if there is a provider."""
    deadline: float | None = None
    """When a suspended passage is next due."""
    blocked_at: tuple[str, ...] = ()
    """The first few steps that would have run, had the passage not been halted."""

    def __init__(self, claim: Claim, host: Host, driver: Callable[[Passage], Driver]) -> None:
        self.claim = claim
        self.host = host
        self.records = claim.history
        self.unreached = dict(claim.history)
        self.waiting: dict[int, Record] = {}
        self.unsaved: dict[int, Record] = {}
        self.running: set[Attempt] = set()
        self.undoable: dict[str, Work] = {}
        self.consumed: set[int] = set()
        self.blame = Blame()
        self.wakes_seen = claim.wakes
        self.last_number = self.last_sequence = 0
        self.lock = Lock()
        if claim.history:
            self._take_stock()
        self.replayed_sequence = self.last_sequence
        self.driver = driver(self)

    def _take_stock(self) -> None:
        records = self.records.values()
        self.last_number = max([record.number for record in records])
        self.last_sequence = max([record.sequence or 0 for record in records])
        for record in [record for record in records if record.status == WAITING]:
            self.note_waiting(record)
        self.frozen = UNDO in "\0".join(self.records)
        self.cancel_delivered = self.claim.cancel_requested and any(r.cancelled for r in records)

    @cached_property
    def begun(self) -> set[str]:
        """The keys of the steps and branches that held steps when this was first asked."""
        return {parent for key in tuple(self.records) for parent in ancestors(key)}

    @cached_property
    def around_cancelled(self) -> set[str]:
        """The keys of the steps and branches inside which `Cancelled` is raised."""
        cancelled = [record for record in tuple(self.records.values()) if record.cancelled]
        return {parent for record in cancelled for parent in ancestors(record.key)}

    @cached_property
    def _waited_under(self) -> dict[str, dict[int, Record]]:
        return defaultdict(dict)

    @property
    def cancel_pending(self) -> bool:
        return self.claim.cancel_requested and not (self.cancel_delivered or self.undoing)

    @property
    def stopped(self) -> bool:
        """No step may start and no wait may fire."""
        return self.claim.halted or self.frozen or self.cancel_pending

    def reach(self, key: str) -> Record | None:
        self.unreached.pop(key, None)
        return self.records.get(key)

    async def open(self, scope: Scope, key: str) -> Record:
        """The step's record: settled and delivered, or cleared to go ahead."""
        record = self.reach(key)
        if record is None or record.sequence is None:
            return await self.admit(scope, key)
        if self.turns is not None:
            await self.driver.deliver(scope, record.sequence)
        return record

    async def admit(self, scope: Scope, key: str) -> Record:
        """Go ahead with a step that has not settled, or park before it."""
        if self.turns is not None:
            await self.driver.catch_up()
        if self.claim.halted or self.frozen or scope.is_closed():
            if len(self.blocked_at) < 20 and not scope.is_closed():
                self.blocked_at += (key,)
            await self.driver.park(scope)
        record = self.records.get(key) or self._new_record(key)
        if self.claim.cancel_requested and self.cancel_pending:
            self.save(record)
            await self.driver.park(scope)
        if self.claim.fault:
            await self.driver.park(scope)
        return record

    def _new_record(self, key: str) -> Record:
        with self.lock:
            self.last_number = number = self.last_number + 1
        if number > (limit := settings().MAX_STEPS):
            self.claim.fail(
                TooManySteps(
                    f"The step {key!r} is past the limit of {limit:,} steps a run. Call "
                    "step.continue_as_new() in long loops, or raise WORKFLOWS['MAX_STEPS']."
                )
            )
        record = self.records[key] = Record(number, key, self.host.now())
        return record

    def leave(self, attempt: Attempt) -> None:
        """The attempt is over. The passage may be waiting for that, if it was left behind."""
        attempt.closed = True
        self.running.discard(attempt)
        if attempt.parent.is_closed():
            self.claim.poke()

    def refuse_transaction(self, key: str) -> None:
        if self.host.in_transaction():
            raise WorkflowUsageError(
                f"The step {key!r} was called inside transaction.atomic(), which cannot span a "
                "checkpoint. Move the block's work into the callback of step.atomic()."
            )

    def save(self, record: Record) -> None:
        """Store an unsettled record with the next commit."""
        record.status = WAITING
        with self.lock:
            self.unsaved[record.number] = record
            self.note_waiting(record)

    def note_waiting(self, record: Record) -> None:
        self.waiting[record.number] = record
        for parent in ancestors(record.key) if NEST in record.key else ():
            self._waited_under[parent][record.number] = record

    def abandon(self, record: Record) -> None:
        with self.lock:
            if record.sequence is None:
                record.status = ABANDONED
                self.waiting.pop(record.number, None)
                self.unsaved[record.number] = record

    def waiting_under(self, key: str) -> list[Record]:
        with self.lock:
            nested = tuple(self._waited_under.get(key, {}).values())
        return [each for each in nested if each.number in self.waiting]

    def take_turn(self) -> int:
        with self.lock:
            self.last_sequence = sequence = self.last_sequence + 1
            if self.turns is not None:
                self.turns[sequence] = None
        return sequence

    def settle(
        self, record: Record, status: str, result: str | None = None, error: str | None = None
    ) -> None:
        """Give a record its outcome, in memory. It keeps a turn that it already has."""
        record.status = status
        record.result_json = result
        if error is not None or record.error_json is not None:
            record.error_json = error
        if record.number in self.waiting:
            with self.lock:
                self.waiting.pop(record.number, None)
                self.unsaved.pop(record.number, None)
        if record.sequence is None:
            record.sequence = self.take_turn()

    def unsettle(self, record: Record) -> None:
        """Take back an outcome that is not, or is no longer, in force."""
        self.give_up_turn(record)
        record.sequence = record.result_json = None

    def give_up_turn(self, record: Record) -> None:
        if self.turns is not None and record.sequence is not None:
            self.turns.pop(record.sequence, None)

    def row(self, record: Record) -> Row:
        return dict(vars(record), instance_id=self.claim.pk, updated_at=self.host.now())

    def gather(self, change: Change, record: Record | None = None) -> Change:
        """Add the record to a change, with all that is unsaved. Hold the lock until it is sent."""
        if self.unsaved:
            if record is not None:
                self.unsaved[record.number] = record
            change.steps = [self.row(each) for each in self.unsaved.values()]
            self.unsaved.clear()
        elif record is not None:
            change.steps = (self.row(record),)
        if self.state_json is not None:
            change.update = {"state_json": self.state_json, **(change.update or {})}
            self.state_json = None
        self.urgent = False
        return change

    def send(
        self, record: Record | None, change: Change | None, done: Callable[[], object]
    ) -> Change:
        change = change or Change(self.claim)
        change.done = done
        with self.lock:
            self.host.send(self.gather(change, record))
        return change

    async def commit(self, record: Record | None = None, change: Change | None = None) -> None:
        await self.driver.commit(partial(self.send, record, change))

    def must_check_in(self) -> bool:
        return self.urgent or monotonic() - self.claim.confirmed_at > _TRUSTED_SECONDS

    async def transact(self, work: Callable[[], Change]) -> None:
        """Run users' writes and commit a change with them."""
        host = self.host
        await self.driver.offload(host.workers, partial(host.transact, self.claim, work, None))

    async def publish(self, scope: Scope, record: Record, change: Change | None = None) -> None:
        """Commit a settled record, and return when workflow code may see it."""
        try:
            await self.driver.commit(partial(self.send, record, change))
        except BaseException:
            self.give_up_turn(record)
            raise
        if self.turns is not None or self.claim.halted:
            await self.deliver(scope, record)

    async def deliver(self, scope: Scope, record: Record) -> None:
        """Return when workflow code may see a record that has just been committed."""
        try:
            if self.claim.lost or self.claim.fault:
                self.give_up_turn(record)
                await self.driver.park(scope)
            if self.turns is not None and record.sequence in self.turns:
                assert record.sequence is not None
                await self.driver.deliver(scope, record.sequence)
        finally:
            self.give_up_turn(record)

    async def publish_cancelled(self, scope: Scope, record: Record) -> None:
        self.settle(record, ABANDONED, error=CANCELLED)
        await self.publish(scope, record)

    async def outcome(self, scope: Scope, record: Record) -> Any:
        """The result of a settled record, or its error, raised."""
        if record.status == COMPLETED:
            try:
                return decode(record.result_json or "null")
            except UnreadableValue as error:
                self.claim.fail(error)
            await self.driver.park(scope)
        failure = decode_error(record.error_json or "")
        nested = json.loads(record.failures_json)[-1]["steps"] if record.failures_json else []
        self.blame.add(failure, [record.number, *nested])
        raise failure
