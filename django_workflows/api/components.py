"""A workflow's params schema, from pydantic's JSON Schema to OpenAPI components."""

from __future__ import annotations

import re
from typing import Any, TypeAlias

Node: TypeAlias = dict[str, Any]

_HOLD_ONE = ("items", "additionalProperties", "not", "propertyNames", "contentSchema", "contains")
_HOLD_LIST = ("anyOf", "oneOf", "allOf", "prefixItems")
_HOLD_MAP = ("properties", "patternProperties")
_KNOWN_TO_3_0 = re.compile(
    r"\$ref|title|description|type|format|default|enum|pattern|required|nullable|deprecated|not"
    r"|(any|one|all)Of|items|properties|additionalProperties|discriminator|uniqueItems|multipleOf"
    r"|(min|max)(imum|Length|Items|Properties)|exclusiveM(in|ax)imum|(read|write)Only|example|x-.*"
)


def as_components(workflow: str, schema: Node, *, is_3_0: bool) -> tuple[Node, dict[str, Node]]:
    """A reference to the params, and the components by name: `<workflow>.params[.<class>]`."""
    root = f"{_component_name(workflow)}.params"

    def name_of(reference: str) -> str:
        return f"{root}.{_component_name(reference.removeprefix('#/$defs/'))}"

    def moved(reference: str) -> str:
        is_local = reference.startswith("#/$defs/")
        return f"#/components/schemas/{name_of(reference)}" if is_local else reference

    def convert(node: Any) -> Any:
        if not isinstance(node, dict):
            return node
        node = {key: value for key, value in node.items() if key != "$defs"}
        for key, value in node.items():
            if key in _HOLD_ONE:
                node[key] = convert(value)
            elif key in _HOLD_LIST:
                node[key] = [convert(each) for each in value]
            elif key in _HOLD_MAP:
                node[key] = {name: convert(each) for name, each in value.items()}
            elif key == "$ref":
                node[key] = moved(value)
            elif key == "discriminator":
                # A nested union's entry is a whole schema, which OpenAPI does not allow.
                mapping = value.get("mapping", {}).items()
                references = {tag: moved(each) for tag, each in mapping if isinstance(each, str)}
                node[key] = value | {"mapping": references}
        node = _for_3_0(node) if is_3_0 else node
        # drf-spectacular would name a bare enum after its field, and warn when two names clash.
        return {"allOf": [node]} if "enum" in node else node

    components = {name_of(name): convert(each) for name, each in schema.get("$defs", {}).items()}
    return {"$ref": f"#/components/schemas/{root}"}, components | {root: convert(schema)}


def _component_name(text: str) -> str:
    """Spell out the characters that a component's name cannot hold."""
    return re.sub(r"[^\w.-]", lambda match: f"_{ord(match[0]):x}_", text, flags=re.ASCII)


def _for_3_0(node: Node) -> Node:
    """OpenAPI 3.0 has an older dialect. What it cannot say is dropped, which only loosens."""
    if node.get("type") == "null":
        node |= {"type": "string", "nullable": True, "enum": [None]}
    if "const" in node:
        node["enum"] = [node["const"]]
    if "prefixItems" in node:
        node["items"] = {} if "items" in node else {"anyOf": node["prefixItems"]}
    if node.get("items") is True or (node.get("type") == "array" and "items" not in node):
        node["items"] = {}
    if "patternProperties" in node:
        node.pop("additionalProperties", None)
    for exclusive, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if exclusive in node:
            node |= {bound: node[exclusive], exclusive: True}
    if "$ref" in node and len(node) > 1:
        node["allOf"] = [{"$ref": node.pop("$ref")}]
    return {key: value for key, value in node.items() if _KNOWN_TO_3_0.fullmatch(key)}
