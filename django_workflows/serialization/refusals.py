"""Why a value cannot be stored, and what to store instead."""

from __future__ import annotations

from collections.abc import Awaitable, Iterable, Mapping, Set
from io import IOBase

from django.core.files import File
from django.db.models import Manager, Model, QuerySet
from pydantic import Secret, SecretBytes, SecretStr

from ..errors import UnstorableValue, ValueTooLarge
from ..values.text import column_text


class Refusal(Exception):
    """Travels up from a bad value; each container on the way adds its part of the path."""

    def __init__(self, reason: str, error: type[UnstorableValue] = UnstorableValue) -> None:
        self.reason = reason
        self.error = error
        self.path: list[str] = []

    def explain(self, what: str) -> UnstorableValue:
        path = column_text(what + "".join(reversed(self.path)), 200)
        return self.error(f"{path} {self.reason}")


def too_large(what: str, limit: int) -> ValueTooLarge:
    return ValueTooLarge(
        f"{what} is larger than {limit:,} bytes when stored. Keep the data in a model or in file "
        'storage and pass its key, or raise WORKFLOWS["MAX_VALUE_SIZE"].'
    )


def too_deep(limit: int) -> Refusal:
    return Refusal(
        f"is nested more than {limit} levels deep. "
        'Flatten it, or raise WORKFLOWS["MAX_VALUE_DEPTH"].',
        ValueTooLarge,
    )


def not_finite(value: object) -> Refusal:
    return Refusal(f"is {value}, not a finite number. Use None or text instead.")


def unfindable(cls: type) -> Refusal:
    return Refusal(
        f"has the class {cls.__qualname__}, which another process could not find by its name. "
        "Define it, and any type in its brackets, at the top level of a module."
    )


def unequal(value: object) -> Refusal:
    return Refusal(
        f"is a {type(value).__name__} that would not come back equal. Let its class compare by "
        "its fields (no eq=False), and keep all its state in them."
    )


_REMEDIES: list[tuple[type | tuple[type, ...], str]] = [
    ((set, frozenset), "its order differs between processes. Use sorted(...) instead."),
    (Model, "a model instance goes stale. Use its pk, and load it where it is needed."),
    (
        (QuerySet, Manager),
        'its rows go stale. Use their pks: list(rows.values_list("pk", flat=True)).',
    ),
    (
        (Secret, SecretStr, SecretBytes),
        "stored values are readable in the database. Read the secret inside the step instead.",
    ),
    (Awaitable, "it has not been awaited. Await it, and use its result."),
    ((IOBase, File), "a file cannot be stored. Save it in file storage and use its name."),
    (BaseException, "an error is not a value. Raise it, or use str(...)."),
    (memoryview, "it only points at its data. Use bytes(...) instead."),
    *[
        (base, f"it would come back as a plain {base.__name__}. Use {base.__name__}(...) instead.")
        for base in (str, bytes, int, float, dict, list, tuple)
    ],
    (Mapping, "this type cannot be stored. Use dict(...) instead."),
    (Set, "this type cannot be stored. Use sorted(...) instead."),
    (Iterable, "this type cannot be stored. Use list(...) instead."),
]


def unsupported(value: object) -> Refusal:
    cls = type(value)
    remedy = next(
        (remedy for kinds, remedy in _REMEDIES if isinstance(value, kinds)),
        "this type cannot be stored. Use JSON values, a dataclass or a pydantic model.",
    )
    article = "an" if cls.__name__[:1].lower() in "aeio" else "a"
    return Refusal(f"is {article} {cls.__name__}: {remedy}")
