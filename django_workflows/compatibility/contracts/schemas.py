"""Comparing two JSON Schemas. A change is additive only if every value that fitted still fits."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any, TypeAlias

from .changes import Difference, additive, breaking, worst

Node: TypeAlias = dict[str, Any]

_PROSE = {"title", "description", "examples", "deprecated", "discriminator", "$defs"}
_MINIMUMS = {"minimum", "exclusiveMinimum", "minLength", "minItems", "minProperties"}
_MAXIMUMS = {"maximum", "exclusiveMaximum", "maxLength", "maxItems", "maxProperties"}
_MEMBERS = {"items": "[]", "additionalProperties": ".*", "propertyNames": " (keys)"}
_STRUCTURE = {"type", "enum", "properties", "required", "prefixItems", "default", *_MEMBERS}
_ANYTHING: Node = {}
_DECIMAL_PATTERN = "^(?!^[-+.]*$)"


def compare_schemas(where: str, old: Node | None, new: Node | None) -> list[Difference]:
    return list(dict.fromkeys(_Comparison(old or {}, new or {}).of(where, old or {}, new or {})))


class _Comparison:
    def __init__(self, old_root: Node, new_root: Node) -> None:
        self._old_root, self._new_root = old_root, new_root
        self._known: dict[tuple[int, int], list[Difference]] = {}

    def of(self, where: str, old: Node | bool, new: Node | bool) -> list[Difference]:
        if old is False or new is False:
            if old is new:
                return []
            return [
                additive(f"{where} is allowed") if old is False else breaking(f"{where} is refused")
            ]
        olds, news = _choices(old, self._old_root), _choices(new, self._new_root)
        if len(olds) == len(news) == 1:
            return self._of_pair(where, olds[0], news[0])
        found: list[Difference] = []
        unmatched = dict(enumerate(news))
        for choice in olds:
            trials = {
                index: self._of_pair(where, choice, each)
                for index, each in enumerate(news)
                if each.get("type") == choice.get("type")
            }
            if not trials:
                found.append(breaking(f"{where} no longer takes {_kind(choice)}"))
                continue
            best = min(trials, key=lambda index: (worst(trials[index]), len(trials[index])))
            unmatched.pop(best, None)
            found += trials[best]
        return found + [additive(f"{where} also takes {_kind(new)}") for new in unmatched.values()]

    def _of_pair(self, where: str, old: Node, new: Node) -> list[Difference]:
        # Once for each pair, which also ends the descent into a recursive type.
        pair = id(old), id(new)
        if pair not in self._known:
            self._known[pair] = []
            self._known[pair] = list(dict.fromkeys(self._differences(where, old, new)))
        return self._known[pair]

    def _differences(self, where: str, old: Node, new: Node) -> Iterator[Difference]:
        before, after = _values(old), _values(new)
        if old.get("type") != new.get("type") and (before is None or after is None):
            yield breaking(f"{where} changed from {_kind(old)} to {_kind(new)}")
            return
        yield from _enum_differences(where, before, after)
        yield from _limit_differences(where, old, new)
        yield from self._field_differences(where, old, new)
        for keyword, suffix in _MEMBERS.items():
            if keyword in old or keyword in new:
                yield from self.of(where + suffix, old.get(keyword, True), new.get(keyword, True))
        olds, news = old.get("prefixItems", []), new.get("prefixItems", [])
        if len(olds) != len(news):
            yield breaking(f"{where} changed from {len(olds)} to {len(news)} members")
        for index, members in enumerate(zip(olds, news, strict=False)):
            yield from self.of(f"{where}[{index}]", *members)

    def _field_differences(self, where: str, old: Node, new: Node) -> Iterator[Difference]:
        olds, news = old.get("properties", {}), new.get("properties", {})
        for name in olds | news:
            field = f"{where}.{name}"
            was_required, is_required = (name in each.get("required", ()) for each in (old, new))
            if name not in news:
                yield breaking(f"{field} was removed")
                continue
            if is_required and not was_required:
                yield breaking(f"{field} is newly required")
            elif name not in olds:
                yield additive(f"{field} was added, as an optional field")
            elif was_required and not is_required:
                yield additive(f"{field} became optional")
            elif olds[name].get("default") != news[name].get("default"):
                yield additive(f"{field} has another default")
            if name in olds:
                yield from self.of(field, olds[name], news[name])


def _choices(node: Node | bool, root: Node) -> list[Node]:
    """The members of a union, with references followed."""
    if isinstance(node, bool):
        return [_ANYTHING]
    if "$ref" in node:
        return _choices(root["$defs"][node["$ref"].rpartition("/")[2]], root)
    members = node.get("anyOf") or node.get("oneOf")
    return [each for member in members for each in _choices(member, root)] if members else [node]


def _kind(node: Node) -> str:
    return str(node.get("type") or " or ".join(sorted(_values(node) or ["any type"])))


def _values(node: Node) -> set[str] | None:
    values = [node["const"]] if "const" in node else node.get("enum")
    return None if values is None else {json.dumps(each, ensure_ascii=False) for each in values}


def _enum_differences(where: str, old: set[str] | None, new: set[str] | None) -> list[Difference]:
    if old is None:
        return [] if new is None else [breaking(f"{where} takes only {', '.join(sorted(new))}")]
    if new is None:
        return [additive(f"{where} is no longer limited to a list of values")]
    return [breaking(f"{where} no longer takes {each}") for each in sorted(old - new)] + [
        additive(f"{where} also takes {each}") for each in sorted(new - old)
    ]


def _limit_differences(where: str, old: Node, new: Node) -> Iterator[Difference]:
    olds, news = _limits(old), _limits(new)
    for keyword in olds | news:
        before, after = olds.get(keyword), news.get(keyword)
        if before == after:
            continue
        looser = after is None or (before is not None and _is_looser(keyword, before, after))
        what = f"the {keyword} of {where} changed from {json.dumps(before)} to {json.dumps(after)}"
        yield additive(what) if looser else breaking(what)


def _is_looser(keyword: str, before: Any, after: Any) -> bool:
    return (keyword in _MINIMUMS and after < before) or (keyword in _MAXIMUMS and after > before)


def _limits(node: Node) -> Node:
    # Only some releases of pydantic spell out a Decimal's pattern, and an upgrade is no change.
    return {
        keyword: value
        for keyword, value in node.items()
        if keyword not in {*_PROSE, *_STRUCTURE, "const"}
        and not (keyword == "pattern" and value.startswith(_DECIMAL_PATTERN))
    }
