"""Working out again the partitions of instances that are already stored."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from django.db.models import Case, F, QuerySet, TextField, Value, When

from ..engine.log import logger
from ..errors import WorkflowError
from ..registry import Definition, Partition, registry
from ..serialization.codec import decode
from ..status import Admission
from ..values.limits import SHARED

NO_PARTITION = {"limit_key": None, "admission": None, "rate_key": SHARED}
RELEASE_SLOT = {
    "admission": Case(
        When(admission=Admission.HOLDS_SLOT, then=Value(Admission.NEEDS_SLOT, TextField())),
        default=F("admission"),
    )
}
"""For an instance that goes on after it had ended: another may have taken its slot since."""

_NO_KEY = "?"


def assign_partitions(rows: QuerySet[Any]) -> None:
    """Put locked instances in the partitions that their params and versions now call for."""
    names = {each.name for each in registry.all() if each.is_limited}
    moves: dict[Partition, list[int]] = defaultdict(list)
    for row in rows.filter(workflow_name__in=names):
        definition = registry.find(row.workflow_name, row.version)
        if definition is None or not definition.is_limited:
            continue
        partition = _partition(definition, row.params_json, str(row))
        if row.started_at is not None:
            held = row.limit_key == partition.limit_key and row.admission == Admission.HOLDS_SLOT
            # One that began before it had a limit is counted, so that no more join it.
            holds = definition.holds_while_waiting and (held or row.limit_key is None)
            admission = Admission.HOLDS_SLOT if holds else Admission.NEEDS_SLOT
            partition = partition._replace(admission=admission)
        moves[partition].append(row.pk)
    for partition, pks in moves.items():
        rows.model.objects.filter(pk__in=pks).update(**partition._asdict())


def _partition(definition: Definition, params_json: str, instance: str) -> Partition:
    try:
        return definition.partition(decode(params_json))
    except WorkflowError as error:
        logger.warning("%s shares its limits with others that have no key: %r", instance, error)
        limit, rate = definition.concurrency, definition.rate
        return Partition(
            _NO_KEY if limit and limit.key else SHARED,
            Admission.NEEDS_RATE if rate else Admission.NEEDS_SLOT,
            _NO_KEY if rate else SHARED,
        )
