"""Naming classes, and finding them again among loaded modules without importing any."""

from __future__ import annotations

import operator
import sys
import typing
from contextlib import suppress
from functools import lru_cache, reduce
from types import GenericAlias, MemberDescriptorType, NoneType, UnionType
from typing import Any

from pydantic import BaseModel

from ..conf import settings
from ..errors import UnreadableValue
from ..values.text import column_text

_MAX_PATH_LENGTH = 500
_MAX_TYPE_PARTS = 50
_RELATED_DESCRIPTORS = "django.db.models.fields.related_descriptors"
# What may stand in a generic model's brackets, besides classes. Each spelling keeps its own name,
# because pydantic makes different classes of Box[int | None] and Box[Optional[int]].
_TYPING_FORMS: dict[str, Any] = {
    "None": None,
    "NoneType": NoneType,
    "...": ...,
    "|": UnionType,
    **{name: getattr(typing, name) for name in ("Union", "Literal", "List", "Dict", "Tuple")},
}
_GENERIC_BUILTINS = (list, dict, tuple)


def class_path(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"


def is_findable(cls: type) -> bool:
    return _loaded(class_path(cls)) is cls


def find_class(path: str) -> type | None:
    """The class that a stored path stands for today, following `MOVED_CLASSES`."""
    found = _loaded(_after_moves(path)) if len(path) <= _MAX_PATH_LENGTH else None
    # Not isinstance(), which would wake a lazy object by asking for its __class__.
    return found if issubclass(type(found), type) else None


def _after_moves(path: str) -> str:
    moves = dict(settings().MOVED_CLASSES)
    # Each entry applies once, so a chain of moves is followed and a loop ends.
    while matches := [old for old in moves if f"{path}.".startswith(f"{old}.")]:
        old = max(matches, key=len)
        path = moves.pop(old) + path.removeprefix(old)
    return path


def _loaded(path: str) -> Any:
    module, names = path, list[str]()
    while module:
        module, _, name = module.rpartition(".")
        names.insert(0, name)
        found = sys.modules.get(module)
        for name in names:
            found = _member(found, name)
        if found is not None:
            return found
    return None


def _member(holder: Any, name: str) -> Any:
    """Read a namespace directly: getattr() would run a module's lazy imports."""
    if name == "RelatedObjectDoesNotExist" and type(holder).__module__ == _RELATED_DESCRIPTORS:
        # Django makes this class on first use.
        return getattr(holder, name, None)
    try:
        return object.__getattribute__(holder, "__dict__").get(name)
    except AttributeError:
        return None


def name_type(annotation: Any) -> Any:
    """A class's path, or `[origin, *arguments]` for a generic. `LookupError` if it has none."""
    for name, form in _TYPING_FORMS.items():
        if annotation is form:
            return name
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Literal and all(type(each) in (str, int, bool) for each in arguments):
        return ["Literal", *arguments]
    if origin in _GENERIC_BUILTINS and not isinstance(annotation, GenericAlias):
        return [origin.__name__.title(), *map(name_type, arguments)]
    if origin in (typing.Union, UnionType, *_GENERIC_BUILTINS):
        return [name_type(origin), *map(name_type, arguments)]
    if not isinstance(annotation, type):
        raise LookupError(annotation)
    generic = getattr(annotation, "__pydantic_generic_metadata__", None)
    if generic and generic["origin"]:
        return [name_type(generic["origin"]), *map(name_type, generic["args"])]
    if not is_findable(annotation):
        raise LookupError(annotation)
    return class_path(annotation)


def find_type(name: Any) -> Any:
    """The reverse of `name_type`."""
    if isinstance(name, str):
        if name in _TYPING_FORMS:
            return _TYPING_FORMS[name]
        if found := find_class(name):
            return found
        raise missing_class(name, "is not in any loaded module")
    if str(name).count(",") > _MAX_TYPE_PARTS:
        raise ValueError("a generic class has too many arguments")
    origin = find_type(str.__str__(name[0]))
    if origin is typing.Literal:
        return origin[tuple(name[1:])]
    arguments = tuple(map(find_type, name[1:]))
    if origin is UnionType:
        return reduce(operator.or_, arguments)
    if name[0] in _TYPING_FORMS or origin in _GENERIC_BUILTINS or issubclass(origin, BaseModel):
        return origin[arguments]
    raise ValueError(f"{name[0]} takes no arguments")


def missing_class(name: object, problem: str) -> UnreadableValue:
    path = column_text(str(name), _MAX_PATH_LENGTH)
    return UnreadableValue(
        f"A stored value has the class {path}, which {problem}. If the class has moved, map its "
        f'old path in WORKFLOWS["MOVED_CLASSES"]: {{"{path}": "new.module.Name"}}. Its module must '
        "be imported at start-up, for example by a workflows module."
    )


@lru_cache(maxsize=1024)
def _slots(cls: type) -> dict[str, MemberDescriptorType]:
    return {
        name: member
        for base in reversed(cls.__mro__)
        for name, member in vars(base).items()
        if type(member) is MemberDescriptorType and not name.startswith("__")
    }


def read_attributes(instance: object) -> dict[str, Any]:
    """What an object holds in its slots and its `__dict__`, past any property."""
    cls: type = type(instance)
    attributes = {}
    for name, slot in _slots(cls).items():
        with suppress(AttributeError):
            attributes[name] = slot.__get__(instance)
    if cls.__dictoffset__:
        attributes.update(vars(instance))
    return attributes


def write_attributes(instance: object, attributes: dict[str, Any]) -> None:
    """The reverse of `read_attributes`. It runs none of the class's code, frozen or not."""
    cls: type = type(instance)
    slots = _slots(cls)
    for name, value in attributes.items():
        if name in slots:
            slots[name].__set__(instance, value)
        elif cls.__dictoffset__:
            vars(instance)[name] = value
