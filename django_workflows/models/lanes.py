"""Working out again the lanes of instances that are already stored."""

from __future__ import annotations

from collections import defaultdict
from typing import TYPE_CHECKING

from django.db.models import Case, F, TextField, Value, When

from ..engine.log import logger
from ..errors import WorkflowError
from ..registry import HOLDS_SLOT, NEEDS_RATE, NEEDS_SLOT, Definition, Lane, registry
from ..values.codec import decode
from ..values.limits import SHARED

if TYPE_CHECKING:
    from .steering import InstanceQuerySet

UNSEATED = {
    "admission": Case(
        When(admission=HOLDS_SLOT, then=Value(NEEDS_SLOT, TextField())), default=F("admission")
    )
}
"""For an instance that is revived: another may have had its slot since it ended."""

_NO_KEY = "?"


def assign_lanes(rows: InstanceQuerySet) -> None:
    """Put locked instances in the lanes that their params and versions now call for."""
    names = {each.name for each in registry.all() if each.is_limited}
    moves: dict[Lane, list[int]] = defaultdict(list)
    for row in rows.filter(workflow_name__in=names):
        definition = registry.find(row.workflow_name, row.version)
        if definition is None or not definition.is_limited:
            continue
        key, admission = _lane(definition, row.params_json, str(row))
        if row.started_at is not None:
            # One that began before it had a limit is counted, so that no more join it.
            keeps = row.limit_key is None or (row.limit_key, row.admission) == (key, HOLDS_SLOT)
            admission = HOLDS_SLOT if keeps and definition.holds_while_waiting else NEEDS_SLOT
        moves[Lane(key, admission)].append(row.pk)
    for lane, pks in moves.items():
        rows.model.objects.filter(pk__in=pks).update(**lane._asdict())


def _lane(definition: Definition, params_json: str, instance: str) -> Lane:
    try:
        return definition.lane(decode(params_json))
    except WorkflowError as error:
        logger.warning("%s shares its limits with others that have no key: %r", instance, error)
        limit = definition.concurrency
        return Lane(
            _NO_KEY if limit and limit.key else SHARED,
            NEEDS_RATE + _NO_KEY if definition.rate else NEEDS_SLOT,
        )
