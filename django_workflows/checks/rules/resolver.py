"""Telling what a name in a function's source stands for, without running any of its code."""

from __future__ import annotations

import builtins
import random
import sys
from contextlib import suppress
from enum import IntEnum
from inspect import getattr_static
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from django.db.models import Manager, Model, QuerySet
from django.db.models.manager import ManagerDescriptor

from ...definitions.workflow import Workflow
from .hazards import MODEL, QUERYSET, WORKFLOW


class Drift(IntEnum):
    """Whether a value may differ on replay."""

    NONE = 0
    REPORTED = 1
    UNREPORTED = 2
    """It comes from `event.timestamp`, which does no harm until it steers the workflow."""


class Meaning(NamedTuple):
    name: str = ""
    """A dotted name, in which `()` marks an instance. Empty if unknown."""
    target: Any = None
    """The module, class or function itself, or the syntax of a local function."""
    drift: Drift = Drift.NONE

    def attribute(self, name: str) -> Meaning:
        if isinstance(self.target, ModuleType | type):
            value = getattr_static(self.target, name, None)
            found = meaning_of(value)
            # Compiled functions are better known by the way to them than by their own names.
            is_known = found.target is not None or (value is not None and not callable(value))
            if found.name == QUERYSET or (is_known and isinstance(self.target, ModuleType)):
                return found
        if self.name == MODEL and name == "objects":
            return Meaning(QUERYSET)
        return Meaning(self.name and f"{self.name}.{name}", drift=self.drift)


def meaning_of(value: Any) -> Meaning:
    # By type alone: isinstance() would wake a lazy object.
    kind = type(value)
    if value is None:
        return Meaning()
    if issubclass(kind, ModuleType):
        return Meaning(value.__name__, value)
    if issubclass(kind, type):
        return Meaning(MODEL if issubclass(value, Model) else _dotted(value), value)
    if issubclass(kind, Manager | ManagerDescriptor | QuerySet):
        return Meaning(QUERYSET)
    if issubclass(kind, Workflow):
        return Meaning(WORKFLOW)
    if kind in (BuiltinFunctionType, MethodType):
        return Meaning(_of_method(value))
    if kind is FunctionType:
        return Meaning(_dotted(value), value)
    return Meaning(f"{_dotted(kind)}()")


def meaning_of_import(dotted: str) -> Meaning:
    """Of an import inside a function, which may not have run yet."""
    module, _, name = dotted.rpartition(".")
    if dotted in sys.modules:
        return meaning_of(sys.modules[dotted])
    return (
        meaning_of(sys.modules[module]).attribute(name)
        if module in sys.modules
        else Meaning(dotted)
    )


def free_value(function: FunctionType, name: str) -> Any:
    """What a name that the function does not bind holds now."""
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    if name in cells:
        with suppress(ValueError):
            return cells[name].cell_contents
        return None
    return function.__globals__.get(name, getattr(builtins, name, None))


def _of_method(method: Any) -> str:
    owner = method.__self__
    if issubclass(type(owner), random.Random):
        return f"random.{method.__name__}"
    return f"{meaning_of(owner).name}.{method.__name__}"


def _dotted(named: Any) -> str:
    return f"{named.__module__}.{named.__qualname__}"
