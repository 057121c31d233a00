"""Tools for tests of users' workflows."""

from __future__ import annotations

from typing import TYPE_CHECKING

from django.utils.module_loading import import_string

if TYPE_CHECKING:
    from .harness import Harness
else:

    def __getattr__(name: str) -> object:
        # Pytest loads the plugin in this package before Django has loaded any models.
        if name != "Harness":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return import_string(f"{__name__}.harness.Harness")


__all__ = ["Harness"]
