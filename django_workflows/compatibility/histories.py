"""Checking the histories of many instances, a bounded amount of history at a time."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from django.db.models import Count, Sum
from django.db.models.functions import Length

from ..db.session import Session
from ..engine.large_results import left_out, piece_from
from ..models import WorkflowInstance, WorkflowStep
from ..models.instance import InstanceQuerySet
from ..models.tables import INSTANCES
from ..registry import registry
from ..store.claiming import claimed_columns, to_claims
from ..store.loading import among_claims, load_results
from .replay_check import Problem, ReplayCheck, replay_check

_INSTANCES_AT_ONCE = 500
_BYTES_AT_ONCE = 16_000_000
_BYTES_A_STEP = 1000

_GONE = Problem(
    "This version is no longer in the code",
    "No runner would take these instances. Keep the version registered until they have ended, or "
    "restart or terminate them.",
)


class Finding(NamedTuple):
    workflow_name: str
    version: int
    instance_id: str
    problem: Problem | None


def check_histories(session: Session, instances: InstanceQuerySet) -> Iterator[Finding]:
    """One finding for each instance."""
    rows = instances.order_by("pk").values_list("pk", "workflow_name", "version", "instance_id")
    last = 0
    with replay_check(session.seconds_now()) as checker:
        while page := list(rows.filter(pk__gt=last)[:_INSTANCES_AT_ONCE]):
            last = page[-1][0]
            runnable = []
            for pk, name, version, instance_id in page:
                if registry.find(name, version):
                    runnable.append(pk)
                else:
                    yield Finding(name, version, instance_id, _GONE)
            for pks in _batches(runnable):
                yield from _check_batch(session, checker, pks)


def _batches(pks: list[int]) -> Iterator[list[int]]:
    own = WorkflowInstance.objects.filter(pk__in=pks).order_by("pk")
    steps = WorkflowStep.objects.filter(instance__in=pks).order_by().values_list("instance")
    size = Count("pk") * _BYTES_A_STEP + Sum(Length("result_json"), default=0)
    histories = dict(steps.annotate(size=size))
    batch: list[int] = []
    total = 0
    for pk, params, state in own.values_list("pk", Length("params_json"), Length("state_json")):
        batch.append(pk)
        total += params + (state or 0) + histories.get(pk, 0)
        if total >= _BYTES_AT_ONCE:
            yield batch
            batch, total = [], 0
    if batch:
        yield batch


def _check_batch(session: Session, checker: ReplayCheck, pks: list[int]) -> Iterator[Finding]:
    sql = session.dialect
    # Past the first token, which stands for "no history": that passage may be running now.
    columns = claimed_columns(sql, token="token + 1")
    query = f"SELECT {columns} FROM {INSTANCES} WHERE id {among_claims(sql)} ORDER BY id"
    rows = session.read(query, claims=[{"id": pk} for pk in pks])
    # The first two columns give the order, but an instance that waits for ever has no due time.
    claims = to_claims(session, registry.all(), [(n, 0.0, *row[2:]) for n, row in enumerate(rows)])
    # Replay may be on another thread, which could not see the caller's transaction.
    for claim in claims:
        upcoming = left_out(claim.history.values())
        for first in upcoming:
            load_results(session, [(claim, each) for each in piece_from(first, upcoming)])
    problems = {claim: checker.check(claim) for claim in claims}
    # A history that a new run has replaced meanwhile does not belong to the params read before it.
    runs = set(WorkflowInstance.objects.filter(pk__in=pks).values_list("pk", "run_generation"))
    for claim, problem in problems.items():
        # A passage refers to itself, so its history would wait for the garbage collector.
        claim.history.clear()
        problem = problem if (claim.pk, claim.generation) in runs else None
        yield Finding(claim.definition.name, claim.definition.version, claim.instance_id, problem)
