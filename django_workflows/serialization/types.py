"""The stored forms of values that JSON lacks and that hold no other values.

A stored form is a JSON object: `{"$type": "decimal", "value": "9.99"}`.
"""

from __future__ import annotations

from base64 import b64decode, b64encode
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from ipaddress import IPv4Address, IPv6Address
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple, TypeAlias
from uuid import UUID
from zoneinfo import ZoneInfo

from django.utils.dateparse import parse_duration
from django.utils.duration import duration_iso_string

from ..values.text import SURROGATE

TAG = "$type"
Node: TypeAlias = dict[str, Any]


class TextForm(NamedTuple):
    tag: str
    write: Callable[[Any], str]
    read: Callable[[str], Any]


def _base64(data: bytes) -> str:
    return b64encode(data).decode()


def _read_timedelta(text: str) -> timedelta:
    if (duration := parse_duration(text)) is None:
        raise ValueError("not an ISO 8601 duration")
    return duration


TEXT_FORMS: dict[type, TextForm] = {
    bytes: TextForm("bytes", _base64, lambda text: b64decode(text, validate=True)),
    bytearray: TextForm("bytearray", _base64, lambda text: bytearray(b64decode(text))),
    Decimal: TextForm("decimal", str, Decimal),
    UUID: TextForm("uuid", str, UUID),
    date: TextForm("date", date.isoformat, date.fromisoformat),
    timedelta: TextForm("timedelta", duration_iso_string, _read_timedelta),
    ZoneInfo: TextForm("zone", str, ZoneInfo),
    type(Path()): TextForm("path", str, Path),
    PurePosixPath: TextForm("posixpath", str, PurePosixPath),
    IPv4Address: TextForm("ipv4", str, IPv4Address),
    IPv6Address: TextForm("ipv6", str, IPv6Address),
}


def write_clock(value: datetime | time) -> Node:
    node: Node = {TAG: "time" if isinstance(value, time) else "datetime"}
    node["value"] = value.isoformat()
    if isinstance(value.tzinfo, ZoneInfo) and value.tzinfo.key:
        node["zone"] = value.tzinfo.key
    if value.fold:
        node["fold"] = 1
    return node


def _read_clock(value: datetime | time, node: Node) -> datetime | time:
    if "zone" in node:
        value = value.replace(tzinfo=ZoneInfo(node["zone"]))
    return value.replace(fold=1) if "fold" in node else value


def write_broken_text(text: str) -> Node:
    """Keep lone surrogates as numbers: as JSON escapes, two in a row would fuse into one."""
    pieces = enumerate(SURROGATE.split(text))
    return {TAG: "text", "value": [ord(each) if at % 2 else each for at, each in pieces if each]}


def _read_broken_text(node: Node) -> str:
    return "".join(each if isinstance(each, str) else chr(each) for each in node["value"])


def _text_reader(form: TextForm) -> Callable[[Node], Any]:
    # Only text is read: Decimal() and its like take other shapes too.
    return lambda node: form.read(str.__str__(node["value"]))


READERS: dict[str, Callable[[Node], Any]] = {
    **{form.tag: _text_reader(form) for form in TEXT_FORMS.values()},
    "datetime": lambda node: _read_clock(datetime.fromisoformat(node["value"]), node),
    "time": lambda node: _read_clock(time.fromisoformat(node["value"]), node),
    "int": lambda node: int(node["value"], 16),
    "text": _read_broken_text,
}
