"""JSON that people supply: in a request, in an admin form or on the command line."""

from __future__ import annotations

import json
import reprlib
from collections import Counter
from typing import Any

from pydantic_core import from_json

from ..errors import InvalidInput


def parse_json(data: str | bytes, source: str) -> Any:
    """The value, or `InvalidInput` with a message that begins with `source`."""
    try:
        text = data if isinstance(data, str) else data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        raise InvalidInput(f"{source} is not in UTF-8 (byte {error.start}). Convert it.") from None
    text = text.removeprefix("\ufeff")
    try:
        # Unlike Python's parser, pydantic's refuses lone surrogates and bounds the nesting.
        value = from_json(text.encode(errors="surrogatepass"), allow_inf_nan=False)
    except ValueError as error:
        raise InvalidInput(
            f"{source} is not JSON: {error}. Give one value, such as "
            """{"order": 7, "note": "text"}, with straight double quotes and no comments."""
        ) from None

    def refuse_repeats(pairs: list[tuple[str, Any]]) -> None:
        if len(dict(pairs)) < len(pairs):
            [(key, _count)] = Counter(key for key, _value in pairs).most_common(1)
            raise InvalidInput(
                f"{source} cannot be used: the key {reprlib.repr(key)} appears twice in one "
                "object. Remove one."
            )

    # Pydantic's parser would silently keep the last of them.
    json.loads(text, object_pairs_hook=refuse_repeats, parse_int=str)
    return value
