"""Naming the instance and step on the records of users' own loggers."""

from __future__ import annotations

import logging

from .keys import NEST, UNDO
from .log import logger
from .passage import Passage
from .scope import current_scope
from .steps.transaction import isolated_tx


class WorkflowLogFilter(logging.Filter):
    """Gives every record `workflow`, `instance_id` and `step`: None outside a workflow.

    With `skip_replay`, it drops what a workflow's body logs on its way through recorded steps.
    """

    def __init__(self, skip_replay: bool = True) -> None:
        super().__init__()
        self.skip_replay = skip_replay

    def filter(self, record: logging.LogRecord) -> bool:
        facts: dict[str, str | None] = dict.fromkeys(["workflow", "instance_id", "step"])
        is_replay = False
        if scope := current_scope.get():
            passage, attempt = scope.passage, scope.attempt
            facts["workflow"] = passage.claim.definition.name
            facts["instance_id"] = passage.claim.instance_id
            facts["step"] = attempt.record.key if attempt else None
            is_own = record.name == logger.name
            is_replay = not (attempt or is_own) and _has_steps_ahead(passage)
        elif tx := isolated_tx.get():
            call = tx.call
            facts.update(workflow=call.workflow, instance_id=call.instance_id, step=call.key)
        for name, value in facts.items():
            vars(record).setdefault(name, value)
        return not (is_replay and self.skip_replay)


def _has_steps_ahead(passage: Passage) -> bool:
    # Replay never comes by the steps inside a finished callback.
    return any(NEST not in key and UNDO not in key for key in tuple(passage.history.unreached))
