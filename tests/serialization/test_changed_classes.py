"""Values stored by yesterday's code, read by today's."""

import json
from dataclasses import dataclass, field
from decimal import Decimal

import pydantic
import pytest

from django_workflows.errors import UnreadableValue
from django_workflows.serialization.codec import decode, encode, to_plain

from .samples import Access, Colour, Order, Point

SAMPLES = "tests.serialization.samples"
ORDER = Order(1, Decimal(2))
MOVED_ORDER = encode(ORDER).replace(SAMPLES, "shop.old")


@dataclass
class Grown:
    id: int
    note: str = "none"
    tags: list = field(default_factory=list)


class GrownModel(pydantic.BaseModel):
    id: int
    note: str = "none"
    tags: list = pydantic.Field(default_factory=list)
    _count: int = 0
    _seen: list = pydantic.PrivateAttr(default_factory=list)


def stored(tag, path, value, **more):
    return json.dumps({"$type": tag, "class": path, "value": value, **more})


def test_a_moved_class_is_named_with_the_remedy_and_still_renders():
    with pytest.raises(UnreadableValue, match=r'shop\.old\.Order.*WORKFLOWS\["MOVED_CLASSES"\]'):
        decode(MOVED_ORDER)
    assert to_plain(MOVED_ORDER) == {"id": 1, "total": "2"}


@pytest.mark.parametrize(
    "moves",
    [
        {"shop.old.Order": f"{SAMPLES}.Order"},
        {"shop.old": SAMPLES, "shop.ol": "wrong", "shop": "wrong"},
        {"shop.older.Sale": f"{SAMPLES}.Order", "shop.old.Order": "shop.older.Sale"},
    ],
)
def test_moves_of_classes_and_modules_are_followed(settings, moves):
    settings.WORKFLOWS = {"MOVED_CLASSES": moves}
    assert decode(MOVED_ORDER) == ORDER


def test_a_loop_of_moves_ends(settings):
    settings.WORKFLOWS = {"MOVED_CLASSES": {"shop.old": "shop.new", "shop.new": "shop.old"}}
    with pytest.raises(UnreadableValue):
        decode(MOVED_ORDER)


@pytest.mark.parametrize(("tag", "cls"), [("dataclass", Grown), ("model", GrownModel)])
def test_new_fields_take_their_defaults_and_removed_ones_are_dropped(tag, cls):
    path = f"{__name__}.{cls.__name__}"
    value = decode(stored(tag, path, {"id": 1, "removed": 2}))
    assert value == cls(id=1)
    assert not hasattr(value, "removed")
    with pytest.raises(UnreadableValue, match=r"has no 'id'.*a default"):
        decode(stored(tag, path, {}))


def test_a_named_tuple_is_matched_by_field_name():
    assert decode(stored("namedtuple", f"{SAMPLES}.Point", {"z": 9, "x": 1})) == Point(1, 0)


def test_an_enum_member_survives_renumbering_or_renaming():
    assert decode(stored("enum", f"{SAMPLES}.Colour", 99, name="RED")) is Colour.RED
    assert decode(stored("enum", f"{SAMPLES}.Colour", 1, name="CRIMSON")) is Colour.RED
    assert decode(stored("enum", f"{SAMPLES}.Access", 12, name="READ|WRITE")) is Access(3)
    with pytest.raises(UnreadableValue, match="'BLUE'"):
        decode(stored("enum", f"{SAMPLES}.Colour", 99, name="BLUE"))
