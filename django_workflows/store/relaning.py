"""Bringing instances under limits that were added after they had been started."""

from __future__ import annotations

from collections.abc import Callable, Collection
from functools import reduce
from operator import or_
from time import monotonic

from django.db.models import Q

from ..db.session import Session
from ..models import WorkflowInstance
from ..models.lanes import assign_lanes
from ..models.status import UNFINISHED
from ..registry import NEEDS_SLOT, Definition
from ..values.limits import SHARED

_AT_ONCE = 500
_SHORTEST_PAUSE = 2.0
_PAUSE_PER_SECOND = 100


class LaneKeeper:
    """Gives lanes to instances that were started by code without today's limits."""

    def __init__(self, definitions: Collection[Definition], on_work: Callable[[], object]) -> None:
        self._strays = reduce(or_, (_strays(each) for each in definitions if each.is_limited))
        self._among = Q(status__in=UNFINISHED)
        self._on_work = on_work

    def __call__(self, session: Session) -> float:
        began = monotonic()
        strays = WorkflowInstance.objects.filter(self._strays, self._among)
        pks = list(strays.values_list("pk", flat=True))
        pause = max((monotonic() - began) * _PAUSE_PER_SECOND, _SHORTEST_PAUSE)
        for start in range(0, len(pks), _AT_ONCE):
            with session.atomic():
                rows = strays.filter(pk__in=pks[start : start + _AT_ONCE])
                assign_lanes(rows.select_for_update(no_key=True, skip_locked=True))
            self._on_work()
        # Later ones, as from web processes that a deploy has yet to reach, can wait until due.
        self._among = Q(status="active", runner_id=None)
        return pause


def _strays(definition: Definition) -> Q:
    stray = Q(limit_key=None)
    if definition.concurrency and definition.concurrency.key:
        stray |= Q(limit_key=SHARED)
    if definition.rate:
        stray |= Q(admission=NEEDS_SLOT, started_at=None)
    return Q(stray, workflow_name=definition.name, version=definition.version)
