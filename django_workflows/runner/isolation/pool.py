"""A bounded number of warm children, lent to steps in the order in which they ask."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Event, Lock, Thread
from time import monotonic

from ...engine.isolation.messages import Call, Caller, Outcome
from .. import threads
from .child import Child

IDLE_SECONDS = 60.0
_CHECK_SECONDS = 0.5
_EXIT_SECONDS = 1.0
_MOST_PER_CORE = 4


def most_children(concurrency: int | None) -> int:
    """A fixed concurrency is followed only so far: a process costs far more than a thread."""
    cores = max(os.cpu_count() or 0, 2)
    return cores if concurrency is None else min(concurrency, _MOST_PER_CORE * cores)


class ChildPool:
    def __init__(self, size: int) -> None:
        self._size = size
        self._turns: deque[Event] = deque()
        """One for each call. The first `size` are set, and may have a child."""
        self._idle: list[Child] = []
        """The one that was used last is last."""
        self._lock = Lock()
        self._closed = Event()
        self._sweeper: Thread | None = None

    def run(self, call: Call, caller: Caller) -> Outcome:
        with self._turn(caller):
            child = self._take()
            outcome = child.run(call, caller)
            with self._lock:
                self._idle.append(child)
        return outcome

    @contextmanager
    def _turn(self, caller: Caller) -> Iterator[None]:
        """Not a semaphore, which a loop of quick steps would take again before a waiter woke."""
        turn, turns = Event(), self._turns
        with self._lock:
            turns.append(turn)
            if len(turns) <= self._size:
                turn.set()
        try:
            while not turn.wait(_CHECK_SECONDS):
                caller.check()
            caller.check()
            yield
        finally:
            with self._lock:
                turns.remove(turn)
                if len(turns) >= self._size:
                    turns[self._size - 1].set()

    def _take(self) -> Child:
        with self._lock:
            child = self._idle.pop() if self._idle else None
            if self._sweeper is None:
                self._sweeper = threads.start("children", self._sweep)
        if child is not None:
            if child.is_usable:
                return child
            child.stop()
        return Child()

    def _sweep(self) -> None:
        while not self._closed.wait(IDLE_SECONDS / 4):
            self._let_go(used_before=monotonic() - IDLE_SECONDS)
        self._let_go(used_before=monotonic())

    def _let_go(self, used_before: float) -> None:
        with self._lock:
            leaving = [child for child in self._idle if child.used_at <= used_before]
            self._idle = [child for child in self._idle if child not in leaving]
        for child in leaving:
            child.hang_up()
        deadline = monotonic() + _EXIT_SECONDS
        for child in leaving:
            child.stop(patience=max(deadline - monotonic(), 0))

    def close(self) -> None:
        self._closed.set()
        if self._sweeper is not None:
            self._sweeper.join()
