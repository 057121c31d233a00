"""`all`, `map`, `race` and `any`: steps made of branches."""

from __future__ import annotations

from asyncio import Future
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias

from ..errors import Cancelled, WorkflowUsageError
from ..values.failures import encode_error
from .keys import NEST, parse_key
from .records import COMPLETED, ERRORED, Record
from .scope import Scope

Kind: TypeAlias = Literal["all", "race", "any"]


class Branch(Scope):
    inline = False
    """Plain code is being entered on its parent's thread, where it may run no callback."""

    def __init__(self, group: Group, index: int) -> None:
        prefix = f"{group.record.key}{NEST}branch:{index}{NEST}"
        super().__init__(group.scope.passage, group.scope, prefix)
        self.group = group
        self.index = index
        self.function = group.functions[index]

    def is_closed(self) -> bool:
        return self.group.is_lost(self.index) or super().is_closed()


class Group:
    """Which branches to enter, and whether enough of them have ended."""

    def __init__(
        self,
        scope: Scope,
        record: Record,
        kind: Kind,
        functions: Sequence[Callable[[], Any]],
        limit: int | None,
    ) -> None:
        self.scope = scope
        self.record = record
        self.kind = kind
        self.functions = functions
        self.settled = record.sequence is not None
        self.ended: dict[int, Branch] = {}
        self.parked: dict[Future[None], Scope] = {}
        """Where its tasks wait, at any depth, in an async workflow."""
        self.winner: int | None = None
        if kind != "all" and record.status == COMPLETED:
            self.winner = int(record.result_json or "")
        self._contenders: list[Branch] = []
        self._indexes = self._begun() if record.cancelled else range(len(functions))
        self._limit = limit or len(functions)
        self._entered = 0

    def _begun(self) -> list[int]:
        """After a cancel, only the branches that were open are entered again."""
        known = self.scope.passage.begun
        prefix = f"{self.record.key}{NEST}branch:"
        return [index for index in range(len(self.functions)) if f"{prefix}{index}" in known]

    def is_lost(self, index: int) -> bool:
        return self.winner is not None and self.winner != index

    def next_branch(self) -> Branch | None:
        if self._entered == len(self._indexes) or self._entered - len(self.ended) >= self._limit:
            return None
        self._entered += 1
        return Branch(self, self._indexes[self._entered - 1])

    def end(self, branch: Branch) -> None:
        self.ended[branch.index] = branch
        if self.kind == "race" or (self.kind == "any" and branch.error is None):
            self._contenders.append(branch)

    def decide(self) -> bool:
        if self.winner is None and self._contenders and not self.record.cancelled:
            first, *others = self._contenders
            self.winner = (min(self._contenders, key=self._rank) if others else first).index
        if self.winner is not None:
            return self.winner in self.ended
        return len(self.ended) == len(self._indexes)

    def _rank(self, branch: Branch) -> tuple[bool, int]:
        """Among branches replayed after a crash, one that took an event goes before the first."""
        records = tuple(self.scope.passage.records.values())
        own = [record for record in records if record.key.startswith(branch.prefix)]
        if not own:
            return True, 0
        last = max(own, key=lambda record: record.sequence or 0)
        took_event = last.status == COMPLETED and parse_key(last.key).kind == "waitForEvent"
        return not took_event, last.sequence or 0

    def outcome(self) -> tuple[Any, BaseException | None]:
        if self.winner is not None:
            return self.ended[self.winner].value, self.ended[self.winner].error
        branches = [self.ended[index] for index in self._indexes]
        errors = [branch.error for branch in branches if branch.error is not None]
        if not errors:
            return [branch.value for branch in branches], None
        if self.kind == "any":
            return None, BaseExceptionGroup(f"Every branch of {self.record.key!r} failed", errors)
        blame = self.scope.passage.blame
        if blame.is_failure(errors[0]):
            # One retry should reach every failed branch.
            blame.add(errors[0], [step for error in errors for step in blame.steps(error)])
        return None, errors[0]


async def run_group(
    scope: Scope,
    key: str,
    kind: Kind,
    functions: Sequence[Callable[[], Any]],
    limit: int | None = None,
) -> Any:
    passage = scope.passage
    # Unlike a callback, a branch is entered on every passage, if only to find its undo steps.
    record = passage.reach(key)
    if record is None:
        record = await passage.admit(scope, key)
    if record.sequence is None and record.number not in passage.waiting and not scope.is_closed():
        passage.save(record)
    passage.refuse_transaction(key)
    group = Group(scope, record, kind, functions, limit)
    if group.winner is not None and group.winner >= len(functions):
        passage.claim.fail(
            WorkflowUsageError(f"Branch {group.winner} won {key!r}, but the code no longer has it.")
        )
        await passage.driver.park(scope)
    await passage.driver.fan_out(scope, group)

    value, error = (None, Cancelled()) if record.cancelled else group.outcome()
    failed = error is not None and group.winner is None
    if record.status == ERRORED and not failed:
        passage.unsettle(record)
    if record.sequence is None:
        await _store(group, error if failed else None)
    elif passage.turns is not None:
        await passage.driver.deliver(scope, record.sequence)
    if record.cancelled:
        await passage.outcome(scope, record)
    if error is None:
        return value
    if failed and passage.blame.steps(error) and passage.blame.is_failure(error):
        passage.blame.add(error, [record.number])
    raise error


async def _store(group: Group, error: BaseException | None) -> None:
    scope, record = group.scope, group.record
    passage = scope.passage
    if passage.claim.halted or passage.frozen or scope.is_closed():
        await passage.driver.park(scope)
    if record.cancelled:
        await passage.publish_cancelled(scope, record)
        return
    if group.winner is not None:
        for loser in passage.waiting_under(record.key):
            passage.abandon(loser)
    if error is None:
        passage.settle(record, COMPLETED, "null" if group.winner is None else str(group.winner))
    else:
        passage.settle(record, ERRORED, error=encode_error(error))
    after_a_wait = passage.turns is not None and any(each.waited for each in group.ended.values())
    passage.deciding += after_a_wait
    try:
        await passage.publish(scope, record)
    finally:
        passage.deciding -= after_a_wait
