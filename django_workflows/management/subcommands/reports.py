"""What a subcommand has to say, and how it looks in a terminal."""

from __future__ import annotations

from argparse import ArgumentParser
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from typing import Any, NamedTuple, TypeAlias

from django.utils import timezone
from tabulate import tabulate

from ...values.instants import as_aware
from ...values.text import clip

_WIDEST_CELL = 300


class Report(NamedTuple):
    data: Any
    text: str
    failure: str | None = None
    """Why the command must exit with 1, once the rest is printed."""


Subcommand: TypeAlias = tuple[Callable[[ArgumentParser], None], Callable[[dict[str, Any]], Report]]
"""What adds its arguments, and what runs it. The latter's docstring is its help."""


def table(rows: Iterable[Sequence[object]], *headers: str, right: int = 0) -> str:
    """The last `right` columns hold numbers."""
    cells = [[_cell(value) for value in row] for row in rows]
    align = ["left"] * (len(headers) - right) + ["right"] * right
    style = "simple" if headers else "plain"
    return tabulate(cells, headers, style, disable_numparse=True, colalign=align if cells else ())


def _cell(value: object) -> str:
    if isinstance(value, datetime):
        return f"{timezone.localtime(as_aware(value)):%Y-%m-%d %H:%M:%S %Z}"
    text = "" if value is None else clip(str(value), _WIDEST_CELL)
    # Users' text must not move the cursor, or start a line of its own.
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def sections(*parts: str) -> str:
    return "\n\n".join(filter(None, parts))
