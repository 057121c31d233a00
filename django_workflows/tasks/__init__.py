"""A backend for `django.tasks`.

This module imports nothing of it, because Celery and Huey import every app's `tasks` module, on
any version of Django.
"""

from __future__ import annotations

from importlib import import_module
from typing import Any

import django
from django.core.exceptions import ImproperlyConfigured

IS_OFFERED = django.VERSION >= (6, 0)


def __getattr__(name: str) -> Any:
    if name != "WorkflowBackend":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if not IS_OFFERED:
        raise ImproperlyConfigured(
            f"WorkflowBackend needs Django 6.0 or later, and this is {django.get_version()}."
        )
    return import_module(".backend", __name__).WorkflowBackend


def register_backends() -> None:
    """Define the workflows of the backends in `TASKS`, so that runners claim them."""
    if IS_OFFERED:
        import_module(".backend", __name__).register_backends()
