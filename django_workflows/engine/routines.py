"""The engine's own coroutines, which carry out steps.

They belong to neither asyncio nor greenlet, so each step's logic is written once for both kinds
of workflow. They are also apart from the workflow's code: cancelling a task cannot cut a commit
short, and no commit changes the order in which tasks run.
"""

from __future__ import annotations

import types
from collections.abc import Callable, Coroutine, Generator
from contextvars import Context
from typing import Any, TypeAlias

from .records import Claim

Resume: TypeAlias = Callable[..., None]


def do_nothing(*args: object) -> None:
    """As a message, it only wakes the passage."""


@types.coroutine
def pause(arrange: Callable[[Resume], object]) -> Generator[Any, Any, Any]:
    """Stop the running routine, and give `arrange` the function that resumes it with a value."""
    return (yield arrange)


class Routine:
    """Runs only on its passage's thread."""

    ended = False

    def __init__(
        self,
        claim: Claim,
        coroutine: Coroutine[Any, Any, None],
        context: Context,
        on_end: Callable[[], object] | None = None,
    ) -> None:
        self._claim = claim
        self._coroutine = coroutine
        self._context = context
        self._on_end = on_end

    def resume(self, value: Any = None) -> None:
        try:
            arrange = self._context.run(self._coroutine.send, value)
        except StopIteration:
            pass
        except BaseException as error:
            self._claim.fail(error)
        else:
            arrange(self.resume)
            return
        self.ended = True
        if self._on_end is not None:
            self._on_end()
