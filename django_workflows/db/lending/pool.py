"""A bounded number of connections to one database."""

from __future__ import annotations

import os
from collections import deque
from contextlib import suppress
from queue import Empty, SimpleQueue
from threading import Lock
from time import monotonic
from typing import Any
from weakref import WeakSet

_IDLE_SECONDS = 10
_REFUSED_SECONDS = 0.25
_YIELDING_SECONDS = 1.5
"""Longer than the engine's longest pause between two tries."""
_OVERDRAFT_SECONDS = 0.05

_pools: WeakSet[ConnectionPool] = WeakSet()


class Loan:
    """A place in the pool. Its first borrower opens the connection."""

    raw: Any = None
    """The driver's connection."""
    is_set_up = False
    """Django's set-up has run since the session began or was reset."""
    is_cancelled = False
    """A cancel may still be on its way to the server, so nobody else may have it."""
    holder: object = None
    returned_at = 0.0

    def close(self) -> None:
        raw, self.raw, self.is_set_up, self.is_cancelled = self.raw, None, False, False
        if raw is not None:
            with suppress(Exception):
                raw.close()


class ConnectionPool:
    def __init__(self, size: int) -> None:
        self.size = size
        self.seconds_waited = 0.0
        self._inherited: list[Loan] = []
        self._reset()
        _pools.add(self)

    def _reset(self) -> None:
        self.count = 0
        """Of its connections, lent or idle."""
        self.waiters: deque[SimpleQueue[Loan]] = deque()
        self._idle: list[Loan] = []
        self._lent: set[Loan] = set()
        self._lock = Lock()
        self._opens_from = self._yields_until = 0.0

    @property
    def has_open(self) -> bool:
        with self._lock:
            return any(loan.raw is not None for loan in (*self._idle, *self._lent))

    def take_free(self) -> Loan | None:
        with self._lock:
            return self._free(overdraw=False)

    def wait(self, *, is_holder: bool) -> Loan:
        """One that holds another connection may overdraw, as others may be waiting for that."""
        began, inbox = monotonic(), SimpleQueue[Loan]()
        with self._lock:
            if (loan := self._free(overdraw=False)) is not None:
                return loan
            (self.waiters.appendleft if is_holder else self.waiters.append)(inbox)
        while loan is None:
            # A server that was full may have room by now.
            pause = _REFUSED_SECONDS if self.count < self.size else _IDLE_SECONDS
            try:
                loan = inbox.get(timeout=_OVERDRAFT_SECONDS if is_holder else pause)
            except Empty:
                with self._lock:
                    if inbox.empty() and (loan := self._free(overdraw=is_holder)):
                        self.waiters.remove(inbox)
        self.seconds_waited += monotonic() - began
        return loan

    def _free(self, *, overdraw: bool) -> Loan | None:
        if self._idle:
            # The newest, so that the others fall idle and are closed.
            loan = self._idle.pop()
        elif (overdraw or self.count < self.size) and monotonic() >= self._opens_from:
            loan = Loan()
            self.count += 1
        else:
            return None
        self._lent.add(loan)
        return loan

    def _serve_waiters(self) -> None:
        while self.waiters and (loan := self._free(overdraw=False)):
            self.waiters.popleft().put(loan)

    def put(self, loan: Loan) -> None:
        with self._lock:
            loan.holder, loan.returned_at = None, monotonic()
            if loan.is_cancelled or self.count > self.size or loan.returned_at < self._yields_until:
                loan.close()
            self._lent.discard(loan)
            if loan.raw is None:
                self.count -= 1
            else:
                self._idle.append(loan)
            self._serve_waiters()

    def note_refusal(self, loan: Loan) -> None:
        """The server would not open a new loan's connection. The borrower will wait again."""
        with self._lock:
            self._lent.discard(loan)
            self.count -= 1
            self._opens_from = max(self._opens_from, monotonic() + _REFUSED_SECONDS)

    def mark_cancelled(self, loan: Loan, holder: object) -> bool:
        """False if the loan has gone back meanwhile."""
        with self._lock:
            loan.is_cancelled |= loan.holder is holder
            return loan.holder is holder

    def distrust_idle(self) -> None:
        """One connection has died, so have the others checked before they are used."""
        for loan in tuple(self._idle):
            loan.returned_at = 0.0

    def close_idle(self, *, keep: int = 0, after: float = _IDLE_SECONDS) -> None:
        with self._lock:
            while self._idle and self.count > keep:
                if self._idle[0].returned_at > monotonic() - after:
                    break
                self._idle.pop(0).close()
                self.count -= 1


def yield_to_engine() -> None:
    """The server is full, and one of the engine's own connections needs a place on it."""
    for pool in tuple(_pools):
        pool._opens_from = pool._yields_until = monotonic() + _YIELDING_SECONDS
        pool.close_idle(after=0)


def _forget_parents_connections() -> None:
    """A forked child must neither use them nor close them."""
    for pool in _pools:
        pool._inherited += pool._idle
        pool._reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_parents_connections)
