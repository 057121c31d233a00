"""`all`, `map`, `race` and `any`: steps made of branches.

A group ends the moment that the branch which decides it does. That follows from the order of the
branches' outcomes, so a group needs no place of its own among them, and waits for no commit. Its
row keeps a race's winner, because a retry can change that order.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from ...errors import WorkflowUsageError
from ...serialization.exceptions import encode_error
from ...status import StepKind
from ..keys import NEST
from ..records import ABANDONED, CANCELLED, COMPLETED, ERRORED, Record
from ..scope import Scope
from .base import Driver, Step


class Branch(Scope):
    def __init__(self, group: Group, index: int) -> None:
        super().__init__(group.passage, group.scope, f"{group.key}{NEST}branch:{index}{NEST}")
        self.group = group
        self.index = index

    def is_lost(self) -> bool:
        return self.group.winner not in (None, self.index) or super().is_lost()


class Group(Step):
    holds_code = True
    winner: int | None = None
    _entered = 0
    _awaits_turn = _gave_up = False
    _value: Any = None
    _error: BaseException | None = None

    def __init__(
        self,
        driver: Driver,
        scope: Scope,
        key: str,
        kind: StepKind,
        functions: Sequence[Callable[[], Any]],
        limit: int | None,
    ) -> None:
        super().__init__(driver, scope, key)
        self.kind = kind.value
        self.recorded_status = self.record and self.record.status
        self._is_race = kind in (StepKind.RACE, StepKind.ANY)
        self._functions = functions
        self._limit = limit or len(functions)
        self._open: dict[int, Branch] = {}
        self._values: list[Any] = [None] * len(functions)
        self._errors: dict[int, BaseException] = {}

    @property
    def _is_cancelled(self) -> bool:
        return self.record is not None and self.record.cancelled

    def schedule(self) -> None:
        record = self.record
        if self._is_race and record is not None and record.status == COMPLETED:
            self.winner = int(record.result_json or "")
            if self.winner >= len(self._functions):
                message = f"Branch {self.winner} won {self.key!r}, but the code no longer has it."
                self.passage.claim.fail(WorkflowUsageError(message))
                return
        # It has a turn if it gave up on its branches, and always in a history of format 1.
        self._awaits_turn = self.is_recorded
        super().schedule()
        self._go_on()

    def begin(self) -> None:
        record = self.ensure_record()
        if record.status != COMPLETED and record.number not in self.passage.history.open:
            self.passage.history.save_waiting(record)

    def deliver(self) -> None:
        assert self.record is not None
        self._awaits_turn = False
        self._gave_up = bool(self._errors) and self.record.ended_at is not None
        self._go_on()

    def _go_on(self) -> None:
        """Enter branches up to the limit, and end the group if it is decided."""
        # Once `Cancelled` is being raised in the open branches, no other begins.
        last = 0 if self._is_cancelled and self.passage.phase.cancel_raised else len(self._values)
        while self._entered < last and len(self._open) < self._limit and not self._gave_up:
            branch = self._open[self._entered] = Branch(self, self._entered)
            function, self._entered = self._functions[self._entered], self._entered + 1
            self.driver.start_branch(branch, function, self, partial(self._branch_ended, branch))
        is_decided = self.winner not in self._open if self.winner is not None else not self._open
        if (is_decided or self._gave_up) and not self._awaits_turn:
            self._finish()

    def _branch_ended(self, branch: Branch) -> None:
        if self.ended or branch.interrupted:
            return
        del self._open[branch.index]
        if branch.error is None:
            self._values[branch.index] = branch.value
        else:
            self._errors[branch.index] = branch.error
        if not self._is_race:
            if self._errors:
                self.driver.scheduler.before_suspending[self._give_up] = None
        elif self.winner is None and not self._is_cancelled:
            has_won = self.kind == StepKind.RACE or branch.error is None
            self.winner = branch.index if has_won else None
        self._go_on()

    def _give_up(self) -> bool:
        """A failure must not stay hidden behind branches whose events may never come."""
        if self.passage.phase.stopped or self._is_cancelled or not self.is_open_ended():
            return False
        if self.scope.is_lost() or self.driver.has_timers(self.key + NEST):
            return False
        del self.driver.scheduler.before_suspending[self._give_up]
        self._awaits_turn = True
        self.ensure_record().sequence = None
        self.settle(ERRORED, error=encode_error(self._errors[min(self._errors)]))
        self.start(self.commit())
        return True

    def _finish(self) -> None:
        self._close_branches()
        if self.winner is not None:
            self._value, self._error = self._values[self.winner], self._errors.get(self.winner)
        elif self._errors:
            self._error = self._failure()
        else:
            self._value = self._values
        if not (self._gave_up or self.scope.is_lost()):
            self._store(self.ensure_record())
        self._note_origins()
        super().deliver()

    def _failure(self) -> BaseException:
        errors = [self._errors[index] for index in sorted(self._errors)]
        if self._is_race:
            return BaseExceptionGroup(f"Every branch of {self.key!r} failed", errors)
        origins = self.passage.origins
        if origins.is_failure(errors[0]):
            # One retry should reach every failed branch.
            origins.add_failure(
                errors[0], [step for each in errors for step in origins.steps(each)]
            )
        return errors[0]

    def _note_origins(self) -> None:
        origins, error, record = self.passage.origins, self._error, self.record
        if error is None or record is None or self.winner is not None:
            return
        if self._gave_up or (origins.is_failure(error) and origins.steps(error)):
            origins.add_steps(error, [record.number])

    def _store(self, record: Record) -> None:
        history = self.passage.history
        if record.cancelled:
            status, result, error = ABANDONED, None, CANCELLED
        elif self._error is not None and self.winner is None:
            status, result, error = ERRORED, None, encode_error(self._error)
        else:
            status, result, error = (
                COMPLETED,
                "null" if self.winner is None else str(self.winner),
                None,
            )
        if record.status == COMPLETED or (record.status == status and record.error_json):
            return
        if self.winner is not None:
            history.abandon_under(self.key)
        record.sequence = None
        history.close(record, status, result, error)
        history.save(record)
        history.hurry(record)

    def result(self) -> Any:
        if self._is_cancelled:
            return super().result()
        if self._error is not None:
            raise self._error
        return self._value

    def _close_branches(self) -> None:
        self.driver.scheduler.before_suspending.pop(self._give_up, None)
        for branch in self._open.values():
            branch.close()
            if branch.cancel is not None:
                branch.cancel()

    def abandon(self) -> None:
        """As under `gather`, the async callbacks inside are cancelled with the task."""
        for branch in () if self.ended else self._open.values():
            for call in tuple(branch.calls):
                branch.interrupt()
                call.abandon()
        self.leave()

    def leave(self) -> None:
        if not self.ended:
            self._close_branches()
            super().leave()

    def mark_cancelled(self) -> None:
        if self.record is None or self.record.status != COMPLETED:
            super().mark_cancelled()
        for branch in self._open.values():
            branch.mark_cancelled()

    def is_stalled(self) -> bool:
        return bool(self._open) and all(branch.is_stalled() for branch in self._open.values())

    def is_open_ended(self) -> bool:
        return all(branch.is_open_ended() or branch.is_lost() for branch in self._open.values())
