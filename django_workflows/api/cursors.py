"""Cursors: a few row numbers, as text that clients hand back unchanged."""

from __future__ import annotations

from contextlib import suppress

from django.utils.http import urlsafe_base64_decode, urlsafe_base64_encode

from .errors import InvalidCursor

_MAX_LENGTH = 200


def write_cursor(*numbers: int) -> str:
    return urlsafe_base64_encode(".".join(map(str, numbers)).encode())


def read_cursor(text: str, count: int) -> list[int]:
    """The `count` numbers that `write_cursor` was given."""
    with suppress(ValueError):
        numbers = [int(part) for part in urlsafe_base64_decode(text[:_MAX_LENGTH]).split(b".")]
        fits = len(numbers) == count and all(0 <= number < 2**63 for number in numbers)
        # Base64 and int() both skip characters, so only writing it again proves it whole.
        if fits and write_cursor(*numbers) == text:
            return numbers
    raise InvalidCursor(
        "This cursor does not come from this route. Send `nextCursor` unchanged, or leave the "
        "cursor out to get the first page."
    )
