"""From stored JSON back to Python values, or to plain JSON data."""

from __future__ import annotations

import json
import math
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable
from typing import Any

from django.utils.safestring import SafeString

from ..errors import UnreadableValue
from ..values.text import clip, column_text
from . import objects, types
from .types import TAG, Node

# What a stored defaultdict may call for a missing key.
FACTORIES: dict[str, Any] = {"None": None} | {
    factory.__name__: factory for factory in (dict, float, int, list, str, Counter)
}

_READERS: dict[str, Callable[[Node], Any]] = {
    **types.READERS,
    **objects.READERS,
    "tuple": lambda node: tuple(node["value"]),
    "dict": lambda node: dict(node["value"]),
    "ordereddict": lambda node: OrderedDict(node["value"]),
    "counter": lambda node: Counter(dict(node["value"])),
    "defaultdict": lambda node: defaultdict(FACTORIES[node["factory"]], node["value"]),
    "safe": lambda node: SafeString(str.__str__(node["value"])),
}


def _rebuild(node: Node) -> Any:
    return _READERS[node[TAG]](node) if TAG in node else node


def _strip(node: Node) -> Any:
    if TAG not in node:
        return node
    value = node["value"]
    match node[TAG]:
        case "dict":
            return {_key_text(key): item for key, item in value}
        case "text":
            return "".join(each if isinstance(each, str) else "\ufffd" for each in value)
        case "model" if "root" in node:
            return value["root"]
        case "model":
            return value | node.get("extra", {})
        case "namedtuple":
            return list(value.values())
    return value


def _key_text(key: Any) -> str:
    if isinstance(key, str):
        return key
    # Clipped, because keys inside keys have their quotes escaped again at every level.
    return clip(json.dumps(key, ensure_ascii=False), 5000)


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError("a number is not finite")
    return number


def _reader(hook: Callable[[Node], Any], **options: Any) -> Callable[[str], Any]:
    parse = json.JSONDecoder(object_hook=hook, parse_constant=_finite, **options).decode

    def read(text: str) -> Any:
        try:
            return parse(text)
        except UnreadableValue:
            raise
        except Exception as error:
            cause = column_text(f"{type(error).__name__}: {error}", 200)
            raise UnreadableValue(
                f"A stored value is damaged ({cause}). Restore its row, or restart the instance."
            ) from error

    return read


read_value = _reader(_rebuild)
read_plain = _reader(_strip, parse_float=_finite)
