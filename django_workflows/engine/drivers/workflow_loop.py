"""The event loop of one async passage. It has no I/O and no real clock, so it is deterministic."""

# mypy: disable-error-code="override"
# Its handles are lighter than asyncio's own.

from __future__ import annotations

import asyncio
import heapq
import sys
from collections import Counter, deque
from collections.abc import AsyncGenerator, Callable
from contextvars import Context, copy_context
from functools import partial
from typing import Any, Protocol
from weakref import WeakKeyDictionary

from ...internals.asyncio import (
    PatchedLoop,
    copy_outcome,
    error_of,
    is_wrapping_a_future,
    running_loop,
    set_running_loop,
    sleeping_future,
)
from .. import collector
from ..context import carry_on, run_handle
from ..routines import do_nothing
from ..scope import carried, current_scope
from .handles import Future, Handle, Task, Timer
from .shared_loop import SharedLoop
from .spinning import MAX_CATCHES

_ROUNDS = 100_000
_IDLE_ROUND_COST = 100
"""A round in which nothing came of any future, as when a task polls with `sleep(0)`."""

_MAX_SPINS = 1000
_SHORTEST_TIMER = 2e-6

_IO_METHODS = """
    add_reader add_writer remove_reader remove_writer connect_accepted_socket connect_read_pipe
    connect_write_pipe create_connection create_datagram_endpoint create_server
    create_unix_connection create_unix_server getaddrinfo getnameinfo sendfile sock_accept
    sock_connect sock_recv sock_recv_into sock_recvfrom sock_recvfrom_into sock_sendall
    sock_sendfile sock_sendto start_tls subprocess_exec subprocess_shell
""".split()  # noqa: SIM905


class Owner(Protocol):
    def post(self, message: Callable[[], object]) -> None: ...

    def note_timer(self, timer: Timer) -> None: ...

    def do_io(self, method: str, *args: Any, **options: Any) -> Any: ...


class Observer(Protocol):
    def note_task(self, task: asyncio.Task[Any]) -> None: ...

    def make_aware(self) -> None:
        """The current task has heard of the instance's cancel."""

    def holds_back(self, handle: Handle) -> bool:
        """If true, the observer will make the handle ready itself."""


class WorkflowLoop(PatchedLoop):
    observer: Observer | None = None
    is_stuck = False
    """Its code has gone on for ever with nothing to wait for."""
    _is_closed = False
    zero_timers = 0
    """How many timers since the last step's outcome were due as they were set."""
    _last_number = _spins = _budget = 0
    _spin_timer: Timer | None = None
    _generators: WeakKeyDictionary[AsyncGenerator[Any, Any], Context] | None = None
    _siblings: Counter[tuple[object, str, str]] | None = None

    def __init__(self, owner: Owner, shared: SharedLoop, now: float) -> None:
        self._shared = shared
        self._owner: Owner | None = owner
        self.now = now
        self.ready: deque[Handle] = deque()
        self.timers: list[Timer] = []
        self.awaited_steps = 0
        self.has_had_timers = self._is_held = False
        self.is_current = False
        """Whether its code is running."""
        self.is_driven = False
        """Whether its owner is at work, and so will see what becomes ready."""
        self.tasks: dict[asyncio.Task[Any], None] = {}
        """Those that are not done, but for the body's own."""
        self.failed_tasks: list[asyncio.Task[Any]] = []
        self.executor_calls: dict[asyncio.Future[Any], Handle | None] = {}
        """Oldest first, each with what resolves it once its thread is done."""

    def come_to_rest(self) -> bool:
        """Run all that is ready. False while a thread is out, whose result must come first."""
        while True:
            if self.ready and not self._is_held:
                if self._run() and self._spins:
                    self._end_spinning()
                elif self.ready:
                    self._spin()
                    if self.is_stuck:
                        return True
            elif not self.executor_calls:
                return True
            else:
                # Their results are not recorded, so they come in the order of the calls.
                future, handle = next(iter(self.executor_calls.items()))
                if handle is None and not future.done():
                    return False
                del self.executor_calls[future]
                if handle is not None:
                    self._make_ready(handle)

    def _spin(self) -> None:
        """Some code never comes to rest. If it may be polling, hold it until something happens."""
        self._spins += 1
        if self._spin_timer is not None:
            self._spin_timer.cancel()
        if self.awaited_steps or self.executor_calls or self.next_timer():
            self._is_held = True
            # It may only be long, so it also goes on by itself, though ever less often.
            self._spin_timer = self.call_later(0.001 * 1.25 ** min(self._spins, 100), do_nothing)
        else:
            self.is_stuck = self._spins > _MAX_SPINS

    def _end_spinning(self) -> None:
        if self._spin_timer is not None:
            self._spin_timer.cancel()
        self._spins, self._spin_timer = 0, None

    def _make_ready(self, handle: Handle) -> None:
        self.ready.append(handle)
        self._is_held = False

    def _run(self) -> bool:
        """For a bounded number of rounds. Gives whether nothing is ready any more."""
        ready, self._budget = self.ready, _ROUNDS
        hooks, self.is_current = sys.get_asyncgen_hooks(), True
        set_running_loop(self)
        sys.set_asyncgen_hooks(self._note_generator, self._finalize_generator)
        try:
            while ready and self._budget > 0:
                self._budget -= 1
                if self._budget < _ROUNDS - 10 and not any(map(Handle.is_progress, ready)):
                    self._budget -= _IDLE_ROUND_COST
                for _ in range(len(ready)):
                    handle = ready.popleft()
                    if handle.callback is not None:
                        try:
                            if carried in handle.context:
                                handle.context.run(run_handle, handle.callback, *handle.args)
                            else:
                                handle.context.run(handle.callback, *handle.args)
                        except (SystemExit, KeyboardInterrupt):
                            pass  # The task that raised it keeps it too, for whoever awaits that.
                        except BaseException as error:
                            message = "A callback of a workflow's event loop failed."
                            self.call_exception_handler({"message": message, "exception": error})
        finally:
            sys.set_asyncgen_hooks(*hooks)
            set_running_loop(self._shared)
            self.is_current = False
        return not ready

    def count_afresh(self) -> None:
        """Replay gave an outcome without coming to rest. Count rounds as if it had."""
        self._budget, self._spins = _ROUNDS - 1, 0

    def next_timer(self) -> Timer | None:
        timers = self.timers
        while timers and timers[0].callback is None:
            heapq.heappop(timers)
        return timers[0] if timers else None

    def open_timers(self) -> list[Timer]:
        return sorted(timer for timer in self.timers if timer.callback is not None)

    def fire(self, timer: Timer) -> None:
        self.now = max(self.now, timer.deadline)
        self._make_ready(Handle(timer.callback, timer.args, timer.context))
        timer.cancel()

    def shut_down(self, main: asyncio.Task[Any]) -> None:
        """Unwind every task and async generator, here and now, and close."""
        for _ in range(MAX_CATCHES):
            if self.tasks or not main.done():
                for task in (*self.tasks, main):
                    task.cancel()
            elif self._generators:
                generators, self._generators = self._generators, None
                for generator, context in tuple(generators.items()):
                    context.run(self.create_task, generator.aclose())
            else:
                break
            self._run()
        self._is_closed, self._owner = True, None
        self.ready.clear()
        self.timers.clear()

    def note_cancelled_group(self) -> None:
        if self.observer is not None:
            self.observer.make_aware()

    def _note_generator(self, generator: AsyncGenerator[Any, Any]) -> None:
        if self._generators is None:
            self._generators = WeakKeyDictionary()
        self._generators[generator] = copy_context()

    def _finalize_generator(self, generator: AsyncGenerator[Any, Any]) -> None:
        if running_loop() is self and not collector.is_collecting_here():
            self.create_task(generator.aclose())

    # The rest is asyncio's interface.

    def time(self) -> float:
        return self.now

    def call_soon(self, callback: Any, *args: Any, context: Any = None) -> Any:
        handle = Handle(callback, args, context)
        if self.observer is None or not self.observer.holds_back(handle):
            self.ready.append(handle)
        if not self.is_current:
            self._is_held = False
            if not self.is_driven and self._owner is not None:
                self._owner.post(do_nothing)
        return handle

    def call_soon_threadsafe(
        self, callback: Any, *args: Any, context: Context | None = None
    ) -> Any:
        handle = Handle(callback, args, context)

        def arrive() -> None:
            if args and isinstance(args[0], Future) and args[0] in self.executor_calls:
                self.executor_calls[args[0]] = handle
            else:
                self._make_ready(handle)

        if (owner := self._owner) is not None:
            owner.post(arrive)
        return handle

    def call_later(self, delay: float, callback: Any, *args: Any, context: Any = None) -> Any:
        return self.call_at(self.now + delay, callback, *args, context=context)

    def call_at(self, when: float, callback: Any, *args: Any, context: Any = None) -> Any:
        if when - self.now < _SHORTEST_TIMER:
            # Polling with a timeout of zero would otherwise keep the clock from ever moving.
            self.zero_timers += 1
            when = self.now + _SHORTEST_TIMER * 2 ** min(self.zero_timers // 10, 16)
        timer = Timer(callback, args, context)
        timer.deadline, timer.set_at, timer.number = when, self.now, self._next_number()
        timer.is_timeout = callback is not do_nothing and sleeping_future(callback, args) is None
        heapq.heappush(self.timers, timer)
        self.has_had_timers = True
        if self._owner is not None:
            self._owner.note_timer(timer)
        return timer

    def create_future(self) -> asyncio.Future[Any]:
        future = Future(loop=self)
        future.number = self._next_number()
        if is_wrapping_a_future(sys._getframe(1)):
            self.executor_calls[future] = None
        return future

    def create_task(self, coro: Any, **options: Any) -> Task:
        # A task that began at once would begin at another point than its history says.
        options.pop("eager_start", None)
        if options.get("context") is None:
            carry_on()
        task = Task(coro, loop=self, **options)
        task.number = self._next_number()
        parent = getattr(asyncio.current_task(self), "path", "")
        # Counted among those of one function, so that adding other tasks renames none.
        name = getattr(coro, "__name__", "")
        siblings = self._siblings = self._siblings or Counter()
        family = current_scope.get(), parent, name
        task.path = f"{parent}/{name}:{siblings[family]}".lstrip("/")
        siblings[family] += 1
        self.tasks[task] = None
        task.add_done_callback(self._forget_task)
        if self.observer is not None:
            self.observer.note_task(task)
        return task

    def _forget_task(self, task: asyncio.Task[Any]) -> None:
        del self.tasks[task]
        if error_of(task) is not None:
            self.failed_tasks.append(task)

    def run_in_executor(self, executor: Any, func: Any, *args: Any) -> asyncio.Future[Any]:
        return self.await_thread(self._shared.submit(executor, partial(func, *args)))

    def await_thread(self, source: Any) -> asyncio.Future[Any]:
        """`asyncio.wrap_future`, which would not yield if its source happened to be done."""
        future = self.create_future()
        self.executor_calls[future] = None
        source.add_done_callback(lambda _: self.call_soon_threadsafe(copy_outcome, future, source))
        return future

    def _next_number(self) -> int:
        self._last_number += 1
        return self._last_number

    def is_running(self) -> bool:
        return not self._is_closed

    def is_closed(self) -> bool:
        return self._is_closed

    def get_debug(self) -> bool:
        return False

    def get_task_factory(self) -> None:
        return None

    def get_exception_handler(self) -> None:
        return None

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        # Tasks that were cut off in mid-flight complain when they are collected.
        error = context.get("exception")
        if not self._is_closed or isinstance(error, Exception):
            self._shared.call_exception_handler(context)


def _io_method(name: str) -> Callable[..., Any]:
    return lambda loop, *args, **options: loop._owner.do_io(name, *args, **options)


for _name in _IO_METHODS:
    setattr(WorkflowLoop, _name, _io_method(_name))
