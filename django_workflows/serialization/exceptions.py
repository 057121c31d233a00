"""Errors as stored text, so that `except` takes the same branch on every passage.

A record holds an error's `name` and `message` for people, and for replay its `classes` (its own,
then its bases), `args` and `attributes`. Each of the latter is a *part*: `{"value": ...}` if it is
storable, `{"error": record}`, or a list, tuple or dict of parts. What is left becomes text.
"""

from __future__ import annotations

import json
import traceback
from contextlib import suppress
from itertools import islice
from typing import Any

from django.core.exceptions import ValidationError as DjangoValidationError
from django.db.models import QuerySet
from pydantic import ValidationError as PydanticValidationError

from ..errors import UnreadableValue
from ..values.text import clip, column_text
from .classes import class_path, find_class, is_findable, read_attributes
from .decoder import read_plain, read_value
from .encoder import Writer, dump
from .exception_builder import MAX_TEXT, ORIGINAL_NAME, message_of, revive
from .types import Node

_MAX_SIZE = 256 * 1024
_MAX_TRACEBACK = 32_000
_MAX_DEPTH = 20
_MAX_MEMBERS = 1000


def encode_error(error: BaseException) -> str:
    """The text to store for an error. Never raises."""
    try:
        return dump(_Packer().record(error, _MAX_DEPTH))
    except Exception:
        return dump(_heading(error) | {"args": [{"value": message_of(error)}]})


def decode_error(text: str) -> BaseException:
    """The error to raise for a stored text. Never raises."""
    try:
        return _unpack_record(json.loads(text))
    except Exception:
        return UnreadableValue("{name}: {message}".format_map(describe_error(text)))


def describe_error(text: str) -> dict[str, str]:
    """The `name` and `message` of a stored error."""
    try:
        record = json.loads(text)
        return {key: column_text(record[key], MAX_TEXT) for key in ("name", "message")}
    except Exception:
        return {"name": "UnreadableValue", "message": "The stored error is damaged."}


def format_traceback(error: BaseException) -> str:
    """The traceback with its causes, bounded and safe for a text column."""
    try:
        text = "".join(clip(part, MAX_TEXT) for part in traceback.format_exception(error))
    except Exception:
        frames = "".join(traceback.format_tb(error.__traceback__))
        text = f"{frames}{type(error).__name__}: {message_of(error)}\n"
    return column_text(text, _MAX_TRACEBACK)


def _heading(error: BaseException) -> Node:
    cls = type(error)
    return {
        "name": column_text(str(vars(error).get(ORIGINAL_NAME, cls.__name__)), 255),
        "message": message_of(error),
        "classes": [
            class_path(base)
            for base in cls.__mro__
            if issubclass(base, BaseException) and is_findable(base)
        ],
    }


def _attributes(error: BaseException) -> dict[str, Any]:
    own = vars(error)
    attributes = {
        name: value
        for name, value in read_attributes(error).items()
        # An empty slot of a built-in error reads as None, but a None put there shows in str().
        if value is not None or name in own or not isinstance(error, OSError | UnicodeError)
    }
    attributes.pop(ORIGINAL_NAME, None)
    if isinstance(error, AttributeError) and "obj" not in own:
        # Python attaches the whole object that lacked the attribute, secrets and all.
        attributes.pop("obj", None)
    if isinstance(error, DjangoValidationError) and "message" in own:
        attributes.pop("error_list", None)  # It holds only the error itself.
    if isinstance(error, BaseExceptionGroup):
        del attributes["message"], attributes["exceptions"]
    return attributes


class _Packer:
    """Packs one error. Its parts share one allowance, and get shorter once that is spent."""

    def __init__(self) -> None:
        self.room = _MAX_SIZE
        self.open: set[int] = set()
        self.member_classes: set[type] = set()

    def record(self, error: BaseException, depth: int) -> Node:
        record = _heading(error)
        self.room -= len(dump(record))
        self.open.add(id(error))
        args = error.args
        if isinstance(error, BaseExceptionGroup):
            record["title"] = column_text(error.message, MAX_TEXT)
            record["members"] = self._members(error, depth - 1)
            if len(args) == 2 and args[0] is error.message:
                args = ()  # They repeat the title and the members.
        elif isinstance(error, PydanticValidationError):
            record["title"] = column_text(error.title, MAX_TEXT)
            record["issues"] = self._parts(error.errors(include_url=False), depth)
        record["args"] = self._parts(args, depth)
        record["attributes"] = self._pairs(_attributes(error), depth)
        self.open.discard(id(error))
        return record

    def _members(self, group: BaseExceptionGroup[Any], depth: int) -> list[Node]:
        members: list[Node] = []
        for member in group.exceptions:
            while depth <= 0 and isinstance(member, BaseExceptionGroup):
                member = member.exceptions[0]
            # Past the allowance, one member of each class stays, for the sake of `except*`.
            if self.room > 0 or not members or type(member) not in self.member_classes:
                self.member_classes.add(type(member))
                members.append(self.record(member, depth))
        return members

    def _parts(self, values: Any, depth: int) -> list[Node]:
        return [
            self._part(value, depth - 1) for value in islice(values, _MAX_MEMBERS) if self.room > 0
        ]

    def _pairs(self, values: dict[Any, Any], depth: int) -> list[list[Node]]:
        return [
            [self._part(key, 0), self._part(value, depth - 1)]
            for key, value in islice(values.items(), _MAX_MEMBERS)
            if self.room > 0
        ]

    def _part(self, value: Any, depth: int) -> Node:
        self.room -= 16
        kind = type(value)
        may_descend = depth > 0 and id(value) not in self.open
        if issubclass(kind, BaseException) and may_descend:
            return {"error": self.record(value, depth)}
        # No part takes more than half of what is left, so a huge one starves no other.
        if (part := self._value(value, max(self.room // 2, 200))) is not None:
            return part
        if may_descend and issubclass(kind, dict | list | tuple):
            self.open.add(id(value))
            if issubclass(kind, dict):
                part = {"dict": self._pairs(value, depth)}
            else:
                part = {"list" if issubclass(kind, list) else "tuple": self._parts(value, depth)}
            self.open.discard(id(value))
            return part
        short = value[:MAX_TEXT] if kind is bytes else _as_text(value)
        return self._value(short, _MAX_SIZE) or {"value": None}

    def _value(self, value: Any, room: int) -> Node | None:
        writer = Writer(room, _MAX_DEPTH, check_each=True)
        with suppress(Exception):
            node = writer.write(value)
            if (size := len(dump(node).encode())) <= room:
                self.room -= size
                return {"value": node}
        # Wasted work costs a little too, which bounds the time as well as the size.
        self.room -= (room - max(writer.room, 0)) // 16
        return None


def _as_text(value: Any) -> str:
    # Printing a queryset would run its query, and a container here is too deep or too large.
    if issubclass(type(value), QuerySet | dict | list | tuple):
        return f"<{type(value).__name__}>"
    return message_of(value)


def _unpack_record(record: Node) -> BaseException:
    classes = [cls for cls in map(find_class, record["classes"]) if cls is not None]
    return revive(
        [cls for cls in classes if issubclass(cls, BaseException)],
        name=record["name"],
        message=record["message"],
        args=tuple(map(_unpack, record["args"])),
        attributes=_unpack({"dict": record.get("attributes", [])}),
        title=record.get("title", ""),
        members=[_unpack_record(member) for member in record.get("members", [])],
        issues=[_unpack(issue) for issue in record.get("issues", [])],
    )


def _unpack(part: Node) -> Any:
    match part:
        case {"error": record}:
            return _unpack_record(record)
        case {"list": parts}:
            return [_unpack(each) for each in parts]
        case {"tuple": parts}:
            return tuple(map(_unpack, parts))
        case {"dict": pairs}:
            return {_unpack(key): _unpack(value) for key, value in pairs}
    text = dump(part["value"])
    try:
        return read_value(text)
    except UnreadableValue:
        # Its class has moved, which must not change the branch that the error takes.
        return read_plain(text)
