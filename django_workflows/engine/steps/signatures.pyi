"""The step calls as type checkers see them. `api.py` implements both classes at once."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from datetime import datetime
from typing import Any, Literal, NoReturn, TypeAlias, TypeVar, TypeVarTuple, overload

from ...definitions.workflow import Workflow
from ...values.durations import Duration
from ...values.retries import Retries
from ..waits import ReceivedEvent

_T = TypeVar("_T")
_P = TypeVar("_P")
_Item = TypeVar("_Item")
_Args = TypeVarTuple("_Args")

_Child: TypeAlias = Workflow[_P, _T] | str
_Params: TypeAlias = _P | Mapping[str, Any] | None

class Steps:
    def do(
        self,
        name: str,
        fn: Callable[[*_Args], _T],
        *args: *_Args,
        retries: Retries | None = None,
        timeout: Duration | None = None,
        undo: Callable[[_T], object] | None = None,
        isolate: bool = False,
    ) -> _T: ...
    def atomic(
        self,
        name: str,
        fn: Callable[[*_Args], _T],
        *args: *_Args,
        retries: Retries | None = None,
        timeout: Duration | None = None,
        undo: Callable[[_T], object] | None = None,
    ) -> _T: ...
    def sleep(self, name: str, duration: Duration) -> None: ...
    def sleep_until(self, name: str, when: datetime) -> None: ...
    def wait_for_event(
        self,
        name: str,
        *,
        type: str,
        key: object = None,
        timeout: Duration | None = None,
        on_consume: Callable[[ReceivedEvent], object] | None = None,
    ) -> ReceivedEvent: ...
    def now(self, name: str) -> datetime: ...
    def set_state(self, value: object) -> None: ...
    def patched(self, id: str) -> bool: ...
    def all(
        self, name: str, /, *branches: Callable[[], _T], limit: int | None = None
    ) -> list[_T]: ...
    def map(
        self,
        name: str,
        fn: Callable[[_Item], _T],
        items: Iterable[_Item],
        *,
        limit: int | None = 16,
    ) -> list[_T]: ...
    def race(self, name: str, /, *branches: Callable[[], _T]) -> _T: ...
    def any(self, name: str, /, *branches: Callable[[], _T]) -> _T: ...
    def start(
        self, name: str, child: _Child[_P, Any], params: _Params[_P] = None, *, id: object = None
    ) -> str: ...
    @overload
    def invoke(
        self, name: str, child: Workflow[_P, _T], params: _Params[_P] = None, *, id: object = None
    ) -> _T: ...
    @overload
    def invoke(self, name: str, child: str, params: object = None, *, id: object = None) -> Any: ...
    @overload
    def invoke_many(
        self,
        name: str,
        child: Workflow[_P, _T],
        params_list: Iterable[_Params[_P]],
        *,
        limit: int | None = None,
        return_exceptions: Literal[False] = False,
    ) -> list[_T]: ...
    @overload
    def invoke_many(
        self,
        name: str,
        child: _Child[_P, Any],
        params_list: Iterable[_Params[_P]],
        *,
        limit: int | None = None,
        return_exceptions: bool = False,
    ) -> list[Any]: ...
    def continue_as_new(self, params: object = None) -> NoReturn: ...

class AsyncSteps:
    @overload
    async def do(
        self,
        name: str,
        fn: Callable[[*_Args], Awaitable[_T]],
        *args: *_Args,
        retries: Retries | None = None,
        timeout: Duration | None = None,
        undo: Callable[[_T], object] | None = None,
        isolate: bool = False,
    ) -> _T: ...
    @overload
    async def do(
        self,
        name: str,
        fn: Callable[[*_Args], _T],
        *args: *_Args,
        retries: Retries | None = None,
        timeout: Duration | None = None,
        undo: Callable[[_T], object] | None = None,
        isolate: bool = False,
    ) -> _T: ...
    async def atomic(
        self,
        name: str,
        fn: Callable[[*_Args], _T],
        *args: *_Args,
        retries: Retries | None = None,
        timeout: Duration | None = None,
        undo: Callable[[_T], object] | None = None,
    ) -> _T: ...
    async def sleep(self, name: str, duration: Duration) -> None: ...
    async def sleep_until(self, name: str, when: datetime) -> None: ...
    async def wait_for_event(
        self,
        name: str,
        *,
        type: str,
        key: object = None,
        timeout: Duration | None = None,
        on_consume: Callable[[ReceivedEvent], object] | None = None,
    ) -> ReceivedEvent: ...
    async def now(self, name: str) -> datetime: ...
    def set_state(self, value: object) -> None: ...
    async def patched(self, id: str) -> bool: ...
    async def all(
        self, name: str, /, *branches: Callable[[], Awaitable[_T]], limit: int | None = None
    ) -> list[_T]: ...
    async def map(
        self,
        name: str,
        fn: Callable[[_Item], Awaitable[_T]],
        items: Iterable[_Item],
        *,
        limit: int | None = 16,
    ) -> list[_T]: ...
    async def race(self, name: str, /, *branches: Callable[[], Awaitable[_T]]) -> _T: ...
    async def any(self, name: str, /, *branches: Callable[[], Awaitable[_T]]) -> _T: ...
    async def start(
        self, name: str, child: _Child[_P, Any], params: _Params[_P] = None, *, id: object = None
    ) -> str: ...
    @overload
    async def invoke(
        self, name: str, child: Workflow[_P, _T], params: _Params[_P] = None, *, id: object = None
    ) -> _T: ...
    @overload
    async def invoke(
        self, name: str, child: str, params: object = None, *, id: object = None
    ) -> Any: ...
    @overload
    async def invoke_many(
        self,
        name: str,
        child: Workflow[_P, _T],
        params_list: Iterable[_Params[_P]],
        *,
        limit: int | None = None,
        return_exceptions: Literal[False] = False,
    ) -> list[_T]: ...
    @overload
    async def invoke_many(
        self,
        name: str,
        child: _Child[_P, Any],
        params_list: Iterable[_Params[_P]],
        *,
        limit: int | None = None,
        return_exceptions: bool = False,
    ) -> list[Any]: ...
    async def continue_as_new(self, params: object = None) -> NoReturn: ...
