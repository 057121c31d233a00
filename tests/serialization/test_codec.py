import io
import json
from collections import OrderedDict, defaultdict, deque
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import List, Literal, Optional  # noqa: UP035
from zoneinfo import ZoneInfo

import pydantic
import pytest
from django.contrib.auth.models import User
from django.utils.translation import gettext_lazy
from freezegun import freeze_time
from hypothesis import given, settings
from rest_framework import serializers

from django_workflows.errors import UnstorableValue, ValueTooLarge
from django_workflows.serialization.codec import decode, encode, freeze, to_plain

from . import samples
from .samples import Box, Colour, Customer, Doubled, Numbers, Order, Point, Sealed, assert_same


@settings(max_examples=300)
@given(samples.values | samples.json_values)
def test_every_storable_value_comes_back_equal_and_of_the_same_type(value):
    text, copy = freeze(value)
    assert text == encode(value)
    assert b"\0" not in text.encode()
    assert_same(copy, value)
    assert_same(decode(text), value)
    json.dumps(to_plain(text), allow_nan=False, ensure_ascii=False).encode()


@pytest.mark.parametrize(
    "value",
    [
        pytest.param([2**64, -(10**4000), 10**4299, -(10**5000), {10**5000: 1}], id="huge ints"),
        {"$type": "decimal", "value": "1"},
        [{"$type": "tuple", "value": [{"$type": None}]}],
        {1: "a", "1": "b", None: "c", (1, 2): "d"},
        datetime(2026, 10, 25, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Paris")),
        datetime(2026, 3, 29, 2, 30, tzinfo=ZoneInfo("Europe/Paris")),
        [timedelta.min, timedelta.max, timedelta(microseconds=-1)],
        bytearray(b"\0\xff"),
        pydantic.HttpUrl("https://example.com/a?b=c"),
        Box[int](item=1),
        Box[list[Order] | None](item=[Order(1, Decimal("1.50"))]),
        Box[Box[tuple[Literal["a"], ...]]](item={"item": ["a"]}),
        Box[None](item=None),
        Box[Optional[List[Order]]](item=None),  # noqa: UP006, UP045
        Box[Literal["a"] | None](item="a"),
    ],
)
def test_awkward_values_come_back(value):
    assert_same(decode(encode(value)), value)


def test_stored_text_is_readable_json():
    assert encode({"b": [1, 2.0, None], "a": "é"}) == '{"b":[1,2.0,null],"a":"é"}'
    assert json.loads(encode(Order(7, Decimal("9.90")))) == {
        "$type": "dataclass",
        "class": "tests.serialization.samples.Order",
        "value": {"id": 7, "total": {"$type": "decimal", "value": "9.90"}},
    }


def test_a_frozen_copy_shares_nothing_that_can_change():
    inner = [1]
    for value in ([inner, inner], (inner, inner)):
        copy = freeze(value)[1]
        copy[0].append(2)
        assert inner == copy[1] == [1]


def test_post_init_is_not_applied_twice_and_caches_are_left_out():
    value = Doubled(2)
    assert value.digits == {"4"}
    assert vars(freeze(value)[1]) == {"amount": 4, "label": "4 units", "undeclared": (4,)}


def test_a_model_keeps_all_its_state_and_is_not_validated_twice():
    customer = Customer(fullName="Ada", vip=(1,))
    customer._visits = 3
    copy = freeze(customer)[1]
    assert (copy.name, copy.vip, copy._visits) == ("Dear Ada", (1,), 3)
    assert copy.model_fields_set == {"name", "vip"}


def test_a_default_dict_keeps_its_factory():
    assert freeze(defaultdict(list))[1]["new"] == []


def test_a_time_parsed_by_pydantic_keeps_its_offset():
    value = Box[datetime](item="2026-01-01T10:00+02:00")
    assert freeze(value)[1].item.isoformat() == "2026-01-01T10:00:00+02:00"


def test_lazy_translations_become_text():
    assert_same(freeze({"a": gettext_lazy("Yes")})[1], {"a": "Yes"})
    assert_same(freeze(Sealed(gettext_lazy("Yes")))[1], Sealed("Yes"))


def test_serializer_output_becomes_plain_data():
    class Line(serializers.Serializer):
        sku = serializers.CharField()

    assert_same(freeze(Line([{"sku": "a"}], many=True).data)[1], [{"sku": "a"}])
    invalid = Line(data={})
    assert not invalid.is_valid()
    assert_same(freeze(invalid.errors)[1], {"sku": ["This field is required."]})


def test_times_are_storable_under_a_frozen_clock():
    real = datetime(2026, 5, 1, 12, tzinfo=UTC)
    with freeze_time(real):
        text = encode([datetime.now(UTC), date.today(), real])
    assert_same(decode(text), [real, real.date(), real])


@dataclass(eq=False)
class ByIdentity:
    x: int


class Name(str):
    pass


def local_instance():
    @dataclass
    class Local:
        pass

    return Local()


def cycle():
    items = []
    items.append({"again": items})
    return items


@pytest.mark.parametrize("store", [encode, freeze])
@pytest.mark.parametrize(
    ("value", "start", "remedy"),
    [
        ({"items": [0, 1, 2, {3}]}, "params.items[3] is a set", "sorted("),
        ({"a b": float("nan")}, "params['a b'] is nan", "None"),
        (float("-inf"), "params is -inf", "None"),
        (Order(1, Decimal("NaN")), "params.total is NaN", "None"),
        ({frozenset(): 1}, "params.keys()[0] is a frozenset", "sorted("),
        ((User(),), "params[0] is a User", "its pk"),
        ({"rows": User.objects.all()}, "params.rows is a QuerySet", "pks"),
        ([local_instance()], "params[0] has the class local_instance", "top level"),
        (Sealed([ByIdentity(1)]), "params.content[0] is a ByIdentity", "eq=False"),
        (Name("a"), "params is a Name", "str("),
        (defaultdict(lambda: 1), "params is a defaultdict", "dict("),
        (deque(), "params is a deque", "list("),
        (iter([]), "params is a list_iterator", "list("),
        (io.BytesIO(), "params is a BytesIO", "file storage"),
        (pydantic.SecretStr("hush"), "params is a SecretStr", "inside the step"),
        (object(), "params is an object", "dataclass"),
        (Order, "params is a type", "dataclass"),
        (cycle(), "params[0].again contains itself", "Break the cycle"),
    ],
    ids=lambda part: part if type(part) is str else "",
)
def test_a_refusal_names_the_path_and_the_remedy(store, value, start, remedy):
    with pytest.raises(UnstorableValue) as caught:
        store(value, "params")
    assert str(caught.value).startswith(start)
    assert remedy in str(caught.value)


@pytest.mark.parametrize("value", ["é" * 20, ["a\n"] * 9, (b"abc", Order(1, Decimal(2))), 10**30])
def test_the_size_limit_is_exact_in_bytes(settings, value):
    size = len(encode(value).encode())
    settings.WORKFLOWS = {"MAX_VALUE_SIZE": size}
    assert decode(encode(value)) == value
    settings.WORKFLOWS = {"MAX_VALUE_SIZE": size - 1}
    with pytest.raises(ValueTooLarge, match="MAX_VALUE_SIZE"):
        encode(value)


def test_the_default_size_limit_is_4_mib():
    largest = "x" * (4 * 1024 * 1024 - len('""'))
    assert freeze(largest)[1] == largest
    with pytest.raises(ValueTooLarge, match=r"^result is larger than 4,194,304 bytes"):
        freeze(largest + "x", "result")


def nest(wrap, times, value=1):
    for _ in range(times):
        value = wrap(value)
    return value


@pytest.mark.parametrize(
    "wrap",
    [lambda x: [x], lambda x: {"k": x}, lambda x: {1: x}, Sealed, lambda x: Box(item=x)],
)
def test_the_depth_limit_is_exact(wrap):
    assert freeze(nest(wrap, 100))[1] == nest(wrap, 100)
    for depth in (101, 2000):
        with pytest.raises(ValueTooLarge, match="MAX_VALUE_DEPTH"):
            encode(nest(wrap, depth))


def test_the_depth_limit_can_be_raised(settings):
    settings.WORKFLOWS = {"MAX_VALUE_DEPTH": 220}
    value = nest(lambda x: [x], 220)
    assert freeze(value)[1] == value


@pytest.mark.parametrize(
    "build",
    [
        lambda: nest(lambda x: [x, x], 90),
        lambda: nest(lambda x: {"a": x, "b": x}, 90),
        lambda: nest(lambda x: Point(x, x), 90),
        lambda: ["x" * 10**6] * 10**5,
        lambda: [b"x" * 10**6] * 10**5,
        lambda: [10**4000] * 10**6,
    ],
)
def test_a_small_structure_with_an_enormous_text_is_refused(build):
    with pytest.raises(ValueTooLarge, match="MAX_VALUE_SIZE"):
        encode(build())


@pytest.mark.parametrize(
    ("value", "plain"),
    [
        (Order(1, Decimal("1.10")), {"id": 1, "total": "1.10"}),
        ((b"hi", Colour.RED, Colour.OPAQUE, Point(1, 2)), ["aGk=", 1, "OPAQUE", [1, 2]]),
        (datetime(2026, 7, 1, tzinfo=ZoneInfo("Europe/Paris")), "2026-07-01T00:00:00+02:00"),
        (timedelta(minutes=90), "P0DT01H30M00S"),
        ({1: 1, None: 2, (1, 2): 3, Decimal(4): 4}, {"1": 1, "null": 2, "[1, 2]": 3, "4": 4}),
        (OrderedDict({"$type": "x"}), {"$type": "x"}),
        (Customer(fullName="A", vip=True), {"name": "Dear A", "notes": None, "vip": True}),
        (Numbers([1]), [1]),
        (["a\ud800"], ["a\ufffd"]),
    ],
)
def test_plain_data_has_no_tags(value, plain):
    assert_same(to_plain(encode(value)), plain)
