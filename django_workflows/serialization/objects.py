"""Taking users' classes apart and putting them together again.

An instance is rebuilt from its state. Its constructor, `__post_init__` and validators ran when it
was first made, and a second run could change it.
"""

from __future__ import annotations

import dataclasses
import functools
import inspect
from collections.abc import Callable
from enum import Enum, Flag
from typing import Any

from django.utils.functional import cached_property
from pydantic import AnyUrl, BaseModel, RootModel
from pydantic_core import PydanticUndefined

from ..errors import UnreadableValue
from .classes import class_path, find_type, missing_class, read_attributes, write_attributes
from .types import Node

_CACHES = (functools.cached_property, cached_property)


def is_named_tuple(cls: type) -> bool:
    return issubclass(cls, tuple) and hasattr(cls, "_fields")


def take_apart(value: Any) -> tuple[str, dict[str, dict[str, Any]]] | None:
    """The tag of a record and its attributes, by section. None for any other value."""
    cls = type(value)
    if issubclass(cls, BaseModel):
        return "model", {
            **_sections(cls, vars(value), cls.model_fields),
            "extra": value.__pydantic_extra__ or {},
            "private": value.__pydantic_private__ or {},
        }
    if dataclasses.is_dataclass(cls):
        return "dataclass", _sections(cls, read_attributes(value), cls.__dataclass_fields__)
    if is_named_tuple(cls):
        return "namedtuple", {"value": dict(zip(value._fields, value, strict=True))}
    return None


def _sections(
    cls: type, attributes: dict[str, Any], fields: dict[str, Any]
) -> dict[str, dict[str, Any]]:
    declared, others = {}, {}
    for name, value in attributes.items():
        if name in fields:
            declared[name] = value
        elif name != "__orig_class__" and not isinstance(
            inspect.getattr_static(cls, name, None), _CACHES
        ):
            others[name] = value
    return {"value": declared, "attributes": others}


def _class_of(node: Node, kind: str, fits: Callable[[Any], bool]) -> Any:
    cls = find_type(node["class"])
    if not isinstance(cls, type) or not fits(cls):
        raise missing_class(node["class"], f"is not {kind} now")
    return cls


def _new_field(cls: type, name: str) -> UnreadableValue:
    return UnreadableValue(
        f"A stored {class_path(cls)} has no {name!r}, which the class now requires. Give the field "
        'a default, or point WORKFLOWS["MOVED_CLASSES"] at a class with the old fields.'
    )


def _read_dataclass(node: Node) -> Any:
    cls = _class_of(node, "a dataclass", dataclasses.is_dataclass)
    stored, state = node["value"], {}
    for field in dataclasses.fields(cls):
        if field.name in stored:
            state[field.name] = stored[field.name]
        elif _keeps_own_state(cls, field.name):
            continue
        elif field.default_factory is not dataclasses.MISSING:
            state[field.name] = field.default_factory()
        elif field.default is not dataclasses.MISSING:
            state[field.name] = field.default
        elif field.init:
            raise _new_field(cls, field.name)
    instance = object.__new__(cls)
    write_attributes(instance, state | node.get("attributes", {}))
    return instance


def _keeps_own_state(cls: type, name: str) -> bool:
    member = inspect.getattr_static(cls, name, None)
    return inspect.isdatadescriptor(member) and not inspect.ismemberdescriptor(member)


def _read_model(node: Node) -> Any:
    cls = _class_of(node, "a pydantic model", lambda cls: issubclass(cls, BaseModel))
    stored, extra = node["value"], node.get("extra", {})
    fields: dict[str, Any] = {}
    for name, field in cls.model_fields.items():
        if name in stored:
            fields[name] = stored[name]
        elif field.is_required():
            raise _new_field(cls, name)
        else:
            fields[name] = field.get_default(call_default_factory=True, validated_data=fields)
    private = node.get("private", {})
    for name, attribute in cls.__private_attributes__.items():
        if name in private:
            continue
        if attribute.default_factory:
            private[name] = attribute.default_factory()
        elif attribute.default is not PydanticUndefined:
            private[name] = attribute.get_default()
    state = {
        "__dict__": fields | node.get("attributes", {}),
        "__pydantic_fields_set__": {*(stored.keys() & fields), *extra} - {*node.get("unset", ())},
        "__pydantic_extra__": extra if extra or cls.model_config.get("extra") == "allow" else None,
        "__pydantic_private__": private if cls.__private_attributes__ else None,
    }
    model = object.__new__(cls)
    base: Any = RootModel if issubclass(cls, RootModel) else BaseModel
    base.__setstate__(model, state)
    return model


def _read_named_tuple(node: Node) -> Any:
    cls = _class_of(node, "a named tuple", is_named_tuple)
    fields = cls._field_defaults | node["value"]
    for name in cls._fields:
        if name not in fields:
            raise _new_field(cls, name)
    return tuple.__new__(cls, [fields[name] for name in cls._fields])


def _read_enum(node: Node) -> Any:
    cls = _class_of(node, "an enum", lambda cls: issubclass(cls, Enum))
    # The name comes first, since auto() renumbers members when one is inserted.
    name, members = node["name"], cls.__members__
    if name in members:
        return members[name]
    if issubclass(cls, Flag):
        names = (name or "").split("|")
        if all(each in members for each in names):
            return functools.reduce(cls.__or__, [members[each] for each in names])
        return cls(int.__index__(node["value"]))
    for member in members.values():
        if member.value == node["value"]:
            return member
    raise UnreadableValue(
        f"A stored value is the member {name!r:.100} of {class_path(cls)}, which is gone. Put it "
        'back, or point WORKFLOWS["MOVED_CLASSES"] at an enum that has it.'
    )


def _read_url(node: Node) -> Any:
    return _class_of(node, "a URL type", lambda cls: issubclass(cls, AnyUrl))(node["value"])


READERS: dict[str, Callable[[Node], Any]] = {
    "dataclass": _read_dataclass,
    "model": _read_model,
    "namedtuple": _read_named_tuple,
    "enum": _read_enum,
    "url": _read_url,
}
