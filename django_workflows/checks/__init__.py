"""System checks. Importing a module here registers its checks."""

from . import configuration, declared, definitions, rules, schedules

__all__ = ["configuration", "declared", "definitions", "rules", "schedules"]
