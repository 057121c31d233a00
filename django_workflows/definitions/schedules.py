"""`schedule()`."""

from __future__ import annotations

from datetime import tzinfo
from typing import Any, Literal

from ..errors import InvalidName
from ..registry import Schedule, registry
from ..values.names import check_url_segment
from .decorator import origin_of_caller
from .workflow import Workflow

_MAX_NAME_LENGTH = 200


def schedule(
    name: str,
    expression: str,
    workflow: Workflow[Any, Any] | str,
    params: Any = None,
    *,
    timezone: str | tzinfo | None = None,
    overlap: Literal["allow", "skip"] = "allow",
    catch_up: bool = False,
) -> None:
    """Start `workflow` once for each slot of a cron expression, however many runners there are.

    Mistakes in anything but the name are reported by the system check.
    """
    registry.add_schedule(
        Schedule(
            name=_check_name(name),
            expression=expression,
            workflow=workflow.definition if isinstance(workflow, Workflow) else workflow,
            params=params,
            timezone=timezone,
            overlap=overlap,
            catch_up=catch_up,
            origin=origin_of_caller(),
        )
    )


def _check_name(name: str) -> str:
    """It is the first part of its instances' ids."""
    text = check_url_segment(name, "schedule name", InvalidName)
    if "@" in text or len(text) > _MAX_NAME_LENGTH:
        raise InvalidName(
            f"The schedule name {text!r} must fit in an instance id, before '@' and the slot. "
            f"Use at most {_MAX_NAME_LENGTH} characters, and no '@'."
        )
    return text
