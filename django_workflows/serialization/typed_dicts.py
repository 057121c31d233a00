"""Lets pydantic check `typing.TypedDict` on Python 3.11, where it takes only the backport."""

from __future__ import annotations

import dataclasses
import sys
import types
import typing
from typing import Any, Generic, NotRequired, Required, get_args, get_origin

import typing_extensions

from .objects import is_named_tuple

_HOOK = "__get_pydantic_core_schema__"


def support_typed_dicts(annotation: Any) -> None:
    """Give each `typing.TypedDict` within reach pydantic's hook, pointing at a backported copy."""
    pending = [annotation] if sys.version_info < (3, 12) else []
    seen = set()
    while pending:
        each = pending.pop()
        pending += get_args(each)
        cls = get_origin(each) or each
        if not isinstance(cls, type) or cls in seen:
            continue
        seen.add(cls)
        if (
            typing_extensions.is_typeddict(cls)
            or dataclasses.is_dataclass(cls)
            or is_named_tuple(cls)
        ):
            hints = typing.get_type_hints(cls, include_extras=True)
            pending += hints.values()
            if typing.is_typeddict(cls) and _HOOK not in vars(cls):
                _add_hook(cls, hints)


def _add_hook(cls: Any, hints: dict[str, Any]) -> None:
    fields = {}
    for name, hint in hints.items():
        marker: Any = Required if name in cls.__required_keys__ else NotRequired
        fields[name] = hint if get_origin(hint) in (Required, NotRequired) else marker[hint]
    namespace = {"__annotations__": fields, "__module__": cls.__module__, "__doc__": cls.__doc__}
    bases: tuple[Any, ...] = (typing_extensions.TypedDict,)
    if parameters := getattr(cls, "__parameters__", ()):
        generic: Any = Generic
        bases += (generic[parameters],)
    copy: Any = types.new_class(cls.__name__, bases, exec_body=lambda body: body.update(namespace))
    if config := getattr(cls, "__pydantic_config__", None):
        copy.__pydantic_config__ = config

    def schema(source: Any, handler: Any) -> Any:
        return handler.generate_schema(copy[get_args(source)] if get_args(source) else copy)

    setattr(cls, _HOOK, staticmethod(schema))
