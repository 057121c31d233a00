"""Text that any database column, log line or HTTP response can carry."""

from __future__ import annotations

import re

SURROGATE = re.compile("([\ud800-\udfff])")
_GAP = " [...] "


def clip(text: str, limit: int) -> str:
    """Drop the middle of a long text: a traceback or a message says most at its ends."""
    if len(text) <= limit:
        return text
    kept = (limit - len(_GAP)) // 2
    return text[:kept] + _GAP + text[-kept:]


def column_text(text: str, limit: int) -> str:
    """At most `limit` characters, with NUL and lone surrogates spelled out as escapes."""
    escaped = clip(text, limit).encode(errors="backslashreplace").decode().replace("\0", r"\x00")
    return clip(escaped, limit)
