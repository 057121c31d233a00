"""The async form of a method, named as Django names it: `astart` for `start`."""

from __future__ import annotations

from collections.abc import Callable, Coroutine
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

from asgiref.sync import sync_to_async

P = ParamSpec("P")
S = TypeVar("S")
T = TypeVar("T")


def async_method(
    method: Callable[Concatenate[S, P], T],
) -> Callable[Concatenate[S, P], Coroutine[Any, Any, T]]:
    @wraps(method)
    async def wrapper(self: S, /, *args: P.args, **kwargs: P.kwargs) -> T:
        result: T = await sync_to_async(getattr(self, method.__name__))(*args, **kwargs)
        return result

    wrapper.__name__ = f"a{method.__name__}"
    return wrapper


def alters_data(method: T) -> T:
    """Keep templates from calling it."""
    method.alters_data = True  # type: ignore[attr-defined]
    return method
