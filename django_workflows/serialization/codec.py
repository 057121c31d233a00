"""Values as readable JSON text that gives them back equal and of the same type.

Plain JSON data, by far the most common, is recognised in one pass and left to pydantic's compiled
JSON code. Everything else, and every refusal, goes through `encoder.Writer`.
"""

from __future__ import annotations

from math import isfinite
from typing import Any

from pydantic_core import from_json, to_json

from ..conf import settings
from ..errors import UnreadableValue, ValueTooLarge
from . import refusals
from .decoder import read_plain, read_value
from .encoder import OutOfRoom, Writer, are_equal, dump
from .types import TAG

_QUOTED_TAG = f'"{TAG}"'
_NOT_READ = object()


def encode(value: Any, what: str = "value") -> str:
    """The text to store. `what` starts the path in the message of an `UnstorableValue`."""
    if value is None:
        return "null"
    return _plain_text(value) or _tagged_text(value, what)[0]


def freeze(value: Any, what: str = "value") -> tuple[str, Any]:
    """The text to store, and the value as a replay will give it."""
    if value is None:
        return "null", None
    if text := _plain_text(value):
        kind = type(value)
        return text, decode(text) if kind is dict or kind is list else value
    text, copy = _tagged_text(value, what)
    return text, decode(text) if copy is _NOT_READ else copy


def decode(text: str) -> Any:
    """Rebuild a stored value, or raise `UnreadableValue`. Imports nothing."""
    if text == "null":
        return None
    if _QUOTED_TAG not in text:
        try:
            return from_json(text, allow_inf_nan=False)
        except (ValueError, TypeError):
            pass  # Damaged, or deeper than this parser goes: the general reader tells which.
    return read_value(text)


def to_plain(text: str) -> Any:
    """A stored value as JSON data without type tags. It needs none of the value's classes."""
    return read_plain(text)


def _plain_text(value: Any) -> str | None:
    """The text of plain JSON data that is within the limits. None for anything else."""
    limits = settings()
    room = limits.MAX_VALUE_SIZE
    kind = type(value)
    if kind is str:
        if len(value) > room:
            return None
    elif kind is int:
        if value.bit_length() > 64:
            return None
    elif not _is_plain(value, room, limits.MAX_VALUE_DEPTH):
        return None
    try:
        data = to_json(value)
    except ValueError:  # A lone surrogate, or deeper than this serializer goes.
        return None
    return data.decode() if len(data) <= room else None


def _is_plain(value: Any, room: int, depth: int) -> bool:
    # Level by level and in one function, because a call for each container doubles the time.
    level = [value]
    while depth:
        below: list[Any] = []
        for item in level:
            kind = type(item)
            if kind is str:
                room -= len(item)
            elif kind is int:
                if item.bit_length() > 64:
                    return False
            elif kind is dict:
                for key in item:
                    if type(key) is not str:
                        return False
                    room -= len(key) + 4
                if room < 0 or TAG in item:
                    return False
                below += item.values()
            elif kind is list:
                room -= 2 * len(item)
                if room < 0:
                    return False
                below += item
            elif not (item is None or kind is bool or (kind is float and isfinite(item))):
                return False
        if not below:
            return room >= 0
        level = below
        depth -= 1
    return False


def _tagged_text(value: Any, what: str) -> tuple[str, Any]:
    """The text of any value, and its copy if one had to be made to check it."""
    limits = settings()
    room, depth = limits.MAX_VALUE_SIZE, limits.MAX_VALUE_DEPTH
    try:
        writer = Writer(room, depth)
        text = dump(writer.write(value))
        if len(text.encode()) > room:
            raise OutOfRoom
        if not writer.met_classes:
            return text, _NOT_READ
        try:
            if are_equal(copy := read_value(text), value):
                return text, copy
        except UnreadableValue:
            pass
        # A slower pass finds the part that is to blame.
        Writer(room, depth, check_each=True).write(value)
        raise refusals.unequal(value)
    except refusals.Refusal as refusal:
        raise refusal.explain(what) from None
    except OutOfRoom:
        raise refusals.too_large(what, room) from None
    except RecursionError:
        raise ValueTooLarge(f"{what} is nested too deeply for Python. Flatten it.") from None
