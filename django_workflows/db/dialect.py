"""Pieces of SQL for statements that are written once and run on both databases.

Parameters are named. Rows travel in one JSON parameter, so a statement's text, and therefore its
plan, is the same for any number of them. Times travel as seconds since the epoch.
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
    def among(self, select: str) -> str:
        """Follows an indexed column: it is one of these values, each found through the index."""

    @abstractmethod
    def probe(self, table: str, columns: str, clauses: str, *, optional: bool = False) -> str:
        """Joins `p`: a few rows of `table`, looked up for each row on the left."""

    @abstractmethod
    def update(
        self, table: str, parameter: str, columns: Columns, values: Mapping[str, str], ids: str
    ) -> str:
        """Update the rows `ids`, aliased `t`, each from `r`, its entry in a JSON object by id."""

    @abstractmethod
    def together(self, reads: str, writes: Sequence[str], result: str) -> Statement:
        """Writes that all see the common tables `reads`. Only the last may change their rows."""


class PostgreSQL(Dialect):
    # Not clock_timestamp(), which no index can be searched by.
    now = "COALESCE(to_timestamp(%(now)s::float8), statement_timestamp())"
    # FOR UPDATE would block the foreign-key checks of senders.
    lock = "FOR NO KEY UPDATE SKIP LOCKED"

    def instant(self, seconds: str) -> str:
        return f"to_timestamp({seconds})"

    def seconds(self, instant: str) -> str:
        return f"date_part('epoch', {instant})"

    def rows(self, parameter: str, columns: Columns) -> str:
        return f"json_to_recordset(%({parameter})s::json) AS r({_declare(columns)})"

    def entries(self, parameter: str, columns: Columns) -> str:
        values = ", ".join(
            f"(value ->> '{name}')::{kind} AS {name}" for name, kind in columns.items()
        )
        return f"(SELECT key::bigint AS id, {values} FROM jsonb_each(%({parameter})s::jsonb)) r"

    def json_object(self, pairs: str) -> str:
        return f"json_build_object({pairs})::text"

    def among(self, select: str) -> str:
        return f"= ANY(ARRAY({select}))"

    def probe(self, table: str, columns: str, clauses: str, *, optional: bool = False) -> str:
        join = "LEFT JOIN" if optional else "JOIN"
        return f"{join} LATERAL (SELECT {columns} FROM {table} {clauses}) p ON true"

    def update(
        self, table: str, parameter: str, columns: Columns, values: Mapping[str, str], ids: str
    ) -> str:
        # No join, which a plan made for an empty table might do by scanning it.
        entry = f"jsonb_to_record(%({parameter})s::jsonb -> t.id::text) AS r({_declare(columns)})"
        return (
            f"UPDATE {table} t SET ({', '.join(values)}) = "
            f"(SELECT {', '.join(values.values())} FROM {entry}) "
            f"WHERE t.id {self.among(ids)} AND %({parameter})s::jsonb ? t.id::text"
        )

    def together(self, reads: str, writes: Sequence[str], result: str) -> Statement:
        parts = "".join(f", w{index} AS ({write})" for index, write in enumerate(writes))
        return (f"WITH {reads}{parts} {result}",)


class SQLite(Dialect):
    lock = ""

    def __init__(self) -> None:
        self.now = self.instant("%(now)s")

    def instant(self, seconds: str) -> str:
        micros = f"CAST(({seconds}) * 1e6 + 0.5 AS INTEGER)"
        return (
            f"(datetime({micros} / 1000000, 'unixepoch') || printf('.%%06d', {micros} %% 1000000))"
        )

    def seconds(self, instant: str) -> str:
        return f"(strftime('%%s', substr({instant}, 1, 19)) + ('0' || substr({instant}, 20)))"

    def rows(self, parameter: str, columns: Columns) -> str:
        return f"(SELECT {_extract(columns)} FROM json_each(%({parameter})s)) r"

    def entries(self, parameter: str, columns: Columns) -> str:
        return f"(SELECT key + 0 AS id, {_extract(columns)} FROM json_each(%({parameter})s)) r"

    def json_object(self, pairs: str) -> str:
        return f"json_object({pairs})"

    def among(self, select: str) -> str:
        return f"IN ({select})"

    def probe(self, table: str, columns: str, clauses: str, *, optional: bool = False) -> str:
        join = "LEFT JOIN" if optional else "CROSS JOIN"
        return f"{join} {table} p ON p.id IN (SELECT id FROM {table} {clauses})"

    def update(
        self, table: str, parameter: str, columns: Columns, values: Mapping[str, str], ids: str
    ) -> str:
        assignments = ", ".join(f"{column} = {value}" for column, value in values.items())
        return (
            f"UPDATE {table} AS t SET {assignments} FROM {self.entries(parameter, columns)} "
            f"WHERE t.id = r.id AND +t.id IN ({ids})"
        )

    def together(self, reads: str, writes: Sequence[str], result: str) -> Statement:
        return tuple(f"WITH {reads} {query}" for query in (result, *writes))


def _declare(columns: Columns) -> str:
    return ", ".join(f"{name} {kind}" for name, kind in columns.items())


def _extract(columns: Columns) -> str:
    return ", ".join(f"json_extract(value, '$.{name}') AS {name}" for name in columns)


DIALECTS: dict[str, Dialect] = {"postgresql": PostgreSQL(), "sqlite": SQLite()}
