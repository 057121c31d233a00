import asyncio
import json
import subprocess
from dataclasses import dataclass
from decimal import Decimal
from urllib.error import HTTPError

import pydantic
import pytest
from django.contrib.auth.models import Group, Permission, User
from django.core.exceptions import ValidationError
from django.utils.translation import gettext_lazy
from hypothesis import given
from rest_framework.exceptions import ValidationError as ApiValidationError

from django_workflows.errors import InvalidParams, RetryAfter, StepTimeoutError
from django_workflows.serialization.exceptions import (
    decode_error,
    describe_error,
    encode_error,
    format_traceback,
)

from . import samples


class Declined(Exception):
    def __init__(self, *, code, detail=None):
        super().__init__(f"declined: {code}")
        self.code = code
        self.detail = detail


class Slotted(Exception):
    __slots__ = ("code", "unset")

    def __new__(cls, code, reason):
        return super().__new__(cls)

    def __init__(self, code, reason):
        self.code = code


@dataclass(frozen=True)
class Frozen(Exception):
    amount: Decimal


class AboutUser(Exception):
    def __init__(self, user):
        self.user = user

    def __str__(self):
        return f"{self.user.email} is blocked"


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError


class Batch(ExceptionGroup):
    def __new__(cls, errors, code):
        group = super().__new__(cls, "batch", errors)
        group.code = code
        return group


class Form(pydantic.BaseModel):
    age: int = pydantic.Field(gt=0)
    name: str
    email: str

    @pydantic.field_validator("email")
    @classmethod
    def refuse(cls, email):
        raise ValueError("no such {mailbox}")


def raised(fn, *args, **kwargs):
    with pytest.raises(Exception) as caught:  # noqa: PT011
        fn(*args, **kwargs)
    return caught.value


def replayed(error):
    text = encode_error(error)
    assert b"\0" not in text.encode()
    assert len(text.encode()) < 400_000
    return decode_error(text)


@pytest.mark.parametrize(
    ("error", "attributes"),
    [
        (Declined(code=51, detail=(Decimal(1),)), "code detail"),
        (Declined(code=None), "code detail"),
        (Slotted(3, "why"), "code"),
        (Frozen(Decimal(1)), "amount"),
        (KeyError(("a", 1)), ""),
        (ValueError("nul \0 and \ud800"), ""),
        (OSError("plain"), "errno filename"),
        (OSError(2, "Missing", "a.txt", None, "b.txt"), "errno strerror filename filename2"),
        (raised(b"a\xff".decode), "encoding object start end reason"),
        (raised("é".encode, "ascii"), "encoding object start end reason"),
        (raised(json.loads, "{"), "msg doc pos lineno"),
        (raised(compile, "a b", "file", "exec"), "msg filename lineno offset text"),
        (raised(getattr, 1, "missing"), "name"),
        (ImportError("no", name="a", path="b"), "msg name path"),
        (StopIteration(4), "value"),
        (SystemExit(3), "code"),
        (asyncio.CancelledError(), ""),
        (subprocess.CalledProcessError(2, ["ls"], b"out"), "returncode cmd stdout"),
        (HTTPError("https://example.com", 503, "Busy", {}, None), "code reason"),
        (User.DoesNotExist("none"), ""),
        (raised(lambda: Permission().content_type), ""),
        (ValidationError(gettext_lazy("Over %(n)s"), "max", {"n": 3}), "messages code params"),
        (ValidationError(["a", ValidationError("b", code="c")]), "messages"),
        (ValidationError({"age": ["low"], "name": ValidationError("bad")}), "message_dict"),
        (RetryAfter("5 s"), "delay"),
        (StepTimeoutError("late"), ""),
        (InvalidParams("bad", [{"path": "a", "message": "b"}]), "issues"),
    ],
    ids=lambda part: type(part).__name__,
)
def test_an_error_replays_with_its_class_args_text_and_attributes(error, attributes):
    for copy in (replayed(error), replayed(replayed(error))):
        assert type(copy) is type(error)
        assert copy.args == error.args
        assert str(copy) == str(error)
        for name in attributes.split():
            assert getattr(copy, name) == getattr(error, name)


@given(samples.values)
def test_any_storable_argument_and_attribute_is_kept(value):
    samples.assert_same(replayed(Declined(code=1, detail=value)).detail, value)
    samples.assert_same(replayed(LookupError(value)).args, (value,))


def test_the_text_starts_with_name_and_message():
    text = encode_error(Declined(code=51))
    assert text.startswith('{"name":"Declined","message":"declined: 51"')
    assert describe_error(text) == {"name": "Declined", "message": "declined: 51"}


def test_notes_are_kept():
    error = ValueError()
    error.add_note("order 7")
    assert replayed(error).__notes__ == ["order 7"]


def test_a_pydantic_error_keeps_its_issues():
    error = raised(Form, age=0, email="a")
    copy = replayed(error)
    assert type(copy) is pydantic.ValidationError
    assert str(copy) == str(error)
    assert copy.json() == error.json()


def test_an_api_error_keeps_its_details():
    copy = replayed(ApiValidationError({"age": ["low"]}))
    assert isinstance(copy, ApiValidationError)
    assert copy.detail == {"age": ["low"]}


def test_groups_keep_their_members():
    copy = replayed(ExceptionGroup("all", [Declined(code=1), Batch([KeyError("k")], 7)]))
    declined, batch = copy.exceptions
    assert (type(copy), copy.message, declined.code) == (ExceptionGroup, "all", 1)
    assert (type(batch), batch.code, repr(batch.exceptions)) == (Batch, 7, "(KeyError('k'),)")


def test_an_oversized_group_keeps_a_member_of_each_class():
    copy = replayed(ExceptionGroup("all", [ValueError("x" * 500)] * 5000 + [KeyError()]))
    assert {type(member) for member in copy.exceptions} == {ValueError, KeyError}


def test_a_deep_group_is_still_a_group():
    error = KeyError()
    for _ in range(60):
        error = ExceptionGroup("level", [error, error])
    assert isinstance(replayed(error), ExceptionGroup)


def test_what_cannot_be_stored_becomes_text_and_no_query_runs():
    copy = replayed(ValueError(1, Group(name="staff"), {"rows": User.objects.filter(pk=1), "n": 2}))
    assert type(copy) is ValueError
    assert copy.args == (1, "staff", {"rows": "<QuerySet>", "n": 2})


def test_the_message_survives_when_str_needs_what_was_lost():
    copy = replayed(AboutUser(User(email="a@example.com")))
    assert isinstance(copy, AboutUser)
    assert str(copy) == str(replayed(copy)) == "a@example.com is blocked"


def test_the_object_that_lacked_an_attribute_is_not_stored():
    assert "hush" not in encode_error(raised(getattr, {"password": "hush"}, "missing"))


def test_a_local_class_becomes_its_nearest_base_and_keeps_its_name():
    class Local(Declined):
        pass

    copy = replayed(Local(code=5))
    assert (type(copy), copy.code) == (Declined, 5)
    assert describe_error(encode_error(copy))["name"] == "Local"


def test_a_moved_class_falls_back_to_its_base_until_it_is_mapped(settings):
    text = encode_error(Declined(code=5)).replace(__name__, "shop.old")
    assert type(decode_error(text)) is Exception
    settings.WORKFLOWS = {"MOVED_CLASSES": {"shop.old": __name__}}
    assert type(decode_error(text)) is Declined


def test_an_attribute_whose_class_moved_becomes_plain_data():
    text = encode_error(Declined(code=samples.Point(1, 2))).replace(samples.__name__, "gone")
    assert decode_error(text).code == [1, 2]


def looped():
    error = ValueError([])
    error.args[0].append(error.args[0])
    error.itself = error
    return error


@pytest.mark.parametrize(
    "build",
    [
        lambda: ValueError("x" * 10**7),
        lambda: KeyError("\0\ud800" * 10**6),
        lambda: ValueError(*range(10**5)),
        lambda: ValueError(10**5000),
        lambda: Declined(code=1, detail=[[object()] * 1000] * 1000),
        lambda: raised((b"a" * 10**6 + b"\xff").decode),
        Unprintable,
        looped,
    ],
)
def test_huge_and_broken_errors_are_stored_within_bounds(build):
    error = build()
    assert type(replayed(error)) is type(error)
    assert len(describe_error(encode_error(error))["message"]) <= 4000
    trace = format_traceback(error)
    assert type(error).__name__ in trace
    assert len(trace) <= 32_000
    assert b"\0" not in trace.encode()


def test_a_huge_attribute_does_not_crowd_out_the_others():
    assert replayed(Declined(code="x" * 10**6, detail=7)).detail == 7


def test_a_traceback_shows_frames_and_causes():
    error = raised(json.loads, "{")
    error.__cause__ = KeyError("root cause")
    trace = format_traceback(error)
    assert "in raised" in trace
    assert "root cause" in trace
