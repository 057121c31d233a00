"""Step keys, such as `all:parcels>branch:0>do:ship#1`."""

from __future__ import annotations

from typing import NamedTuple

NEST = ">"
UNDO = f"{NEST}undo:"


class KeyParts(NamedTuple):
    parent: str | None
    depth: int
    kind: str
    name: str


def parse_key(key: str) -> KeyParts:
    """Take any text apart as a key."""
    parent, _, last = key.rpartition(NEST)
    kind, _, name = last.partition(":")
    return KeyParts(parent or None, key.count(NEST), kind, name.partition("#")[0])


def ancestors(key: str) -> list[str]:
    """The keys of the steps and branches around this one, innermost first."""
    found = []
    while key := key.rpartition(NEST)[0]:
        found.append(key)
    return found
