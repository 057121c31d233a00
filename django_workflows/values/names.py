"""The rules for names, labels and ids."""

from __future__ import annotations

import reprlib
from uuid import UUID

from django.utils.functional import Promise

from ..errors import InvalidInput, InvalidInstanceId, InvalidName
from .text import SURROGATE

MAX_LENGTH = 255
_MAX_INTEGER: int = 10**MAX_LENGTH


def check_workflow_name(name: object) -> str:
    text = check_url_segment(name, "workflow name", InvalidName)
    if text != text.strip():
        raise InvalidName(f"The workflow name {text!r} starts or ends with a space. Remove it.")
    return text


def check_step_name(name: object) -> str:
    if type(name) is not str or not 0 < len(name) <= MAX_LENGTH:
        name = _text(name, "step name", InvalidName)
    if ">" in name or "#" in name:
        raise InvalidName(
            f"The step name {name!r} contains '>' or '#', which mark nesting and repeats in step "
            "keys. Use another character, such as '-'."
        )
    if "\0" in name or (not name.isascii() and SURROGATE.search(name)):
        raise InvalidName(
            f"The step name {name!r} contains NUL or a lone surrogate, which a database cannot "
            "store. Remove it."
        )
    return name


def check_label(text: object, what: str) -> str:
    """Check an event type, event key, event id or queue; `what` says which."""
    return _printable(_id_as_text(text, what, InvalidName), what, InvalidName)


def clean_instance_id(id: object) -> str:
    what = "instance id"
    return check_url_segment(_id_as_text(id, what, InvalidInstanceId), what, InvalidInstanceId)


def _id_as_text(value: object, what: str, error: type[InvalidInput]) -> object:
    if isinstance(value, UUID):
        return str(value)
    if isinstance(value, int) and not isinstance(value, bool):
        if abs(value) >= _MAX_INTEGER:
            raise error(f"The {what} has more than {MAX_LENGTH} digits. Use a shorter one.")
        return int.__repr__(value)
    return value


def _text(value: object, what: str, error: type[InvalidInput]) -> str:
    if isinstance(value, Promise):
        raise error(f"The {what} is lazy text, which may change with the language. Give a str.")
    if not isinstance(value, str):
        raise error(f"The {what} must be text, not {type(value).__name__}. Give a str.")
    # Not str(value), which gives "Kind.PAID" for a member of a (str, Enum).
    text = str.__str__(value)
    if not text:
        raise error(f"The {what} is empty. Give 1 to {MAX_LENGTH} characters.")
    if len(text) > MAX_LENGTH:
        raise error(
            f"The {what} {reprlib.repr(text)} has {len(text):,} characters. "
            f"Shorten it to {MAX_LENGTH} or fewer."
        )
    return text


def _printable(value: object, what: str, error: type[InvalidInput]) -> str:
    text = _text(value, what, error)
    if not text.isprintable():
        culprit = next(character for character in text if not character.isprintable())
        raise error(f"The {what} {text!r} contains the unprintable {culprit!r}. Remove it.")
    return text


def check_url_segment(value: object, what: str, error: type[InvalidInput]) -> str:
    text = _printable(value, what, error)
    if "/" in text:
        raise error(
            f"The {what} {text!r} contains '/', but must fit in one part of a URL. "
            "Use another character, such as '-'."
        )
    if text in (".", ".."):
        raise error(f"The {what} {text!r} means a folder in a URL. Choose another.")
    return text
