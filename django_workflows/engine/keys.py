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


def is_in_callback(key: str) -> bool:
    return NEST in key and any(parse_key(each).kind == "do" for each in ancestors(key))


def repeated(label: str, repeats: int) -> str:
    """The key of a step whose label, such as `do:ship`, has been used so often before."""
    return f"{label}#{repeats}" if repeats else label


def split_repeat(key: str) -> tuple[str, int]:
    """The reverse of `repeated`."""
    label, mark, repeats = key.rpartition("#")
    return (label, int(repeats)) if mark and repeats.isdecimal() else (key, 0)
