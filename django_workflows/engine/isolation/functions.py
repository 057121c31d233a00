"""Naming a function so that another process can import it."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from contextlib import suppress
from pkgutil import resolve_name
from typing import Any

from ...errors import WorkflowUsageError


def path_of(function: Any) -> str:
    module, name = getattr(function, "__module__", None), getattr(function, "__qualname__", None)
    if inspect.ismethod(function) and isinstance(owner := function.__self__, type):
        # An inherited class method is named after the class that defines it.
        module, name = owner.__module__, f"{owner.__qualname__}.{function.__name__}"
    if module and name and module != "__main__":
        with suppress(ImportError, AttributeError, ValueError):
            if resolve_name(path := f"{module}:{name}") == function:
                return path
    raise WorkflowUsageError(
        f"isolate=True needs a function that another process can import, and {name or function!r} "
        "is not one. Define it at the top level of a module, not as a lambda, an inner function, "
        "an object's method or in __main__, and pass what it needs as arguments."
    )


def import_function(path: str) -> Callable[..., Any]:
    try:
        function: Callable[..., Any] = resolve_name(path)
    except Exception as error:
        raise WorkflowUsageError(
            f"The process of an isolated step cannot import {path}: {error!r}. If the code has "
            "changed since the runner started, restart the runner."
        ) from error
    return function
