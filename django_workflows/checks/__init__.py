"""System checks. Importing a module here registers its checks."""

from . import configuration, declared, definitions, schedules

__all__ = ["configuration", "declared", "definitions", "schedules"]
