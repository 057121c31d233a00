"""The project's providers, and their values."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache
from typing import Any, TypeAlias

from django.core.exceptions import ImproperlyConfigured
from django.core.signals import setting_changed
from django.dispatch import receiver
from django.utils.module_loading import import_string

from ..conf import settings
from ..serialization.codec import decode, encode
from . import Provider
from .tenants import TenantSchema

Values: TypeAlias = dict[str, Any]
"""By the name of their provider."""

_TENANTS = "django_tenants"


@cache
def providers() -> dict[str, Provider]:
    """By name, in the order in which they are entered."""
    built_in: dict[str, Provider] = {_TENANTS: TenantSchema()} if TenantSchema.is_in_use() else {}
    return built_in | {path: _load(path) for path in settings().CONTEXT}


@receiver(setting_changed)
def _forget_providers(*, setting: str, **kwargs: Any) -> None:
    if setting == "WORKFLOWS":
        providers.cache_clear()


def _load(path: str) -> Provider:
    try:
        provider = import_string(path)()
    except Exception as error:
        raise ImproperlyConfigured(
            f"The context provider {path!r} cannot be loaded: {type(error).__name__}: {error}"
        ) from error
    if not isinstance(provider, Provider):
        raise ImproperlyConfigured(
            f"The context provider {path!r} needs the methods capture() and enter(value)."
        )
    return provider


def capture() -> Values:
    return {name: provider.capture() for name, provider in providers().items()}


@contextmanager
def entered(values: Values) -> Iterator[None]:
    with ExitStack() as stack:
        for name, value in values.items():
            manager = providers()[name].enter(value)
            if not isinstance(manager, AbstractContextManager):
                raise ImproperlyConfigured(
                    f"{name}.enter() gave {manager!r}. It must give a context manager."
                )
            stack.enter_context(manager)
        yield


def capture_stored() -> str | None:
    """The current values, as text for an instance's row or for another process."""
    values = {name: value for name, value in capture().items() if value is not None}
    if isinstance(tenants := providers().get(_TENANTS), TenantSchema):
        values[_TENANTS] = tenants.storable(values[_TENANTS])
    return encode(values, "context") if values else None


def from_stored(text: str | None) -> Values:
    """A provider that has been added since gets None."""
    stored = decode(text) if text else {}
    return {name: stored.get(name) for name in providers()}


def restored(text: str | None) -> AbstractContextManager[None]:
    return entered(from_stored(text))
