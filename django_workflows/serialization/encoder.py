"""From any Python value to a tree of JSON data with type tags."""

from __future__ import annotations

import json
import math
import reprlib
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Iterable
from datetime import datetime, time
from decimal import Decimal
from enum import Enum
from typing import Any
from zoneinfo import ZoneInfo

from django.utils.functional import Promise
from django.utils.safestring import SafeString
from pydantic import AnyUrl, BaseModel, RootModel

from ..errors import UnreadableValue
from ..values.text import SURROGATE
from . import refusals
from .classes import class_path, name_type
from .decoder import FACTORIES, read_value
from .objects import take_apart
from .refusals import Refusal
from .types import TAG, TEXT_FORMS, Node, write_broken_text, write_clock

dump = json.JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":")).encode

# Python refuses to convert more than 4,300 decimal digits; hexadecimal has no such limit.
_MAX_DECIMAL_BITS = 14_000
# In a tuple, because freezegun replaces the names of these classes in every module.
_CLOCKS = (datetime, time)
_DICT_TAGS: dict[type, str] = {OrderedDict: "ordereddict", Counter: "counter"}
_FACTORY_NAMES = {id(factory): name for name, factory in FACTORIES.items()}
# Wrappers that libraries hand out in place of the plain value that users think they hold.
_STAND_INS: dict[str, Callable[[Any], Any]] = {
    "rest_framework.utils.serializer_helpers.ReturnDict": dict,
    "rest_framework.utils.serializer_helpers.ReturnList": list,
    "rest_framework.exceptions.ErrorDetail": str.__str__,
    "rest_framework.relations.Hyperlink": str.__str__,
    "freezegun.api.FakeDate": lambda day: day.__class__.__base__.fromordinal(day.toordinal()),
    "freezegun.api.FakeDatetime": lambda now: now.__class__.__base__.combine(now, now.timetz()),
}


class OutOfRoom(Exception):
    """The value's text is certain to be past the size limit."""


class Writer:
    """Writes one value. It counts a lower bound of the text's size, so as to give up early."""

    def __init__(self, room: int, max_depth: int, *, check_each: bool = False) -> None:
        self.room = room
        self.max_depth = max_depth
        self.check_each = check_each
        # Users' classes decide for themselves what is equal, so the caller must try it.
        self.met_classes = False
        self._open: set[int] = set()
        self._written: dict[tuple[int, int], tuple[Any, int, object]] = {}

    def write(self, value: Any) -> Any:
        kind = type(value)
        if kind is str:
            self._spend(len(value) + 2)
            return value if _is_sound(value) else write_broken_text(value)
        if kind is int:
            bits = value.bit_length()
            self._spend(bits // 4 + 1)
            return value if bits <= _MAX_DECIMAL_BITS else {TAG: "int", "value": hex(value)}
        self._spend(2)
        if value is None or kind is bool:
            return value
        if kind is float:
            if not math.isfinite(value):
                raise refusals.not_finite(value)
            return value
        if form := TEXT_FORMS.get(kind):
            if kind is Decimal and not value.is_finite():
                raise refusals.not_finite(value)
            if kind is ZoneInfo and not value.key:
                raise Refusal("is a ZoneInfo without a key. Make it with ZoneInfo(name).")
            if kind in (bytes, bytearray) and len(value) > self.room:
                raise OutOfRoom
            return self._tagged(form.tag, self.write(form.write(value)))
        if kind in _CLOCKS:
            self._spend(30)
            return write_clock(value)
        if kind is SafeString:
            return self._tagged("safe", self.write(str.__str__(value)))
        if issubclass(kind, Enum):
            return self._enum(value)
        return self._nested(value)

    def _spend(self, size: int) -> None:
        self.room -= size
        if self.room < 0:
            raise OutOfRoom

    def _tagged(self, tag: str, value: Any) -> Node:
        self._spend(20)
        return {TAG: tag, "value": value}

    def _nested(self, value: Any) -> Any:
        depth = len(self._open)
        if id(value) in self._open:
            raise Refusal("contains itself. Break the cycle, for example with an id.")
        # A shared part is written once but paid for each time, so that a small structure
        # with an enormous text is refused at once.
        if written := self._written.get((id(value), depth)):
            self._spend(written[1])
            return written[0]
        if (plain := _plain_equivalent(value)) is not value:
            return self.write(plain)
        if depth >= self.max_depth:
            raise refusals.too_deep(self.max_depth)
        room = self.room
        self._open.add(id(value))
        try:
            node = self._container(value)
        finally:
            self._open.remove(id(value))
        # Holding the value keeps its id from being reused.
        self._written[id(value), depth] = (node, room - self.room, value)
        return node

    def _container(self, value: Any) -> Any:
        kind = type(value)
        if kind is dict:
            return self._dict(value)
        if kind is list:
            return self._each(enumerate(value), _index)
        if kind is tuple:
            return self._tagged("tuple", self._each(enumerate(value), _index))
        if kind in _DICT_TAGS:
            return self._tagged(_DICT_TAGS[kind], self._dict(value))
        if kind is defaultdict and (factory := _FACTORY_NAMES.get(id(value.default_factory))):
            return self._tagged("defaultdict", self._dict(value)) | {"factory": factory}
        if issubclass(kind, AnyUrl):
            return self._instance("url", value) | {"value": self.write(str(value))}
        return self._record(value)

    def _each(self, items: Iterable[tuple[Any, Any]], place: Callable[[Any], str]) -> list[Any]:
        nodes = []
        for key, item in items:
            try:
                nodes.append(self.write(item))
            except Refusal as refusal:
                refusal.path.append(place(key))
                raise
        return nodes

    def _dict(self, value: dict[Any, Any]) -> Node:
        keys = self._each(enumerate(value), ".keys()[{}]".format)
        items = self._each(value.items(), _member)
        if TAG not in keys and all(type(key) is str for key in keys):
            return dict(zip(keys, items, strict=True))
        return self._tagged("dict", list(zip(keys, items, strict=True)))

    def _instance(self, tag: str, value: object) -> Node:
        try:
            name = name_type(type(value))
        except LookupError:
            raise refusals.unfindable(type(value)) from None
        self.met_classes = True
        self._spend(30 + len(name))
        return {TAG: tag, "class": name}

    def _enum(self, member: Enum) -> Node:
        node = self._instance("enum", member) | {"name": self.write(member.name)}
        try:
            node["value"] = self.write(member.value)
        except Refusal:
            # The name is enough to find a member.
            node["value"] = node["name"]
        return self._checked(node, member)

    def _record(self, value: Any) -> Node:
        if (parts := take_apart(value)) is None:
            raise refusals.unsupported(value)
        tag, sections = parts
        node = self._instance(tag, value)
        for section, attributes in sections.items():
            if attributes or section == "value":
                node[section] = self._dict(attributes)
        if isinstance(value, BaseModel):
            if unset := (sections["value"].keys() | sections["extra"]) - value.model_fields_set:
                node["unset"] = sorted(unset)
            if isinstance(value, RootModel):
                node["root"] = True
        return self._checked(node, value)

    def _checked(self, node: Node, value: object) -> Node:
        if self.check_each:
            try:
                copy = read_value(dump(node))
            except UnreadableValue as error:
                raise Refusal(f"could not be read back. {error}") from None
            if not are_equal(copy, value):
                raise refusals.unequal(value)
        return node


def are_equal(copy: object, value: object) -> bool:
    try:
        return bool(copy == value)
    except Exception:
        return False


def _plain_equivalent(value: Any) -> Any:
    kind = type(value)
    if kind is dict or kind is list or kind is tuple:
        return value
    if issubclass(kind, Promise):
        # Besides text, Django's lazy() can stand for any type.
        return value._proxy____cast()
    convert = _STAND_INS.get(class_path(kind))
    return convert(value) if convert else value


def _is_sound(text: str) -> bool:
    return text.isascii() or not SURROGATE.search(text)


def _index(position: int) -> str:
    return f"[{position}]"


def _member(key: object) -> str:
    if type(key) is str and key.isidentifier():
        return f".{key}"
    if isinstance(key, int) and key.bit_length() > _MAX_DECIMAL_BITS:
        return "[...]"
    return f"[{reprlib.repr(key)}]"
