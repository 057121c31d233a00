"""The real event loop of a process. It runs async callbacks, and drives workflows' own loops."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Callable, Coroutine
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import suppress
from contextvars import Context
from functools import partial
from threading import Thread
from typing import Any, Protocol, TypeVar

from ...internals.asgiref import is_shared_orm_thread
from ...internals.asyncio import patched
from ..context import carry_on, provided_elsewhere, run_handle
from ..passage import Passage
from ..scope import Scope, carried, current_scope

T = TypeVar("T")


class Watcher(Protocol):
    """Hears what the callbacks of one passage do, once they have called steps of their own."""

    def stir(self) -> None:
        """Some of their code is about to run."""

    def expect(self, is_pending: Callable[[], bool]) -> None:
        """They await a timer or a thread."""

    def note_task(self, task: asyncio.Task[Any]) -> None: ...


class SharedLoop(asyncio.SelectorEventLoop):
    """Runs on a thread of its own until `shut_down`."""

    def __init__(self) -> None:
        super().__init__()
        self.watchers: dict[Passage, Watcher] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        """asyncio itself holds tasks only weakly."""
        self._first_step: Callable[[], object] | None = None
        self._is_starting = False
        self._messages: deque[tuple[Callable[[Any], object], object]] = deque()
        self._will_read = self._is_shut_down = False
        self._executor = ThreadPoolExecutor(thread_name_prefix="workflows-executor")
        self.set_default_executor(self._executor)
        self._thread = Thread(target=self._serve, name="workflows-loop", daemon=True)
        self._thread.start()

    def _serve(self) -> None:
        with patched():
            # Not until it stops, since any callback can call `stop()`.
            while not self._is_shut_down:
                # asyncio lets these two out of any task that raises them.
                with suppress(SystemExit, KeyboardInterrupt):
                    self.run_forever()
        self.close()

    def shut_down(self, timeout: float) -> None:
        def stop() -> None:
            self._is_shut_down = True
            self.stop()

        self.call_soon_threadsafe(stop)
        self._thread.join(timeout)

    def post(self, function: Callable[[Any], object], argument: object) -> None:
        """`call_soon_threadsafe`, but all the messages of one commit cost a single wake-up."""
        self._messages.append((function, argument))
        if not self._will_read:
            self._will_read = True
            # A callback that timed out may outlive the loop.
            with suppress(RuntimeError):
                self.call_soon_threadsafe(self._read, context=Context())

    def _read(self) -> None:
        self._will_read = False
        for _ in range(len(self._messages)):
            function, argument = self._messages.popleft()
            try:
                function(argument)
            except Exception as error:
                self.call_exception_handler({"message": "The engine failed.", "exception": error})

    def start_task(
        self, code: Coroutine[Any, Any, None], context: Context, *, at_once: bool
    ) -> asyncio.Task[None]:
        """`at_once`, which no task may ask for, runs it up to its first wait before returning.

        That spares each step a round of the loop. Python 3.12 has it as `eager_start`.
        """
        self._is_starting = at_once
        task = asyncio.Task(code, loop=self, context=context)
        first_step, self._first_step = self._first_step, None
        if first_step is not None:
            context.run(run_handle, first_step)
        if not task.done():
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
        return task

    def submit(self, executor: Executor | None, call: Callable[[], T]) -> Future[T]:
        scope, is_sensitive = current_scope.get(), is_shared_orm_thread(executor)
        if scope is None or not (executor is None or is_sensitive):
            return (executor or self._executor).submit(call)
        if carried.get():
            call = provided_elsewhere(call)
        # Left alone, all of Django's async ORM calls would share one thread.
        future = scope.passage.host.run_blocking(scope, call, is_sensitive=is_sensitive)
        return future or self._executor.submit(call)

    # asyncio cannot say whether some tasks have all come to rest, so these tell their watcher.

    def _watcher(self, scope: Scope | None) -> Watcher | None:
        attempt = None if scope is None else scope.attempt
        if attempt is None or attempt.closed or not (attempt.counts or attempt.holds_steps):
            return None
        return self.watchers.get(attempt.passage)

    def call_soon(  # type: ignore[override]
        self, callback: Callable[..., object], *args: Any, context: Context | None = None
    ) -> asyncio.Handle | None:
        if self._is_starting:
            self._is_starting, self._first_step = False, callback
            return None
        if self.watchers:
            scope = current_scope.get() if context is None else context.get(current_scope)
            if watcher := self._watcher(scope):
                watcher.stir()
        if context is not None and carried in context:
            return super().call_soon(run_handle, callback, *args, context=context)
        return super().call_soon(callback, *args, context=context)

    def call_at(  # type: ignore[override]
        self,
        when: float,
        callback: Callable[..., object],
        *args: Any,
        context: Context | None = None,
    ) -> asyncio.TimerHandle:
        timer = super().call_at(when, callback, *args, context=context)
        if self.watchers and (watcher := self._watcher(current_scope.get())):
            watcher.expect(lambda: when > self.time() and not timer.cancelled())
        return timer

    def create_task(self, coro: Any, **options: Any) -> asyncio.Task[Any]:
        if options.get("context") is None:
            carry_on()
        task = super().create_task(coro, **options)
        if self.watchers and (watcher := self._watcher(current_scope.get())):
            watcher.note_task(task)
        return task

    def run_in_executor(  # type: ignore[override]
        self, executor: Any, func: Callable[..., Any], *args: Any
    ) -> asyncio.Future[Any]:
        future = asyncio.wrap_future(self.submit(executor, partial(func, *args)), loop=self)
        if watcher := self._watcher(current_scope.get()):
            watcher.expect(lambda: not future.done())
        return future
