"""Bringing instances under limits that were added after they had been started."""

from __future__ import annotations

from collections.abc import Callable, Collection
from functools import reduce
from operator import or_
from time import monotonic

from django.db.models import Q

from ...db.session import Session
from ...models import WorkflowInstance
from ...models.partitions import assign_partitions
from ...registry import Definition
from ...status import UNFINISHED, Admission
from ...values.limits import SHARED

_AT_ONCE = 500
_SHORTEST_PAUSE = 2.0
_PAUSE_PER_SECOND = 100


class PartitionBackfill:
    """Gives partitions to instances that were started by code without today's limits."""

    def __init__(self, definitions: Collection[Definition], on_work: Callable[[], object]) -> None:
        self._misplaced = reduce(or_, (_misplaced(each) for each in definitions if each.is_limited))
        self._among = WorkflowInstance.objects.filter(status__in=UNFINISHED)
        self._on_work = on_work

    def __call__(self, session: Session) -> float:
        began = monotonic()
        misplaced = self._among.filter(self._misplaced)
        pks = list(misplaced.values_list("pk", flat=True))
        pause = max((monotonic() - began) * _PAUSE_PER_SECOND, _SHORTEST_PAUSE)
        for start in range(0, len(pks), _AT_ONCE):
            with session.atomic():
                rows = misplaced.filter(pk__in=pks[start : start + _AT_ONCE])
                assign_partitions(rows.select_for_update(no_key=True, skip_locked=True))
            self._on_work()
        # Later ones, as from web processes that a deploy has yet to reach, can wait until due.
        self._among = WorkflowInstance.objects.all().ready()
        return pause


def _misplaced(definition: Definition) -> Q:
    wrong = Q(limit_key=None) | ~Q(admission__in=Admission.values)
    if definition.concurrency and definition.concurrency.key:
        wrong |= Q(limit_key=SHARED)
    if definition.rate:
        wrong |= Q(admission=Admission.NEEDS_SLOT, started_at=None)
    return Q(wrong, workflow_name=definition.name, version=definition.version)
