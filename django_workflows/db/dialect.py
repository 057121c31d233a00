"""Pieces of SQL for statements that are written once and run on both databases.

Parameters are named. Rows travel in one JSON parameter, so a statement's text, and therefore its
plan, is the same for any number of them. Times travel as seconds since the epoch.
Each module in `backends` has a `Dialect` of its own.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Literal, TypeAlias

Columns: TypeAlias = Mapping[str, Literal["text", "bigint", "float8", "boolean"]]
Statement: TypeAlias = tuple[str, ...]
"""Queries that run as one atomic whole. The first gives the result."""


class Dialect(ABC):
    now: str
    """The database's clock."""
    true: str
    false: str
    """As Django writes them in an index's condition, which SQLite matches by its text."""

    lock: str
    """Ends a SELECT: locks its rows against writers, and leaves out those already locked."""

    @abstractmethod
    def instant(self, seconds: str) -> str: ...

    @abstractmethod
    def seconds(self, instant: str) -> str: ...

    @abstractmethod
    def rows(self, parameter: str, columns: Columns) -> str:
        """A table `r`, from a JSON list of objects."""

    @abstractmethod
    def entries(self, parameter: str, columns: Columns) -> str:
        """A table `r`, from a JSON object whose keys become the column `id`."""

    @abstractmethod
    def json_object(self, pairs: str) -> str:
        """JSON text, from names and values in turn."""

    @abstractmethod
    def size(self, text: str) -> str:
        """Its length in bytes."""

    @abstractmethod
    def among(self, select: str) -> str:
        """Follows an indexed column: it is one of these values, each found through the index."""

    @abstractmethod
    def probe(self, table: str, columns: str, clauses: str, *, optional: bool = False) -> str:
        """Joins `p`: a few rows of `table`, looked up for each row on the left."""

    @abstractmethod
    def next_group(self, table: str, where: str, after: Mapping[str, str]) -> str:
        """The id of the first row, by these indexed columns, that sorts after these values."""

    @abstractmethod
    def update(
        self, table: str, parameter: str, columns: Columns, values: Mapping[str, str], ids: str
    ) -> str:
        """Update the rows `ids`, aliased `t`, each from `r`, its entry in a JSON object by id."""

    @abstractmethod
    def together(self, reads: str, writes: Sequence[str], result: str) -> Statement:
        """Writes that all see the common tables `reads`. Only the last may change their rows."""
