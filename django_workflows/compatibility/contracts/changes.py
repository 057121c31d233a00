"""One difference between two contracts, and how much it matters."""

from __future__ import annotations

from collections.abc import Iterable
from enum import IntEnum
from typing import NamedTuple


class Compatibility(IntEnum):
    COMPATIBLE = 0
    ADDITIVE = 1
    REQUIRES_MIGRATION = 2
    BREAKING = 3

    @property
    def label(self) -> str:
        return self.name.lower()


class Difference(NamedTuple):
    compatibility: Compatibility
    what: str

    def __str__(self) -> str:
        return f"{self.compatibility.label}: {self.what}"


def additive(what: str) -> Difference:
    return Difference(Compatibility.ADDITIVE, what)


def breaking(what: str) -> Difference:
    return Difference(Compatibility.BREAKING, what)


def worst(differences: Iterable[Difference]) -> Compatibility:
    return max((each.compatibility for each in differences), default=Compatibility.COMPATIBLE)
