"""Classes of the kinds that users store, and strategies that build values from them."""

import enum
from collections import Counter, OrderedDict, defaultdict
from dataclasses import dataclass, field
from datetime import UTC, datetime, time, timedelta, timezone
from decimal import Decimal
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar
from zoneinfo import ZoneInfo

import pydantic
from django.db import models
from django.utils.safestring import mark_safe
from hypothesis import strategies as st

T = TypeVar("T")


@dataclass
class Order:
    id: int
    total: Decimal


@dataclass(frozen=True, slots=True)
class Sealed:
    content: Any


@dataclass
class Doubled:
    amount: int
    label: str = field(init=False)

    def __post_init__(self):
        self.amount *= 2
        self.label = f"{self.amount} units"
        self.undeclared = (self.amount,)

    @cached_property
    def digits(self):
        return set(str(self.amount))


class Point(NamedTuple):
    x: Any
    y: Any = 0


class Colour(enum.Enum):
    RED = 1
    PAIR = (1, 2)
    OPAQUE = object()


class Access(enum.IntFlag):
    READ = 1
    WRITE = 2


class Size(models.TextChoices):
    SMALL = "s"
    LARGE = "l"


class Customer(pydantic.BaseModel, extra="allow"):
    name: str = pydantic.Field(alias="fullName")
    notes: Any = None
    _visits: int = pydantic.PrivateAttr(0)

    @pydantic.field_validator("name")
    @classmethod
    def greet(cls, name):
        return f"Dear {name}"


class Box(pydantic.BaseModel, Generic[T]):
    item: T


class Numbers(pydantic.RootModel[list[int]]):
    pass


def assert_same(copy, value):
    """Equal, and of the same type and order all the way down."""
    assert type(copy) is type(value)
    assert copy == value
    if isinstance(value, dict):
        assert_same(list(copy.items()), list(value.items()))
    elif isinstance(value, list | tuple):
        for pair in zip(copy, value, strict=True):
            assert_same(*pair)
    elif isinstance(value, pydantic.BaseModel):
        assert_same(copy.__getstate__(), value.__getstate__())
    elif isinstance(value, Sealed):
        assert_same(copy.content, value.content)
    elif isinstance(value, datetime | time):
        assert (copy.tzinfo, copy.fold) == (value.tzinfo, value.fold)
    elif isinstance(value, float | Decimal):
        assert repr(copy) == repr(value)


texts = st.one_of(
    st.text(st.characters(exclude_categories=())),
    st.sampled_from(["$type", "value", '"$type"', "\0", "\ud83d" + "\ude00", "tuple"]),
)
zones = st.sampled_from(
    [None, UTC, timezone(-timedelta(hours=3, minutes=30)), ZoneInfo("Europe/Paris")]
)
json_scalars = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(allow_nan=False, allow_infinity=False),
    texts,
)
json_values = st.recursive(
    json_scalars, lambda inner: st.lists(inner) | st.dictionaries(texts, inner), max_leaves=12
)
hashables = st.recursive(
    st.one_of(
        json_scalars,
        st.binary(),
        st.decimals(allow_nan=False, allow_infinity=False),
        st.uuids(),
        st.dates(),
        st.datetimes(timezones=zones),
        st.times(timezones=zones),
        st.timedeltas(),
        st.ip_addresses(),
        texts.map(mark_safe),
        st.sampled_from([*Colour, *Size, Path("a/b.txt"), ZoneInfo("Asia/Tokyo")]),
        st.integers(0, 15).map(Access),
    ),
    lambda inner: st.tuples(inner, inner) | inner.map(Sealed) | inner.map(Point),
    max_leaves=3,
)


def _containers(inner):
    dicts = st.dictionaries(texts | hashables, inner, max_size=3)
    return st.one_of(
        st.lists(inner, max_size=4),
        st.lists(inner, max_size=4).map(tuple),
        dicts,
        dicts.map(OrderedDict),
        dicts.map(lambda items: defaultdict(list, items)),
        st.builds(Sealed, inner),
        st.tuples(inner, inner).map(Point._make),
        st.builds(Box[Any], item=inner),
        st.builds(Customer, fullName=st.just("Ada"), notes=inner, other=inner),
    )


values = st.recursive(
    st.one_of(
        hashables,
        st.builds(Doubled, st.integers()),
        st.lists(st.integers()).map(Numbers),
        st.lists(hashables, max_size=3).map(Counter),
    ),
    _containers,
    max_leaves=10,
)
