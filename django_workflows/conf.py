"""The `WORKFLOWS` setting: its keys, their defaults and their validation."""

from __future__ import annotations

from datetime import timedelta
from functools import cache
from typing import Annotated, Any

from django.conf import settings as django_settings
from django.core.exceptions import ImproperlyConfigured
from django.core.signals import setting_changed
from django.dispatch import receiver
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from .values.durations import parse_duration


def _longer_than_zero(value: timedelta) -> timedelta:
    if not value:
        raise ValueError("It must be longer than zero.")
    return value


Duration = Annotated[timedelta, BeforeValidator(lambda value: parse_duration(value))]
Interval = Annotated[Duration, AfterValidator(_longer_than_zero)]
Count = Annotated[int, Field(gt=0, strict=True)]

ENGINE_CONNECTIONS = 5
"""A runner's own, which it never lends."""


def _leaves_one(value: int) -> int:
    if value <= ENGINE_CONNECTIONS:
        raise ValueError(
            f"It must be at least {ENGINE_CONNECTIONS + 1}, since a runner needs "
            f"{ENGINE_CONNECTIONS} connections for itself."
        )
    return value


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    RUNNER_TIMEOUT: Interval = timedelta(seconds=10)
    POLL_INTERVAL: Interval = timedelta(seconds=1)
    MAX_CRASHES: Count = 3
    ASYNC_CONCURRENCY: Count = 1000
    MAX_CONNECTIONS: Annotated[Count, AfterValidator(_leaves_one)] = 20
    MAX_VALUE_SIZE: Count = 4 * 1024 * 1024
    MAX_VALUE_DEPTH: Count = 100
    MAX_STEPS: Count = 100_000
    CONTEXT: list[str] = []
    MOVED_CLASSES: dict[str, str] = {}
    RETENTION: Duration | None = None
    API_PERMISSION_CLASSES: list[str] | None = None


def read_settings() -> Settings:
    """Validate the project's `WORKFLOWS`; raises pydantic's `ValidationError`."""
    return Settings.model_validate(getattr(django_settings, "WORKFLOWS", {}))


@cache
def settings() -> Settings:
    try:
        return read_settings()
    except ValidationError as error:
        raise ImproperlyConfigured(f"The WORKFLOWS setting is invalid: {error}") from error


@receiver(setting_changed)
def _forget_settings(*, setting: str, **kwargs: Any) -> None:
    if setting == "WORKFLOWS":
        settings.cache_clear()
