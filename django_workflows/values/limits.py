"""`Limit` and `Rate`: how many instances of a workflow may go at once, and how often."""

from __future__ import annotations

import hashlib
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeAlias, TypeVar
from uuid import UUID

from ..errors import InvalidInput, InvalidParams, Issue
from .durations import Duration, parse_duration
from .text import column_text

KeyFunction: TypeAlias = Callable[[Any], str | int | UUID]

SHARED = ""
"""The key of every instance where there is no key function."""

_LONGEST_KEY = 100


@dataclass(frozen=True)
class Limit:
    """At most `n` instances execute at once, for each `key(payload)`.

    With `while_waiting`, an instance keeps its slot from its first step to its end.
    """

    n: int
    key: KeyFunction | None = None
    while_waiting: bool = False

    def __post_init__(self) -> None:
        _check("Limit", self.n, self.key)


@dataclass(frozen=True, init=False)
class Rate:
    """At most `n` instances begin in any span of `per`, for each `key(payload)`."""

    n: int
    per: timedelta
    key: KeyFunction | None

    def __init__(self, n: int, per: Duration, key: KeyFunction | None = None) -> None:
        _check("Rate", n, key)
        vars(self).update(n=n, per=parse_duration(per), key=key)
        if not self.per:
            raise InvalidInput("The period of a Rate must be longer than zero, such as '1 s'.")


Rule = TypeVar("Rule", Limit, Rate)


def check_rule(rule: object, kind: type[Rule], example: str) -> Rule | None:
    if rule is None or isinstance(rule, kind):
        return rule
    raise InvalidInput(f"{rule!r} is not a {kind.__name__}. Write, for example, {example}.")


def _check(kind: str, n: object, key: object) -> None:
    if type(n) is not int or n < 1:
        raise InvalidInput(f"A {kind} takes a whole number from 1, not {n!r}.")
    if key is not None and (not callable(key) or inspect.iscoroutinefunction(key)):
        raise InvalidInput(
            f"The key of a {kind} must be a plain function of the payload, such as "
            f"`lambda payload: payload['tenant']`, not {key!r}."
        )


def key_of(rule: Limit | Rate | None, payload: Any) -> str:
    """The payload's key, in a form that an index can hold."""
    if rule is None or rule.key is None:
        return SHARED
    try:
        key = rule.key(payload)
    except Exception as error:
        raise _refusal(rule, f"raised {error!r}") from error
    if isinstance(key, bool) or not isinstance(key, str | int | UUID):
        raise _refusal(rule, f"gave {type(key).__name__}, not text, an int or a UUID")
    text = str.__str__(key) if isinstance(key, str) else str(key)
    if 0 < len(text) <= _LONGEST_KEY and text.isprintable():
        return text
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()


def _refusal(rule: Limit | Rate, cause: str) -> InvalidParams:
    message = column_text(f"The key function of the workflow's {type(rule).__name__} {cause}", 500)
    return InvalidParams(
        f"{message}. Give params that it can find a key in.", [Issue(path="", message=message)]
    )
