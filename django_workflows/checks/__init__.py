"""System checks. Importing a module here registers its checks."""

from . import configuration, definitions

__all__ = ["configuration", "definitions"]
