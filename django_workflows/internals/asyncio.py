"""What the package uses of asyncio and anyio that they do not document.

A few of their modules do something that workflow code cannot allow, through a builtin such as
`set`. While `patched()` is in force those modules see a stand-in, which acts as the builtin does
except on a `PatchedLoop`. A task group that holds `Cancelled` is special on any loop, since a
callback's nested steps raise it too.
"""

from __future__ import annotations

import asyncio
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from contextvars import copy_context
from importlib import import_module
from threading import Lock
from types import FrameType
from typing import Any

from ..errors import Cancelled

set_running_loop = asyncio._set_running_loop
running_loop = asyncio._get_running_loop
"""None if there is none, where `get_running_loop` would raise."""

_END_SLEEP = asyncio.futures._set_result_unless_cancelled  # type: ignore[attr-defined]


def sleeping_future(callback: object, args: Sequence[Any]) -> asyncio.Future[Any] | None:
    """What `asyncio.sleep` awaits, if it set this timer."""
    return args[0] if callback is _END_SLEEP else None


def is_wrapping_a_future(frame: FrameType) -> bool:
    """Whether this caller of `create_future` will resolve it through `call_soon_threadsafe`."""
    return frame.f_code is asyncio.wrap_future.__code__


def copy_outcome(future: asyncio.Future[Any], source: Future[Any]) -> None:
    asyncio.futures._copy_future_state(source, future)  # type: ignore[attr-defined]


def error_of(future: asyncio.Future[Any]) -> BaseException | None:
    """`future.exception()`, but it never raises, nor marks the error as retrieved."""
    return future._exception


def is_unretrieved(future: asyncio.Future[Any]) -> bool:
    """Whether it has an error that nobody has asked for."""
    return future._log_traceback


def task_woken_by(done_callback: object) -> object:
    return getattr(done_callback, "__self__", None)


def raise_in(task: Any, error: BaseException) -> bool:
    """Raise this where the task waits. False if it does not, or waits for another task."""
    awaited = task._fut_waiter
    if awaited is None or awaited.done() or isinstance(awaited, asyncio.Task):
        return False
    awaited.set_exception(error)
    return True


class PatchedLoop(asyncio.AbstractEventLoop):
    """The base of the loops on which the patches take effect."""

    def note_cancelled_group(self) -> None:
        """A task group is about to raise `Cancelled` in the current task."""


class _OrderedSet(set[Any]):
    """Iterates in the order of insertion, rather than by address."""

    def __init__(self, items: Iterable[Any] = ()) -> None:
        self._order = dict.fromkeys(items)
        super().__init__(self._order)

    def add(self, item: Any) -> None:
        self._order[item] = None
        super().add(item)

    def discard(self, item: Any) -> None:
        self._order.pop(item, None)
        super().discard(item)

    def remove(self, item: Any) -> None:
        super().remove(item)
        self._order.pop(item, None)

    def pop(self) -> Any:
        self.remove(item := next(iter(self), None))
        return item

    def __iter__(self) -> Iterator[Any]:
        # Operators such as |= go round the methods above.
        order = self._order | dict.fromkeys(super().__iter__())
        return iter([item for item in order if item in self])


class _CancelledGroup(BaseExceptionGroup[BaseException], Cancelled):
    """Both `except Cancelled` and `except* Cancelled` catch it."""


def _new_set(*args: Any) -> set[Any]:
    return _OrderedSet(*args) if isinstance(running_loop(), PatchedLoop) else set(*args)


def _new_group(message: str, errors: Sequence[BaseException]) -> BaseException:
    is_cancel = any(isinstance(error, Cancelled) for error in errors)
    if is_cancel and isinstance(loop := running_loop(), PatchedLoop):
        loop.note_cancelled_group()
    return (_CancelledGroup if is_cancel else BaseExceptionGroup)(message, errors)


def _stand_in(builtin: type, make: Callable[..., Any]) -> type:
    class Meta(type):
        def __call__(cls, *args: Any) -> Any:
            return make(*args)

        def __instancecheck__(cls, instance: object) -> bool:
            return isinstance(instance, builtin)

    return Meta(builtin.__name__, (builtin,), {})


_SET = _stand_in(set, _new_set)
_GROUP = _stand_in(BaseExceptionGroup, _new_group)
_ANYIO = "anyio._backends._asyncio"

_lock = Lock()
_users = 0
_undo = ExitStack()
_has_anyio = False


@contextmanager
def patched() -> Iterator[None]:
    """May be entered many times, from any thread. The last exit restores everything."""
    global _users, _has_anyio
    with _lock:
        _users += 1
        if _users == 1:
            # as_completed() starts its coroutines, and wait() gives its futures, in a set's order.
            _shadow(asyncio.tasks, set=_SET)
            _shadow(asyncio.taskgroups, BaseExceptionGroup=_GROUP)
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _undo.close()
                _has_anyio = False


def patch_anyio() -> None:
    """Within `patched()`. A project may import anyio at any time, so call this before each use."""
    global _has_anyio
    if _has_anyio or "anyio" not in sys.modules:
        return
    with _lock:
        if _has_anyio or not _users:
            return
        _has_anyio, module = True, import_module(_ANYIO)
        # A cancel scope cancels the scopes inside it in a set's order.
        _shadow(module, set=_SET, BaseExceptionGroup=_GROUP)
        backend = module.AsyncIOBackend
        original = vars(backend)["run_sync_in_worker_thread"]

        # anyio has threads of its own, so the loop could not tell that it is waiting for one.
        async def run_sync(cls: type, function: Any, args: Any, *more: Any, **options: Any) -> Any:
            if not isinstance(loop := running_loop(), PatchedLoop):
                return await original.__func__(cls, function, args, *more, **options)
            return await loop.run_in_executor(None, copy_context().run, function, *args)

        backend.run_sync_in_worker_thread = classmethod(run_sync)
        _undo.callback(setattr, backend, "run_sync_in_worker_thread", original)


def _shadow(module: object, **names: object) -> None:
    for name, value in names.items():
        setattr(module, name, value)
        _undo.callback(delattr, module, name)
