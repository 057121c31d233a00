"""Serializer fields for the package's own kinds of value."""

from __future__ import annotations

from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from pydantic_core import to_json
from rest_framework import serializers
from rest_framework.fields import SkipField, empty

from ..errors import InvalidInput, UnreadableValue
from ..models import Status
from ..models.lifecycle import clean_status
from ..serialization.codec import to_plain
from ..values.instants import as_aware
from ..values.names import check_label


class Verbatim(serializers.CharField):
    """An instance id or a cursor. Its reader checks it, and refuses with a code of its own."""

    def run_validation(self, data: Any = empty) -> Any:
        return super().run_validation(data) if data is empty or data is None else data


class Label(serializers.CharField):
    """An event's type, key or id."""

    def __init__(self, what: str, **options: Any) -> None:
        super().__init__(trim_whitespace=False, **options)
        self.what = what

    def to_internal_value(self, data: Any) -> str:
        return _checked(check_label, data, self.what)


class InstanceStatus(serializers.ChoiceField):
    def __init__(self, **options: Any) -> None:
        super().__init__(Status.values, **options)

    def to_internal_value(self, data: Any) -> str:
        return _checked(clean_status, data)


class Value(serializers.JSONField):
    """Any JSON, null included. It is written from a stored text."""

    def run_validation(self, data: Any = empty) -> Any:
        if data is empty:
            return None
        if rb"\u0000" in to_json(data).replace(rb"\\", b""):
            raise serializers.ValidationError(
                "It contains NUL, which most text columns refuse. Remove it, or send base64."
            )
        return data

    def to_representation(self, value: Any) -> Any:
        try:
            return to_plain(value)
        except UnreadableValue as error:
            # One damaged row must not take down the page that it is on.
            return {"$unreadable": str(error)}


class Params(Value):
    """A value that the OpenAPI schema describes by the workflows' own types."""


class Instant(serializers.DateTimeField):
    """UTC, whatever the project's time zone and DRF's date format."""

    def to_representation(self, value: datetime) -> str:
        moment = as_aware(value).astimezone(UTC)
        return moment.isoformat(timespec="microseconds").replace("+00:00", "Z")


class LeftOutIfNone:
    """For a field whose key is absent, not null, when there is nothing to show."""

    def get_attribute(self, instance: Any) -> Any:
        if (value := super().get_attribute(instance)) is None:  # type: ignore[misc]
            raise SkipField
        return value


class OptionalValue(LeftOutIfNone, Value):
    pass


def _checked(check: Callable[..., str], *args: Any) -> str:
    try:
        return check(*args)
    except InvalidInput as error:
        raise serializers.ValidationError(str(error)) from None
