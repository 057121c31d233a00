"""The base of this package's serializers."""

from __future__ import annotations

from functools import cache
from typing import Any, Self

from rest_framework import serializers


class Shape(serializers.Serializer[Any]):
    # Building a serializer copies all its fields, which costs more than using it. These calls
    # keep no state in it, so one of each class serves every request.
    @classmethod
    @cache
    def _shared(cls) -> Self:
        return cls()

    @classmethod
    def read(cls, data: Any) -> dict[str, Any]:
        """Validate a body or a query. No body at all counts as `{}`."""
        values: dict[str, Any] = cls._shared().run_validation({} if data is None else data)
        return values

    @classmethod
    def show(cls, instance: Any) -> dict[str, Any]:
        return cls._shared().to_representation(instance)
