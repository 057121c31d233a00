"""Which steps an error came from."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Iterator

from ..errors import NonRetryableError, WaitForEventTimeoutError


class FailureOrigins:
    """Tells a step's failure from a bug in workflow code, and names the steps to retry."""

    def __init__(self) -> None:
        # By id, since errors need not be hashable. Each is kept so that no other can take its id.
        self._steps: dict[int, tuple[BaseException, set[int]]] = {}
        self._failures: set[int] = set()
        self.unheard: list[int] = []
        """The numbers of steps that failed, and whose errors no workflow code has caught."""

    def add_failure(self, error: BaseException, steps: Iterable[int]) -> None:
        self._failures.add(id(error))
        self.add_steps(error, steps)

    def add_steps(self, error: BaseException, steps: Iterable[int]) -> None:
        """Have a retry after this error reopen these steps too."""
        self._steps.setdefault(id(error), (error, set()))[1].update(steps)

    def is_failure(self, error: BaseException) -> bool:
        if isinstance(error, BaseExceptionGroup) and id(error) not in self._failures:
            return all(map(self.is_failure, error.exceptions))
        return id(error) in self._failures or isinstance(error, NonRetryableError)

    def severity(self, error: BaseException) -> tuple[int, BaseException | None]:
        """The level to log an error at, and the error itself unless its traceback is out."""
        # A step's failure is logged as it happens. A timeout is no failure until it escapes.
        if (
            self.is_failure(error)
            and self.steps(error)
            and not isinstance(error, WaitForEventTimeoutError)
        ):
            return logging.WARNING, None
        return logging.ERROR, error

    def steps(self, error: BaseException) -> list[int]:
        """The numbers of the failed steps behind an error, its members and its causes."""
        entries = (self._steps.get(id(each)) for each in errors_behind(error))
        return sorted({number for entry in entries if entry for number in entry[1]})


def errors_behind(error: BaseException, with_context: bool = False) -> Iterator[BaseException]:
    """The error, its causes and its members, each once."""
    seen: set[int] = set()
    todo: list[BaseException | None] = [error]
    while todo:
        each = todo.pop()
        if each is None or id(each) in seen:
            continue
        seen.add(id(each))
        yield each
        todo += (each.__cause__, each.__context__ if with_context else None)
        if isinstance(each, BaseExceptionGroup):
            todo += each.exceptions
