"""Checking params, payloads and output against their annotations."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Callable, Iterable
from copy import copy
from functools import cached_property, lru_cache
from typing import Annotated, Any, TypeAlias, get_args, get_origin, get_type_hints

import pydantic
from pydantic import ConfigDict, TypeAdapter, ValidationError
from pydantic.dataclasses import is_pydantic_dataclass

from ..errors import Issue, ValidationFailed, WorkflowUsageError
from ..values.text import column_text
from .classes import read_attributes, write_attributes
from .typed_dicts import support_typed_dicts

_Path: TypeAlias = tuple[object, ...]

_CONFIG = ConfigDict(allow_inf_nan=False)
_ISSUES_IN_MESSAGE = 50
_LEAVES = {str, int, float, bool, type(None)}
_CONVERTERS = (
    pydantic.AfterValidator,
    pydantic.BeforeValidator,
    pydantic.PlainValidator,
    pydantic.WrapValidator,
)


class Schema:
    """An annotation, resolved on first use because it may name classes defined later."""

    def __init__(
        self, resolve: Callable[[], Any], error: type[ValidationFailed], what: str
    ) -> None:
        self._resolve = resolve
        self._error = error
        self._what = what

    @cached_property
    def _annotation(self) -> Any:
        return self._resolve()

    @cached_property
    def typed(self) -> bool:
        return self._annotation is not Any

    @cached_property
    def _adapter(self) -> TypeAdapter[Any]:
        try:
            return _adapter_for(self._annotation)
        except (pydantic.PydanticUserError, NameError) as error:
            raise WorkflowUsageError(
                f"The type of {self._what}, {self._annotation!r}, cannot be checked. Build it from "
                "JSON types, dataclasses, TypedDicts and pydantic models defined at the top level "
                f"of a module. Pydantic says: {str(error).splitlines()[0]}"
            ) from error

    def prepare(self) -> None:
        """Raise `WorkflowUsageError` now if the annotation cannot be used."""
        if self.typed:
            self._adapter  # noqa: B018

    def validate(self, value: Any) -> Any:
        """The value as its declared type, or an error that lists every bad field."""
        if not self.typed:
            return value
        adapter, check = self._adapter, _Check()
        try:
            result = check.against(adapter, value, ())
        except RecursionError:
            check.issues = [Issue(path="", message="Input is nested too deeply")]
        if not check.issues:
            return result
        lines = [
            f"{issue['path']}: {issue['message']}" if issue["path"] else issue["message"]
            for issue in check.issues[:_ISSUES_IN_MESSAGE]
        ]
        if more := len(check.issues) - len(lines):
            lines.append(f"and {more:,} more")
        raise self._error(f"Invalid {self._what}: {'; '.join(lines)}.", check.issues)

    def json_schema(self) -> dict[str, Any] | None:
        if not self.typed:
            return None
        self.prepare()
        schema = TypeAdapter(self._annotation).json_schema()
        # A default of NaN or infinity has no JSON form.
        plain: dict[str, Any] = json.loads(json.dumps(schema), parse_constant=lambda name: None)
        return plain


def _adapter_for(annotation: Any) -> TypeAdapter[Any]:
    support_typed_dicts(annotation)
    # Pydantic takes no config for a dataclass or a TypedDict, but passes a tuple's down to them.
    adapter = TypeAdapter(tuple[annotation], config=_CONFIG)
    adapter.rebuild(raise_errors=True)
    return adapter


@lru_cache(maxsize=1024)
def _field_adapters(cls: type) -> dict[str, TypeAdapter[Any]]:
    try:
        hints = get_type_hints(cls, include_extras=True)
        return {
            field.name: _adapter_for(_without_converters(hints[field.name]))
            for field in dataclasses.fields(cls)
        }
    except (pydantic.PydanticUserError, NameError):
        # Had the schema named this class, it would have failed. It stands where anything goes.
        return {}


def _without_converters(annotation: Any) -> Any:
    """Keep a field's constraints, but not the functions that may have converted it already."""
    if get_origin(annotation) is not Annotated:
        return annotation
    base, *notes = get_args(annotation)
    notes = [note for note in notes if not isinstance(note, _CONVERTERS)]
    return Annotated[base, *notes] if notes else base


class _Check:
    """One validation. Pydantic trusts a dataclass that is already built, so this looks inside."""

    def __init__(self) -> None:
        self.issues: list[Issue] = []
        self._seen: dict[int, Any] = {}

    def against(self, adapter: TypeAdapter[Any], value: Any, path: _Path) -> Any:
        value = self._inside(value, path)
        try:
            return adapter.validate_python((value,))[0]
        except ValidationError as error:
            self.issues += [
                Issue(path=_dotted(path + line["loc"][1:]), message=column_text(line["msg"], 500))
                for line in error.errors(include_url=False, include_input=False)
            ]
            return value

    def _inside(self, value: Any, path: _Path) -> Any:
        """The value, with the fields of every dataclass in it checked and converted on a copy."""
        cls = type(value)
        if cls in _LEAVES:
            return value
        if id(value) in self._seen:
            return self._seen[id(value)]
        result = self._seen[id(value)] = value
        if cls is dict:
            result = dict(zip(value, self._members(value.items(), path), strict=True))
        elif cls is list or cls is tuple:
            result = cls(self._members(enumerate(value), path))
        elif dataclasses.is_dataclass(cls) and not is_pydantic_dataclass(cls):
            fields, adapters, result = cls.__dataclass_fields__, _field_adapters(cls), copy(value)
            for name, field in read_attributes(value).items():
                # Pydantic does not check defaults either, so `note: str = None` passes both ways.
                if name in adapters and field is not fields[name].default:
                    checked = self.against(adapters[name], field, (*path, name))
                    write_attributes(result, {name: checked})
        self._seen[id(value)] = result
        return result

    def _members(self, items: Iterable[tuple[object, Any]], path: _Path) -> list[Any]:
        return [
            item if type(item) in _LEAVES else self._inside(item, (*path, key))
            for key, item in items
        ]


def _dotted(path: _Path) -> str:
    text = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path)
    return column_text(text.removeprefix("."), 500)
