"""The workflows that clients can see."""

from __future__ import annotations

from typing import Any

from pydantic import PydanticInvalidForJsonSchema

from ..errors import WorkflowNotFound
from ..registry import Definition, registry


def find(name: str) -> Definition:
    definition = registry.find(name)
    if definition is None or definition.is_internal:
        raise WorkflowNotFound(f"There is no workflow named {name!r}.")
    return definition


def describe(definition: Definition) -> dict[str, Any]:
    name = definition.name
    summary: dict[str, Any] = {"name": name, "versions": sorted(registry.versions[name])}
    if (schema := params_schema(definition)) is not None:
        summary["paramsSchema"] = schema
    return summary


def params_schema(definition: Definition) -> dict[str, Any] | None:
    """None if the params have no type, or one that JSON Schema cannot express."""
    try:
        return definition.params.json_schema()
    except PydanticInvalidForJsonSchema:
        return None
