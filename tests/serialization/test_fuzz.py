"""Any text gives a value or one of our errors, and reading it imports and calls nothing."""

import json
import sys
import types
from contextlib import suppress
from datetime import timedelta

import pytest
from django.utils.functional import SimpleLazyObject
from hypothesis import given, settings
from hypothesis import strategies as st

from django_workflows.duration_parser import MAX_DURATION
from django_workflows.errors import InvalidDuration, UnreadableValue
from django_workflows.serialization.codec import decode, encode, to_plain
from django_workflows.serialization.exceptions import decode_error, describe_error, encode_error
from django_workflows.values.durations import parse_duration

from . import samples

CLASS_TAGS = ["dataclass", "model", "namedtuple", "enum", "url"]
TRAPS = [f"{__name__}.{name}" for name in ("Trap", "trap", "lazy", "lazy.Inner")]
TRAPS += ["colorsys_never_loaded.Thing", "this.Thing", "trap_module.Thing"]
calls = []


class Trap:
    def __new__(cls, *args, **kwargs):
        calls.append("new")

    def __class_getitem__(cls, item):
        calls.append("getitem")


def trap(*args):
    calls.append("function")


lazy = SimpleLazyObject(lambda: calls.append("lazy"))


@pytest.fixture(autouse=True, scope="module")
def trap_module():
    module = sys.modules["trap_module"] = types.ModuleType("trap_module")
    module.__getattr__ = lambda name: trap() if name == "Thing" else getattr(object(), name)
    yield
    del sys.modules["trap_module"]


def read_every_way(text):
    calls.clear()
    loaded = set(sys.modules)
    with suppress(UnreadableValue):
        decode(text)
    with suppress(UnreadableValue):
        json.dumps(to_plain(text), allow_nan=False)
    assert isinstance(decode_error(text), BaseException)
    assert [type(part) for part in describe_error(text).values()] == [str, str]
    assert calls == []
    # The standard library looks for a time zone in the tzdata package, where that is installed.
    assert {name.split(".")[0] for name in sys.modules.keys() - loaded} <= {"tzdata"}


def places(node):
    if isinstance(node, dict | list):
        for key in list(node) if isinstance(node, dict) else range(len(node)):
            yield node, key
            yield from places(node[key])


errors = st.one_of(
    samples.values.map(ValueError),
    st.just(UnicodeDecodeError("utf-8", b"\xff", 0, 1, "bad")),
    st.just(ExceptionGroup("all", [OSError(2, "Missing", "a.txt")])),
)
words = [*TRAPS, *CLASS_TAGS, "dict", "int", "text", "datetime", "builtins.SyntaxError"]


@st.composite
def damaged(draw):
    root = [json.loads(draw(samples.values.map(encode) | errors.map(encode_error)))]
    for _ in range(draw(st.integers(1, 3))):
        holder, key = draw(st.sampled_from(list(places(root))))
        holder[key] = draw(st.sampled_from(words).map(str) | samples.json_values)
    return json.dumps(root[0])


@settings(max_examples=400)
@given(damaged() | samples.texts)
def test_damaged_text_gives_a_value_or_our_error(text):
    read_every_way(text)


@pytest.mark.parametrize("path", TRAPS)
def test_a_stored_name_is_never_imported_or_called(path):
    for tag in CLASS_TAGS:
        for name in (path, [path, "builtins.int"], ["|", path, "None"]):
            text = json.dumps({"$type": tag, "class": name, "name": "A", "value": {}})
            with pytest.raises(UnreadableValue):
                decode(text)
            assert calls == []
            read_every_way(text)
    read_every_way(encode_error(KeyError()).replace("builtins.KeyError", path))


@pytest.mark.parametrize(
    "text",
    [
        "",
        "NaN",
        "[" * 10**6,
        "9" * 10**6,
        '{"$type":"tuple","value":' * 10**5,
        '{"$type":"timedelta","value":"' + "1" * 10**6 + 'x"}',
        '{"$type":"enum","class":"' + "a." * 10**6 + '"}',
        '{"$type":"datetime","value":"2026-01-01","zone":"../../nowhere"}',
        '{"$type":"dict","value":[[' * 60 + '"a"' + ",1]]}" * 60,
    ],
    ids=lambda text: text[:20],
)
def test_extreme_text_is_refused(text):
    with pytest.raises(UnreadableValue) as caught:
        decode(text)
    assert len(str(caught.value)) < 2000
    read_every_way(text)


pieces = st.sampled_from([*"0159.-+, \nPTYMWDHSe", "ms", "min", "days", "and", "9" * 30, "²"])


@settings(max_examples=500)
@given(st.lists(pieces, max_size=8).map("".join) | samples.hashables)
def test_any_input_gives_a_duration_or_our_error(value):
    with suppress(InvalidDuration):
        assert timedelta(0) <= parse_duration(value) <= MAX_DURATION
