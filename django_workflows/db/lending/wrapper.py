"""A site's own `DatabaseWrapper`, changed to borrow its connection.

It borrows for a statement that the ORM compiled, and keeps the loan while a cursor or a
transaction is open. Raw SQL may change the session in ways that its text does not show, so it
*pins* the loan until `close()`, after which the session is reset.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from enum import IntEnum
from functools import cache, partial
from threading import get_ident
from time import monotonic
from typing import TYPE_CHECKING, Any, Protocol
from weakref import WeakSet

from django.db import Error
from django.db.backends.base.base import BaseDatabaseWrapper

from ...errors import WorkflowUsageError
from ..backends import BACKENDS
from .pool import ConnectionPool, Loan

_TRUSTED_SECONDS = 0.1
"""A connection that dies in a shorter pause fails its callback, which then uses no attempt."""
_COMPILERS = ("django.db.models.sql.compiler", "django.db.backends.base.base", "django_workflows.")
_ASKS_FOR_LAST_ID = re.compile(r"\b(lastval|currval|last_insert_rowid)\s*\(", re.IGNORECASE)
_MAKES_AN_ID = re.compile(r"\b(nextval|setval|insert)\b", re.IGNORECASE)


class Pin(IntEnum):
    NONE = 0
    SESSION = 1
    """Raw SQL ran."""
    DRIVER = 2
    """Code had the driver's connection, whose state no reset would restore."""


_NONE, _SESSION, _DRIVER = Pin


class Borrower(Protocol):
    """The thread that a wrapper belongs to."""

    held: set[Any]
    """Those of its wrappers that have a loan."""

    def waiting(self) -> AbstractContextManager[bool]:
        """Around a wait for a connection. Gives whether its work holds another meanwhile."""


def make_borrowing(wrapper: BaseDatabaseWrapper, pool: ConnectionPool, borrower: Borrower) -> Any:
    """Change a wrapper that has not connected."""
    borrowing: Any = wrapper
    borrowing.__class__ = _borrowing_class(type(wrapper))  # type: ignore[arg-type]
    borrowing._lender, borrowing._borrower, borrowing._cursors = pool, borrower, set()
    borrowing._raw_cursors = WeakSet()
    return borrowing


@cache
def _borrowing_class(site_class: type) -> type:
    own = ("django.db.", "django_workflows.", *(each.__module__ for each in site_class.__mro__))
    members = {"_site_class": site_class, "_own_modules": own}
    return type(site_class.__name__, (_Borrowing, site_class), members)


class _Borrowing(Any if TYPE_CHECKING else object):  # type: ignore[misc]
    pool = None
    """The runner's pool takes the place of Django's."""
    _site_class: type
    _own_modules: tuple[str, ...]
    _lender: ConnectionPool
    _borrower: Borrower
    _cursors: set[Any]
    """The ORM's open ones."""
    run_on_commit: list[Any]
    errors_occurred: bool
    _raw_cursors: WeakSet[Any]
    _raw: Any = None
    _loan: Loan | None = None
    _pin = _NONE
    _is_set_up = False
    _is_busy = False
    """The backend is at work, so whatever it runs pins nothing."""

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        # For signal handlers that name their sender, and for Django's copies.
        return self._site_class

    def copy(self, alias: str | None = None) -> Any:
        return self._site_class(self.settings_dict, self.alias).copy(alias)

    @property
    def connection(self) -> Any:
        if not (self._is_busy or self._pin is _DRIVER):
            caller = sys._getframe(1).f_globals.get("__name__", "")
            if not caller.startswith(self._own_modules):
                # Some backends prepare the session only as they make a cursor.
                self._open_cursor(super().cursor, caller).close()
                self._pin = _DRIVER
        return self._raw

    @connection.setter
    def connection(self, raw: Any) -> None:
        self._raw = raw

    # Borrowing.

    def connect(self) -> None:
        was_busy, self._is_busy = self._is_busy, True
        try:
            while not self._connect_with(self._lender.take_free() or self._wait()):
                pass
        finally:
            self._is_busy = was_busy

    def _wait(self) -> Loan:
        with self._borrower.waiting() as is_holder:
            return self._lender.wait(is_holder=is_holder)

    def _connect_with(self, loan: Loan) -> bool:
        loan.holder, self._loan, self._raw = self, loan, loan.raw
        is_doubtful = loan.raw is not None and monotonic() - loan.returned_at > _TRUSTED_SECONDS
        if is_doubtful and not self.is_usable():
            loan.close()
        elif loan.is_set_up and not self._is_set_up:
            # Handlers of `connection_created` expect a new session, and may change the wrapper.
            self._reset(loan)
        if loan.is_set_up:
            self.autocommit = self.settings_dict["AUTOCOMMIT"]
            self.closed_in_transaction = self.needs_rollback = False
        elif not self._set_up(loan):
            return False
        self._borrower.held.add(self)
        return True

    def _set_up(self, loan: Loan) -> bool:
        """False if the server has no room for another connection."""
        self._raw, lender = None, self._lender
        try:
            with self.wrap_database_errors:
                super().connect()
        except BaseException as error:
            was_refused = loan.raw is None and self._is_refusal(error)
            self._raw = self._loan = None
            loan.close()
            if not was_refused:
                lender.put(loan)
                raise
            lender.note_refusal(loan)
            return False
        loan.is_set_up = self._is_set_up = True
        return True

    def _is_refusal(self, error: BaseException) -> bool:
        backend = BACKENDS.get(self.vendor)
        if not (backend and isinstance(error, Error) and backend.is_outage(error)):
            return False
        # The server's message may be in any language. With other connections, it is not down.
        return backend.is_full(error) or self._lender.has_open

    def get_new_connection(self, parameters: Any) -> Any:
        if (loan := self._loan) is None:
            return super().get_new_connection(parameters)
        if loan.raw is None:
            loan.raw = super().get_new_connection(parameters)
        return loan.raw

    def get_autocommit(self) -> bool:
        # `on_commit()` asks, and runs no statement that would end the loan.
        return (self._raw is None and self.settings_dict["AUTOCOMMIT"]) or super().get_autocommit()  # type: ignore[no-any-return]

    # Keeping the loan.

    def cursor(self) -> Any:
        return self._open_cursor(super().cursor, sys._getframe(1).f_globals.get("__name__", ""))

    def chunked_cursor(self) -> Any:
        caller = sys._getframe(1).f_globals.get("__name__", "")
        return self._open_cursor(super().chunked_cursor, caller)

    def _open_cursor(self, make: Callable[[], Any], caller: str) -> Any:
        if self._is_busy:
            return make()
        is_fresh, self._is_busy = self._raw is None, True
        try:
            cursor = make()
        finally:
            self._is_busy = False
        if caller.startswith(_COMPILERS):
            self._cursors.add(cursor.cursor)
            cursor.close = partial(self._close_cursor, cursor.cursor)
        else:
            self._pin = self._pin or _SESSION
            self._raw_cursors.add(cursor.cursor)
            if is_fresh:
                _refuse_last_id(cursor)
        return cursor

    def _close_cursor(self, cursor: Any) -> None:
        try:
            cursor.close()
        finally:
            self._cursors.discard(cursor)
            # The garbage collector closes an iterator's cursor on whichever thread it runs.
            if get_ident() == self._thread_ident:
                self._give_back_if_unused()

    def set_autocommit(self, autocommit: bool, *args: Any, **options: Any) -> None:
        # SQLite begins a transaction on a cursor. Ending one runs users' hooks.
        was_busy, self._is_busy = self._is_busy, self._is_busy or not autocommit
        try:
            super().set_autocommit(autocommit, *args, **options)
        finally:
            self._is_busy = was_busy
        self._give_back_if_unused()

    def run_and_clear_commit_hooks(self) -> None:
        hooks = self.run_on_commit
        self._give_back_if_unused()
        self.run_on_commit = hooks
        super().run_and_clear_commit_hooks()

    # Giving it back. Always through `close()`, where backends forget what they knew of the session.

    def _give_back_if_unused(self) -> None:
        if self.autocommit and not (self._pin or self._cursors or self._is_busy):
            self.close()

    def give_back(self) -> None:
        """At the edge of a callback. What the code around it has open stays open."""
        if not self.in_atomic_block and (self._pin or not self._cursors):
            self.close()

    def _close(self) -> None:
        loan, pin, is_dirty = self._loan, self._pin, bool(self._cursors or not self.autocommit)
        self._loan, self._pin = None, _NONE
        if self._cursors or pin:
            self._close_cursors()
        self._borrower.held.discard(self)
        if loan is None:
            return
        was_busy, self._is_busy = self._is_busy, True
        try:
            if self.errors_occurred and not self.is_usable():
                loan.close()
                self._lender.distrust_idle()
            elif pin is _DRIVER or self.in_atomic_block:
                loan.close()
            elif pin or is_dirty:
                self._reset(loan)
        finally:
            self._is_busy, self.errors_occurred = was_busy, False
            self._lender.put(loan)

    def _close_cursors(self) -> None:
        """One that outlived the loan would run its statements in the next borrower's session."""
        for cursor in (*self._cursors, *self._raw_cursors):
            with suppress(self.Database.Error):
                cursor.close()
        self._cursors.clear()
        self._raw_cursors.clear()

    def _reset(self, loan: Loan) -> None:
        backend, loan.is_set_up = BACKENDS.get(self.vendor), False
        with suppress(Error, self.Database.Error):
            loan.raw.rollback()
            self._set_autocommit(True)
            if backend is not None and backend.reset_session(loan.raw):
                return
        loan.close()

    @contextmanager
    def set_aside(self) -> Iterator[None]:
        """Keep the loan as it is, while the thread runs other code, which borrows its own."""
        kept = self._loan, self._raw, self._pin, self._cursors, self.autocommit
        raw_cursors = self._raw_cursors
        self._loan, self._cursors, self._raw_cursors = None, set(), WeakSet()
        self.close()
        try:
            yield
        finally:
            self.close()
            self._loan, self._raw, self._pin, self._cursors, self.autocommit = kept
            self._raw_cursors = raw_cursors
            self._borrower.held.add(self)

    def cancel_query(self) -> None:
        """From another thread."""
        loan, backend = self._loan, BACKENDS.get(self.vendor)
        if loan and backend and self._lender.mark_cancelled(loan, self):
            with suppress(Exception):
                backend.interrupt(loan.raw)


def _refuse_last_id(cursor: Any) -> None:
    """The insert that it asks about ran on another loan, so it would get another's id."""

    def execute(sql: Any, *args: Any, **options: Any) -> Any:
        del cursor.execute
        if (asks := _ASKS_FOR_LAST_ID.search(str(sql))) and not _MAKES_AN_ID.search(str(sql)):
            raise WorkflowUsageError(
                f"{asks[1]}() cannot see an earlier statement of the ORM, which ran on another "
                "connection. Use the saved object's pk, or put both in transaction.atomic()."
            )
        return cursor.execute(sql, *args, **options)

    cursor.execute = execute
