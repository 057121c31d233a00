"""The event loop of async workflows, which tells each passage what its code is up to."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
from functools import partial
from threading import Thread
from typing import TYPE_CHECKING, Any, cast

from asgiref.sync import SyncToAsync

from .scope import Attempt, Scope, current_scope

if TYPE_CHECKING:
    from .tasks import TaskDriver

_END_SLEEP = asyncio.futures._set_result_unless_cancelled  # type: ignore[attr-defined]
"""What the timer of `asyncio.sleep` calls."""


class WorkflowLoop(asyncio.SelectorEventLoop):
    """asyncio cannot say whether some tasks have all come to rest, so this watches them."""

    def __init__(self) -> None:
        super().__init__()
        self._landed: deque[asyncio.Future[None]] = deque()
        self._will_resolve = False
        self._thread = Thread(target=self._serve, name="workflows-loop", daemon=True)
        self._thread.start()

    def _serve(self) -> None:
        stopped = False
        while not stopped:
            # asyncio lets these two out of any task that raises them.
            with suppress(SystemExit, KeyboardInterrupt):
                self.run_forever()
                stopped = True
        self.close()

    def shut_down(self, timeout: float | None = None) -> None:
        self.call_soon_threadsafe(self.stop)
        self._thread.join(timeout)

    def resolve_soon(self, future: asyncio.Future[None]) -> None:
        """From any thread. A whole commit's futures cost one wake-up."""
        self._landed.append(future)
        if not self._will_resolve:
            self._will_resolve = True
            self.call_soon_threadsafe(self._resolve, context=Context())

    def _resolve(self) -> None:
        self._will_resolve = False
        while self._landed:
            future = self._landed.popleft()
            if not future.done():
                future.set_result(None)

    def call_soon(  # type: ignore[override]
        self, callback: Callable[..., object], *args: Any, context: Context | None = None
    ) -> asyncio.Handle:
        scope = current_scope.get() if context is None else context.get(current_scope)
        if scope is not None and (driver := _watcher(scope)):
            driver.stir()
        return super().call_soon(callback, *args, context=context)

    def call_at(  # type: ignore[override]
        self,
        when: float,
        callback: Callable[..., object],
        *args: Any,
        context: Context | None = None,
    ) -> asyncio.TimerHandle:
        scope = current_scope.get()
        driver = _watcher(scope)
        if scope is None or driver is None:
            return super().call_at(when, callback, *args, context=context)
        is_timeout = callback is not _END_SLEEP and scope.attempt is None and not scope.is_closed()
        if is_timeout:
            schedule = partial(super().call_at, when, context=context)
            timer = driver.timeouts.set(scope, partial(callback, *args), schedule)
        else:
            timer = super().call_at(when, callback, *args, context=context)

        def is_pending() -> bool:
            # A pause or a cancel does not wait for a timeout, but replay must get past a sleep.
            ignored = timer.cancelled() or (is_timeout and scope.passage.stopped)
            return when > self.time() and not ignored

        driver.expect(is_pending)
        return timer

    def create_task(self, coro: Any, **options: Any) -> asyncio.Task[Any]:
        task = super().create_task(coro, **options)
        if driver := _watcher(current_scope.get()):
            driver.adopt(task)
        return task

    def run_in_executor(  # type: ignore[override]
        self, executor: Any, func: Callable[..., Any], *args: Any
    ) -> asyncio.Future[Any]:
        scope = current_scope.get()
        if scope is not None and executor is SyncToAsync.single_thread_executor:
            # Left alone, all of Django's async ORM calls would share one thread.
            attempt = scope.attempt
            executor = (attempt and attempt.executor) or scope.passage.host.orm_executor()
            if attempt is not None:
                attempt.executor = executor
        future = super().run_in_executor(executor, func, *args)
        if driver := _watcher(scope):
            driver.expect(lambda: not future.done())
        return future


def _watcher(scope: Scope | None) -> TaskDriver | None:
    """The driver that watches this code. What a callback without steps does is its own affair."""
    if scope is None or (scope.counts is None and type(scope) is Attempt):
        return None
    return cast("TaskDriver", scope.passage.driver)
