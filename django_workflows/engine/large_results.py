"""Large results stay in the database, but for the moment in which workflow code is given them.

Workflow code may keep every value, so a passage that kept every text would hold its history twice.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from .records import Record

LARGE = 4096
"""A result with a longer text than this is large."""
_PIECE = 4_000_000


def drop_if_large(record: Record) -> None:
    """Only for a committed result. If the row is sent again, the commit leaves it as it is."""
    if (size := len(record.result_json or "")) > LARGE:
        record.result_size, record.result_json = size, None


def left_out(records: Iterable[Record]) -> Iterator[Record]:
    """Those whose results are not in memory, in the order in which replay asks for them."""
    missing = [each for each in records if each.is_left_out]
    return iter(sorted(missing, key=lambda each: each.sequence or 0))


def piece_from(first: Record, upcoming: Iterator[Record]) -> list[Record]:
    """The record, and as many of those that follow it as are worth reading together."""
    piece, size = [first], first.result_size
    while size < _PIECE and (record := next(upcoming, None)):
        if record is not first and (record.sequence or 0) >= (first.sequence or 0):
            piece.append(record)
            size += record.result_size
    return piece
