"""Deleting instances that ended long enough ago."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from functools import cache
from time import monotonic

from django.apps import apps
from django.db.models import PROTECT, RESTRICT, Case, Exists, ForeignObjectRel, OuterRef, Q, When
from django.db.models.expressions import Combinable
from django.db.models.signals import post_delete, pre_delete

from ..conf import settings
from ..db.dialect import Dialect, Statement
from ..db.session import Session
from ..models import ChildLink, WorkflowInstance
from ..models.instance import InstanceQuerySet
from ..models.tables import EMISSIONS, EVENTS, INSTANCES, LINKS, STEPS
from ..registry import registry
from ..status import BEYOND_RECALL, FINISHED

_BATCH_SECONDS = 0.1
_SMALLEST_BATCH = 10
_FIRST_BATCH = 50
_LARGEST_BATCH = 1000
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class Pruning:
    """Of the instances that `applies` picks and that ended more than `age` ago."""

    def __init__(self, session: Session, age: timedelta, applies: Q) -> None:
        self._session = session
        now = session.now()
        self._is_old = Q(completed_at__lt=now - min(age, now - _EPOCH))
        self._is_doomed = Q(
            self._is_old,
            applies,
            ~_is_awaited(),
            *_unprotected(),
            status__in=FINISHED,
            runner_id=None,
        )
        # Django's collector takes ten times as long, so it runs only where a project relies on it.
        self._is_plain = not _foreign_relations() and not any(
            signal.has_listeners(WorkflowInstance) for signal in (pre_delete, post_delete)
        )

    def count(self) -> int:
        return self._doomed(self._is_old).count()

    def batches(self) -> Iterator[int]:
        """Delete them, oldest first, and yield the count after each short transaction."""
        size, rest = _FIRST_BATCH, self._doomed(self._is_old).order_by("completed_at")
        ahead = rest
        while batch := dict(ahead.values_list("pk", "completed_at")[:size]):
            began = monotonic()
            deleted = self._delete(list(batch))
            # Histories differ in size, so each batch's time is the guide to the next.
            is_quick = monotonic() - began < _BATCH_SECONDS
            size = min(size * 2, _LARGEST_BATCH) if is_quick else max(size // 2, _SMALLEST_BATCH)
            yield len(deleted)
            *_, latest = batch.values()
            if skipped := batch.keys() - deleted:
                rest = rest.exclude(pk__in=[pk for pk in skipped if batch[pk] == latest])
            ahead = rest.filter(completed_at__gte=latest)

    def _delete(self, pks: list[int]) -> list[int]:
        instances = WorkflowInstance.objects
        with self._session.atomic():
            # FOR UPDATE, to skip an instance whose event a sender is committing.
            rows = instances.filter(pk__in=pks).select_for_update(skip_locked=True)
            locked = list(rows.values_list("pk", flat=True))
            # Asked again, because one may have been restarted or adopted before it was locked.
            still = list(self._doomed(Q(pk__in=locked)).values_list("pk", flat=True))
            if self._is_plain:
                self._session.write(
                    _delete(self._session.dialect), rows=[{"id": pk} for pk in still]
                )
            else:
                instances.filter(pk__in=still).delete()
        return still

    def _doomed(self, indexed: Q) -> InstanceQuerySet:
        # The CASE keeps the planner from any other index, by which each batch would read them all.
        is_doomed = Case(When(self._is_doomed, then=True), default=False)
        return WorkflowInstance.objects.filter(indexed, is_doomed)


@cache
def _delete(sql: Dialect) -> Statement:
    doomed = sql.among("SELECT id FROM doomed")
    columns = dict.fromkeys([STEPS, EVENTS, EMISSIONS], "instance_id")
    columns |= {LINKS: "parent_id", INSTANCES: "id"}
    deletes = [f"DELETE FROM {table} WHERE {column} {doomed}" for table, column in columns.items()]
    reads = f"doomed AS (SELECT id FROM {sql.rows('rows', {'id': 'bigint'})})"
    return sql.together(reads, deletes, "SELECT 1")


def _foreign_relations() -> list[ForeignObjectRel]:
    """The keys by which the project's own models point to instances, or to their history."""
    own = apps.get_app_config("django_workflows")
    return [
        field
        for model in own.get_models()
        for field in model._meta.get_fields(include_hidden=True)
        if isinstance(field, ForeignObjectRel) and field.field.model._meta.app_label != own.label
    ]


def _unprotected() -> list[Combinable]:
    return [
        ~Exists(each.field.model._base_manager.filter(**{each.field.name: OuterRef("pk")}))
        for each in _foreign_relations()
        if each.model is WorkflowInstance and each.on_delete in (PROTECT, RESTRICT)
    ]


def _is_awaited() -> Exists:
    """An errored parent counts, because a retry needs its children."""
    links = ChildLink.objects.all().awaiting().filter(child=OuterRef("pk"))
    return Exists(links.exclude(parent__status__in=BEYOND_RECALL))


def retention_policies() -> dict[timedelta, Q]:
    """The instances that each period applies to. Workflows that this code lacks are in none."""
    policies: dict[timedelta, Q] = defaultdict(Q)
    for name, versions in registry.versions.items():
        for version, definition in versions.items():
            kept = settings().RETENTION if definition.retention is None else definition.retention
            if kept is None:
                continue
            policies[kept] |= Q(workflow_name=name, version=version)
            if version == max(versions):
                retired = Q(workflow_name=name, version__lt=version) & ~Q(
                    version__in=list(versions)
                )
                policies[kept] |= retired
    return policies
