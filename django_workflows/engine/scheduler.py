"""The order in which things happen in a passage, for plain and async workflows alike.

Workflow code runs until all of it is blocked in step calls. Only then does its driver call
`advance`, which does the first of these that it can:

1. Deliver the outcome with the lowest sequence number, once all earlier ones are committed.
2. Begin a step that has no outcome. Replay comes first, so this never happens during it.
3. Fire the wait that is due first. That takes a sequence number too, and so happens only when
   every earlier outcome has been seen: a wait that has lost a race consumes nothing.
4. Let a callback start.
5. With nothing under way, suspend the passage.

So all that workflow code sees is a series of outcomes, and a replay sees the same series.
"""

from __future__ import annotations

import heapq
from collections import deque
from collections.abc import Callable, Coroutine
from contextvars import Context, copy_context
from functools import partial
from itertools import count
from math import inf
from typing import Any, Protocol, TypeVar

from ..errors import WorkflowUsageError
from ..internals.asgiref import run_in_context
from .changes import Change, Suspend
from .passage import Passage
from .protocols import Job, Lull, Workers
from .records import CachedRead, Event, Record
from .routines import Resume, Routine, pause
from .scope import Attempt, Scope, current_scope
from .waits import Due, Fetch, Wait, WaitQueue

T = TypeVar("T")

_BLOCKED_KEYS_KEPT = 20
_CATCH_UP_SECONDS = 0.5
_DEADLOCK = (
    "The workflow waits for something that no step, timer or other task of its own will bring "
    "about. Wait for the outside with step.wait_for_event(), or in the callback of step.do(). "
    "For a lock or semaphore that instances share, use it in the callback, or use a Limit."
)


class Call(Protocol):
    """A step call, as the scheduler sees it."""

    scope: Scope
    key: str
    """Empty for a step of the clock that has no row yet."""
    record: Record | None
    ended: bool

    def begin(self) -> None:
        """Set about getting an outcome."""

    def deliver(self) -> None:
        """Let workflow code see the outcome."""


class Thread(Protocol):
    """The thread that a passage runs on, as its driver runs it."""

    @property
    def may_block(self) -> bool:
        """Whether nothing else needs the thread, so that blocking work can run in place."""

    @property
    def callbacks_at_once(self) -> float: ...

    @property
    def is_busy(self) -> bool:
        """Whether code awaits something that the scheduler does not know of."""

    @property
    def is_at_rest(self) -> bool:
        """True only if all code is surely blocked, so that an outcome may be delivered now."""

    def post(self, message: Callable[[], object]) -> None:
        """From any thread: have this called on the passage's own."""

    def cause_of_deadlock(self) -> BaseException | None:
        """The error that ended a task which the rest of the code may be waiting for."""

    def mark_cancelled(self) -> None:
        """Have the next passage raise `Cancelled` in code that waits at no step."""


class Scheduler:
    def __init__(self, passage: Passage, thread: Thread) -> None:
        self.passage = passage
        self.thread = thread
        self.root = Scope(passage)
        """The outermost scope: the body's, and then that of the undo steps."""
        self.waits = WaitQueue(passage)
        self.running: set[Attempt] = set()
        self.working: set[Attempt] = set()
        """Those of the running attempts that are not blocked in a nested step."""
        self.catching_up: dict[Attempt | None, float] = {}
        """Those on their way back to a nested wait, or on from one, and since when.

        On a late runner their wait may have come first, so others that were overdue are held
        for a moment.
        """
        self.busy = 0
        """How many commits, transactions and reads are under way."""
        self.stragglers: dict[str, Resume | None] = {}
        """By key, callbacks that run on after their timeout, each with the retry that awaits it."""
        self.outcomes: list[tuple[int, int, Call]] = []
        self.unbegun: deque[Call] = deque()
        self.blocked_keys: list[str] = []
        """The first few steps that would have begun, had the run not been stopped."""
        self.before_suspending: dict[Callable[[], bool], None] = {}
        """Each may find something to do instead, and then gives True."""
        self._callbacks: deque[tuple[Call, float, Resume]] = deque()
        self._order = count()
        self.suspension: Suspend | None = None
        """Set if the passage ended because all its code was waiting."""
        self._turn: int | None = None
        """A sequence number that is kept for whichever wait is due when it comes up."""
        self._is_firing = self._is_flushing = self._is_loading = False
        self._due_since = inf
        self._linger_until: float | None = None

    def expect(self, call: Call, sequence: int) -> None:
        """Deliver a committed outcome in its turn."""
        heapq.heappush(self.outcomes, (sequence, next(self._order), call))

    def committed(self, call: Call, sequence: int) -> None:
        """The call's new outcome has landed. Most often its turn has come already."""
        history, claim = self.passage.history, self.passage.claim
        history.release(sequence)
        is_next = not (history.uncommitted or self.outcomes or claim.halted or call.ended)
        if is_next and self.thread.is_at_rest:
            history.deliveries += 1
            call.deliver()
        else:
            self.expect(call, sequence)

    def advance(self) -> bool:
        """Do one thing. False if nothing can be done before a message comes or a deadline."""
        if self._is_loading:
            return False
        if self.outcomes and self._deliver():
            return True
        claim = self.passage.claim
        if claim.replay_wanted and not (self.working or self.busy):
            claim.halted = True
        if self.unbegun:
            self._begin(self.unbegun.popleft())
            return True
        if (self.waits.open or self._turn) and self._fire():
            return True
        if self._callbacks and self._start_callback():
            return True
        return self._rest()

    def first_awaited(self) -> int | None:
        """The sequence number of the first outcome which some call is waiting for."""
        outcomes = self.outcomes
        while outcomes and outcomes[0][2].ended:
            heapq.heappop(outcomes)
        return outcomes[0][0] if outcomes else None

    def _deliver(self) -> bool:
        sequence, passage = self.first_awaited(), self.passage
        # After a fault or a lost claim, a commit that is over may not have landed.
        if sequence is None or passage.claim.fault or passage.claim.lost:
            return False
        if not passage.history.is_next(sequence):
            return False
        if (record := self.outcomes[0][2].record) is not None and record.is_left_out:
            # Nothing else may happen first, or the size of a result would change the order.
            self._is_loading = True
            self.spawn(self.load_result(record), partial(setattr, self, "_is_loading", False))
            return True
        passage.history.deliveries += 1
        heapq.heappop(self.outcomes)[2].deliver()
        return True

    def _begin(self, call: Call) -> None:
        if call.ended or call.scope.is_lost():
            return
        if not self.passage.phase.stopped:
            call.begin()
        elif call.key and len(self.blocked_keys) < _BLOCKED_KEYS_KEPT:
            self.blocked_keys.append(call.key)

    def _fire(self) -> bool:
        passage = self.passage
        if self._is_firing:
            return False
        due = None if passage.phase.stopped else self.waits.next_due(passage.host.now())
        if isinstance(due, Fetch):
            # Until the events are read, any of them may be due before a queued callback.
            self._is_firing, self._due_since = True, -inf
            self.spawn(self._fetch(due))
            return True
        if due is None or (self.catching_up and passage.host.now() < self._held_until(due.at)):
            turn, self._turn, self._due_since = self._turn, None, inf
            passage.history.release(turn)
            return turn is not None
        self._due_since = due.at
        self._turn = self._turn or passage.history.next_sequence()
        if not passage.history.is_next(self._turn):
            return False
        self._resume_wait(due, self._turn)
        return True

    def _held_until(self, due_at: float) -> float:
        ends = (since + _CATCH_UP_SECONDS for since in self.catching_up.values() if due_at <= since)
        return max(ends, default=-inf)

    def _resume_wait(self, due: Due, turn: int) -> None:
        self._turn, self._is_firing, self._linger_until = None, True, None
        self.waits.remove(due.wait)
        assert due.wait.resume is not None
        due.wait.resume((due.event, turn))

    def end_firing(self) -> None:
        """The wait that fired has committed its outcome, or has found that it has none."""
        self._is_firing, self._due_since = False, inf

    async def _fetch(self, fetch: Fetch) -> None:
        claim, host = self.passage.claim, self.passage.host
        wakes, read_at = claim.wakes, max(host.now(), fetch.after)
        try:
            read = partial(host.fetch_events, claim, fetch.channels)
            found = await self.offload(host.readers, read)
        finally:
            self.end_firing()
        for channel in fetch.channels:
            claim.reads[channel] = CachedRead(found.get(channel), read_at, wakes)

    def _start_callback(self) -> bool:
        while self._callbacks and self._callbacks[0][0].ended:
            self._callbacks.popleft()
        if not self._callbacks or self.passage.phase.stopped:
            return False
        _, queued_at, resume = self._callbacks[0]
        # A wait that was due already may end the race, or the timeout, that the callback is in.
        if len(self.working) >= self.thread.callbacks_at_once or self._due_since <= queued_at:
            return False
        self._callbacks.popleft()
        resume(None)
        return True

    def _rest(self) -> bool:
        if self.busy or self.working or self.thread.is_busy:
            history = self.passage.history
            return history.is_ahead and self._flush()
        if any(find_work() for find_work in tuple(self.before_suspending)):
            return True
        passage = self.passage
        if not passage.phase.stopped:
            if not self.waits.open and passage.phase.cancel_recorded:
                # Clean-up that can never end must not keep the undo steps from running.
                self.root.finish()
                return True
            if not self.waits.open:
                passage.claim.fail(self.thread.cause_of_deadlock() or WorkflowUsageError(_DEADLOCK))
            elif (lingers := self._linger()) is not None:
                return lingers or self._flush()
        self.suspend()
        return True

    def _linger(self) -> bool | None:
        """True if a stay in memory begins, False while it lasts, None to suspend."""
        host = self.passage.host
        if self._linger_until is not None:
            return False if host.now() < self._linger_until else None
        first = self.waits.first()
        history = self.passage.history
        replay_steps = max(history.deliveries, len(history.records))
        lull = Lull(replay_steps, first and first.at, first is not None and first.wait.is_timer)
        if (seconds := host.linger(self.passage.claim, lull)) is None:
            return None
        self._linger_until = host.now() + seconds
        return True

    def _flush(self) -> bool:
        """Show the world what the passage waits for, since it will not end just yet."""
        history = self.passage.history
        if self._is_flushing or not history.is_ahead:
            return False
        self._is_flushing = True
        self.spawn(self.commit(), partial(setattr, self, "_is_flushing", False))
        return True

    def deadline(self) -> float | None:
        """When `advance` may have something to do, even if no message comes."""
        if self.passage.phase.stopped or self._is_firing or self._turn or not self.waits.open:
            return None
        if self._is_loading:
            return None
        first = self.waits.first()
        is_idle = not (self.busy or self.working or self.thread.is_busy)
        due_at = first and max(first.at, self._held_until(first.at))
        times = (due_at, self._linger_until if is_idle else None)
        return min((time for time in times if time is not None), default=None)

    def suspend(self) -> None:
        """Unwind all workflow code. Its open steps stay open, for a later passage."""
        passage, root, first = self.passage, self.root, self.waits.first()
        cancelling = passage.claim.cancel_requested
        if not passage.phase.stopped:
            self.suspension = Suspend(first and first.at, self.waits.wakes_seen, cancelling)
        elif passage.phase.cancel_pending and not passage.claim.halted:
            # The next passage raises Cancelled at these very steps, and so does every replay.
            root.mark_cancelled()
            self.thread.mark_cancelled()
            for record in tuple(passage.history.open.values()):
                passage.history.mark_cancelled(record)
        root.interrupted = True
        root.close()

    # The rest is for routines to await.

    def spawn(
        self, coroutine: Coroutine[Any, Any, None], on_end: Callable[[], object] | None = None
    ) -> None:
        Routine(self.passage.claim, coroutine, Context(), on_end).resume()

    async def wait(self, wait: Wait) -> tuple[Event | None, int]:
        """Gives the event, if one ended it, and a sequence number. Then call `end_firing`."""
        self.waits.add(wait)
        self._linger_until = None
        fired: tuple[Event | None, int] = await pause(partial(setattr, wait, "resume"))
        return fired

    @property
    def callback_may_start(self) -> bool:
        """A shortcut past `callback_turn`, for the usual case of a lone step."""
        if self.waits.open or self.unbegun or self._callbacks or self._is_firing:
            return False
        return len(self.working) < self.thread.callbacks_at_once and not self.passage.phase.stopped

    async def callback_turn(self, call: Call) -> None:
        now = self.passage.host.now()
        await pause(lambda resume: self._callbacks.append((call, now, resume)))

    async def commit(self, record: Record | None = None, change: Change | None = None) -> None:
        """Store these, and all that is unsaved."""
        history = self.passage.history
        edits = history.edits
        if self.thread.may_block:
            self.passage.host.commit(partial(history.send, record, change))
        else:
            self.busy += 1
            await pause(partial(self._send, record, change))
            self.busy -= 1
        history.stored_edits = edits

    def _send(self, record: Record | None, change: Change | None, resume: Resume) -> None:
        self.passage.history.send(record, change, partial(self.thread.post, resume))

    async def load_result(self, record: Record) -> None:
        await self.offload(self.passage.host.readers, self.passage.history.result_reader(record))

    async def offload(self, workers: Workers, work: Callable[[], T], *, first: bool = True) -> T:
        """Run blocking code, on another thread unless this one can be spared."""
        if self.thread.may_block:
            return work()
        self.busy += 1
        value, error = await pause(partial(self.submit, workers, copy_context(), work, first))
        self.busy -= 1
        if error is not None:
            raise error
        return value  # type: ignore[no-any-return]

    def submit(
        self, workers: Workers, context: Context, work: Callable[[], Any], first: bool, done: Resume
    ) -> Job:
        """Run `work` on a worker, and then `done((value, error))` on the passage's thread."""

        def job() -> None:
            try:
                outcome = run_in_context(context, work), None
            except BaseException as error:
                outcome = None, error  # type: ignore[assignment]
            post(partial(done, outcome))

        post = self.thread.post
        scope, priority = context.get(current_scope), self.passage.claim.priority
        is_holder = scope is not None and scope.is_holding()
        return workers.run(job, first=first, priority=priority, is_holder=is_holder)

    def abandon(self, job: Job, key: str) -> None:
        """Under a `Limit`, the passage keeps its claim, and so its slot, until the job is over."""
        if self.passage.claim.definition.concurrency is None:
            job.abandon()
            return

        def returned() -> None:
            self.busy -= 1
            if (retry := self.stragglers.pop(key)) is not None:
                retry(None)

        self.busy += 1
        self.stragglers[key] = None
        job.abandon(partial(self.thread.post, returned))

    @property
    def awaits_straggler(self) -> bool:
        return any(tuple(self.stragglers.values()))

    async def outwait_straggler(self, key: str) -> None:
        if key in self.stragglers:
            await pause(partial(self.stragglers.__setitem__, key))

    async def drain(self) -> None:
        """Wait for the callbacks and commits that workflow code has left behind."""
        if not (self.running or self.busy):
            return

        def arrange(resume: Resume) -> None:
            def drained() -> bool:
                del self.before_suspending[drained]
                resume(None)
                return True

            self.before_suspending[drained] = None

        await pause(arrange)
