"""Log lines that name their instance and step."""

from __future__ import annotations

import logging

from ..serialization.exceptions import describe_error
from .records import Claim
from .tracebacks import hide_engine_frames

logger = logging.getLogger("django_workflows")


def log(
    level: int,
    claim: Claim,
    message: str,
    *args: object,
    step: str | None = None,
    error: BaseException | None = None,
) -> None:
    """Users' text belongs in `args`, under `%r`, so that it cannot forge a line."""
    if logger.isEnabledFor(level):
        if error is not None:
            hide_engine_frames(error)
        name, instance_id = claim.definition.name, claim.instance_id
        logger.log(
            level,
            f"%s/%s: {message}" if step is None else f"%s/%s: step %r {message}",
            name,
            instance_id,
            *(args if step is None else (step, *args)),
            exc_info=error,
            extra={"workflow": name, "instance_id": instance_id, "step": step},
        )


def summary(error_json: str) -> str:
    error = describe_error(error_json)
    return f"{error['name']}: {error['message'][:500]}"
