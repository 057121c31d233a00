"""A value of each storable type. The stored rows name these classes, so they must not move."""

from collections import Counter, OrderedDict, defaultdict
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum
from ipaddress import ip_address
from pathlib import Path
from typing import NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

from django.utils.safestring import SafeString
from pydantic import BaseModel, HttpUrl


class Colour(Enum):
    RED = 1


class Point(NamedTuple):
    x: int
    y: int


@dataclass
class Order:
    total: Decimal
    colour: Colour


class Customer(BaseModel):
    name: str
    since: date


VALUES = {
    "json": [None, True, 2**80, 0.1, "nul \0 é 🙂", {"b": 1, "a": 2}],
    "keys": {1: "int", (2, 3): "tuple"},
    "lookalike": {"$type": "decimal", "value": "1"},
    "tuple": (1, (2,)),
    "named tuple": Point(1, 2),
    "ordered": OrderedDict(b=1, a=2),
    "counter": Counter("aab"),
    "default": defaultdict(list, a=[1]),
    "date": date(1999, 12, 31),
    "time": time(23, 59, 59, 1),
    "naive": datetime(1999, 1, 2, 3, 4),
    "utc": datetime(1999, 1, 2, 3, 4, tzinfo=UTC),
    "offset": datetime(1999, 1, 2, tzinfo=timezone(timedelta(hours=2))),
    "folded": datetime(1999, 10, 31, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Paris")),
    "timedelta": timedelta(days=-1, microseconds=1),
    "zone": ZoneInfo("Asia/Tokyo"),
    "bytes": b"\0\xff",
    "bytearray": bytearray(b"ab"),
    "decimal": Decimal("9.90"),
    "uuid": UUID(int=7),
    "path": Path("reports/a.csv"),
    "address": ip_address("2001:db8::1"),
    "safe": SafeString("<b>"),
    "url": HttpUrl("https://example.com/a"),
    "enum": Colour.RED,
    "dataclass": Order(Decimal("1.50"), Colour.RED),
    "model": Customer(name="Ada", since=date(1999, 1, 1)),
}


def describe(value):
    """A `repr` that is the same on every Python."""
    types = [type(each) for each in VALUES.values()]
    is_intact = repr(value) == repr(VALUES) and [type(each) for each in value.values()] == types
    return "VALUES" if is_intact else repr(value)
