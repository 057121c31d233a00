"""Building an error from its stored state, without calling its constructor."""

from __future__ import annotations

from contextlib import suppress
from functools import lru_cache
from types import BuiltinFunctionType, WrapperDescriptorType
from typing import Any

from django.core.exceptions import ValidationError as DjangoValidationError
from pydantic import ValidationError as PydanticValidationError
from pydantic_core import PydanticCustomError, PydanticKnownError

from ..values.text import column_text
from .classes import write_attributes

MAX_TEXT = 4000
# Set on an error whose own class was not found, so that storing it again keeps its name.
ORIGINAL_NAME = "_workflow_error_name"
_MESSAGE = "_workflow_error_message"


def message_of(value: object) -> str:
    try:
        return column_text(str.__str__(str(value)), MAX_TEXT)
    except Exception:
        return f"<unprintable {type(value).__name__}>"


def revive(
    classes: list[type],
    *,
    name: str,
    message: str,
    args: tuple[Any, ...],
    attributes: dict[str, Any],
    title: str,
    members: list[BaseException],
    issues: list[Any],
) -> BaseException:
    """An error of the first of `classes` that can be built, whose `str()` is `message`."""

    def build(cls: type[BaseException]) -> BaseException:
        if cls is PydanticValidationError:
            return PydanticValidationError.from_exception_data(title, [*map(_line_error, issues)])
        if issubclass(cls, BaseExceptionGroup):
            error = _allocate(cls, title, members)
        else:
            error = _allocate(cls)
        if args:
            vars(BaseException)["args"].__set__(error, args)
        _restore(error, attributes)
        if cls.__name__ != name:
            vars(error)[ORIGINAL_NAME] = name
        return error

    for cls in classes:
        try:
            error = build(cls)
        except Exception:
            continue
        # A built-in __str__ shows the args, which say the same even where they became text.
        shows_args = cls.__name__ == name and isinstance(cls.__str__, WrapperDescriptorType)
        if not shows_args and message_of(error) != message:
            # Its __str__ was lost with its class, or needs something that could not be stored.
            with suppress(Exception):
                error = build(_with_stored_message(cls))
                vars(error)[_MESSAGE] = message
        return error
    return Exception(message)


def _allocate(cls: type[BaseException], *args: Any) -> BaseException:
    """Use the built-in `__new__` that fits the class, skipping any written in Python."""
    for base in cls.__mro__:
        if isinstance(new := vars(base).get("__new__"), BuiltinFunctionType):
            with suppress(TypeError):
                error: BaseException = new(cls, *args)
                return error
    raise TypeError(f"{cls.__name__} cannot be built without its constructor.")


def _restore(error: BaseException, attributes: dict[str, Any]) -> None:
    if isinstance(error, UnicodeDecodeError | UnicodeEncodeError | UnicodeTranslateError):
        # Their __str__ is C code that reads object[start] without these checks.
        source = bytes if isinstance(error, UnicodeDecodeError) else str
        if not isinstance(attributes["object"], source) or attributes["start"] < 0:
            raise ValueError("The error does not describe a place in a text.")
    for name, value in attributes.items():
        with suppress(AttributeError, TypeError):  # A compiled class's slot may be read-only.
            write_attributes(error, {name: value})
    if isinstance(error, DjangoValidationError) and "message" in attributes:
        error.error_list = [error]


@lru_cache(maxsize=256)
def _with_stored_message(cls: Any) -> type[BaseException]:
    namespace = {
        "__module__": cls.__module__,
        "__qualname__": cls.__qualname__,
        "__str__": lambda self: vars(self)[_MESSAGE],
    }
    subclass: type[BaseException] = type(cls)(cls.__name__, (cls,), namespace)
    return subclass


def _line_error(issue: dict[str, Any]) -> Any:
    with suppress(KeyError, TypeError):
        if PydanticKnownError(issue["type"], issue.get("ctx")).message() == issue["msg"]:
            return issue
    return issue | {"type": PydanticCustomError(issue["type"], issue["msg"], issue.get("ctx"))}
