"""A run's records: those that were loaded, and those that the passage adds and commits."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from threading import Lock

from ..conf import settings
from ..errors import TooManySteps
from ..status import CALLBACK_KINDS
from .changes import Change, StepRow
from .keys import NEST, UNDO, ancestors, is_in_callback
from .large_results import left_out, piece_from
from .protocols import Host
from .records import ABANDONED, RUNNING, WAITING, Claim, Record


def whole_microseconds(seconds: float) -> float:
    """A time as the database will give it back, so that replay computes the same deadlines."""
    return round(seconds * 1e6) / 1e6


class History:
    """Callbacks commit from their own threads, so whatever they touch is behind `lock`."""

    def __init__(self, claim: Claim, host: Host) -> None:
        self._claim = claim
        self._host = host
        self.records = records = claim.history
        self.unreached = dict(records)
        self._is_resumed = bool(records)
        self.began_at = whole_microseconds(host.now())
        self.uncommitted: OrderedDict[int, None] = OrderedDict()
        """Sequence numbers that are given out, and whose outcomes have not landed. Lowest first."""
        self.open: dict[int, Record] = {}
        """By number, the steps whose rows say that they are running or waiting."""
        self.consumed: set[int] = set()
        self.callers: dict[str, tuple[str, int | None]] = {}
        """By key, the `task` and `occurrence` of steps that tasks have called."""
        self.state_json: str | None = None
        """A state that is not published yet."""
        self.last_number = self.last_sequence = 0
        self.deliveries = 0
        """How many outcomes workflow code has seen in this passage."""
        self.edits = self.stored_edits = 0
        """How often something has had to be stored promptly, and how much of that has landed."""
        self.lock = Lock()
        self._unsaved: dict[int, Record] = {}
        self._open_under: dict[str, dict[int, Record]] = {}
        if records:
            self.last_number = max([record.number for record in records.values()])
            self.last_sequence = max([record.sequence or 0 for record in records.values()])
            for record in [each for each in records.values() if each.status in (WAITING, RUNNING)]:
                self.note_open(record)

    @cached_property
    def around_cancelled(self) -> set[str]:
        """The keys of the steps and branches inside which `Cancelled` is raised."""
        cancelled = [record for record in self.records.values() if record.cancelled]
        return {parent for record in cancelled for parent in ancestors(record.key)}

    @cached_property
    def _left_out(self) -> Iterator[Record]:
        return left_out(self.records.values())

    def result_reader(self, record: Record) -> Callable[[], None]:
        """Blocking work that reads the record's large result, and the next few."""
        return partial(self._host.load_results, self._claim, piece_from(record, self._left_out))

    def add(self, key: str, kind: str) -> Record:
        self.last_number = number = self.last_number + 1
        if number > (limit := settings().MAX_STEPS):
            self._claim.fail(
                TooManySteps(
                    f"The step {key!r} is past the limit of {limit:,} steps a run. Call "
                    "step.continue_as_new() in long loops, or raise WORKFLOWS['MAX_STEPS']."
                )
            )
        # Replay finds the time at which a run's clock began in its first steps' rows.
        is_first = not (self.deliveries or self._is_resumed or is_in_callback(key))
        record = Record(number, key, kind, self.began_at if is_first else self._host.now())
        if self.callers and key in self.callers:
            record.task, record.occurrence = self.callers.pop(key)
        self.records[key] = record
        return record

    def save(self, record: Record) -> None:
        """Store the record with the next commit, whenever that is."""
        with self.lock:
            self._unsaved[record.number] = record

    def save_waiting(self, record: Record) -> None:
        with self.lock:
            record.status = WAITING
            self._unsaved[record.number] = record
            self.note_open(record)

    @property
    def is_ahead(self) -> bool:
        """Whether it has changes that must be committed before users' code acts."""
        return self.edits != self.stored_edits

    @property
    def has_unsaved(self) -> bool:
        return bool(self._unsaved) or self.is_ahead

    def hurry(self, record: Record) -> None:
        """If the record is unsaved, store it before a callback starts or the passage lingers."""
        if record.number in self._unsaved:
            self.edits += 1

    def note_open(self, record: Record) -> None:
        self.open[record.number] = record
        for parent in ancestors(record.key) if NEST in record.key else ():
            self._open_under.setdefault(parent, {})[record.number] = record

    def mark_cancelled(self, record: Record) -> None:
        record.cancelled = True
        if record.kind in CALLBACK_KINDS:
            record.wake_at = None
        self.save_waiting(record)

    def abandon(self, record: Record) -> None:
        """Nobody waits for this step any more. One without a row is simply forgotten."""
        with self.lock:
            if not record.has_outcome and self.open.pop(record.number, None) is not None:
                record.status = ABANDONED
                self._unsaved[record.number] = record
                self.edits += 1

    def abandon_under(self, key: str) -> None:
        """Rows that an earlier passage left open count too, though this one never came by them."""
        for record in tuple(self._open_under.pop(key, {}).values()):
            self.abandon(record)

    def has_open_under(self, key: str) -> bool:
        return key in self._open_under and not self.open.keys().isdisjoint(self._open_under[key])

    def set_state(self, state_json: str) -> None:
        with self.lock:
            self.state_json = state_json
            self.edits += 1

    def next_sequence(self) -> int:
        with self.lock:
            self.last_sequence = sequence = self.last_sequence + 1
            self.uncommitted[sequence] = None
        return sequence

    def is_next(self, sequence: int) -> bool:
        """Whether every earlier outcome has landed, or will never exist."""
        if not self.uncommitted:
            return True
        with self.lock:
            return sequence <= next(iter(self.uncommitted), sequence)

    def release(self, sequence: int | None) -> None:
        """The outcome with this number has landed, or there will be none."""
        self.uncommitted.pop(sequence or 0, None)

    def close(
        self, record: Record, status: str, result: str | None = None, error: str | None = None
    ) -> None:
        """End a record, in memory."""
        # Its caller commits it, perhaps in a transaction that will roll back. No other commit may.
        with self.lock:
            self.open.pop(record.number, None)
            self._unsaved.pop(record.number, None)
            record.status = status
        record.result_json = result
        record.ended_at = whole_microseconds(self._host.now())
        if error is not None or record.error_json is not None:
            record.error_json = error

    def unsettle(self, record: Record) -> None:
        """Take back an outcome that did not land, or is no longer in force."""
        self.release(record.sequence)
        record.sequence = record.result_json = None

    def row(self, record: Record) -> StepRow:
        row = vars(record).copy()
        row["instance_id"], row["run"] = self._claim.pk, self._claim.generation
        return row

    def add_unsaved(self, change: Change, record: Record | None = None) -> Change:
        """Hold the lock until the change is sent, or a later copy of a row could overtake it."""
        if self._unsaved:
            if record is not None:
                self._unsaved[record.number] = record
            change.steps = [self.row(each) for each in self._unsaved.values()]
            self._unsaved.clear()
        elif record is not None:
            change.steps = (self.row(record),)
        if self.state_json is not None:
            change.state_json = change.state_json or self.state_json
            self.state_json = None
        return change

    def send(
        self, record: Record | None, change: Change | None, done: Callable[[], object] | None
    ) -> None:
        """Queue a commit of the record, the change, and all that is unsaved."""
        change = change or Change(self._claim)
        change.done = done
        with self.lock:
            self._host.send(self.add_unsaved(change, record))

    def missed_steps(self) -> list[str]:
        """Recorded steps that this passage's code should have come by, and did not."""
        unreached = self.unreached

        def is_skipped(key: str) -> bool:
            if unreached[key].status == ABANDONED or UNDO in key:
                return True
            # Replay enters no callback of a step that has an outcome.
            return is_in_callback(key) or any(each in unreached for each in ancestors(key))

        return [key for key in unreached if not is_skipped(key)]
