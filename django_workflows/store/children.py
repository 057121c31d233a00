"""Starting children, and telling parents when they have ended.

The children that one step awaits are a *batch*, with a `ChildLink` for each.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import cache

from ..db.dialect import Columns, Dialect, Statement
from ..db.session import Session
from ..engine.records import ChildOutcome, Claim
from ..errors import WorkflowUsageError
from ..models import ChildLink, Wake, WorkflowInstance
from ..models.starting import insert_instances
from ..models.tables import INSTANCES, LINKS, WAKES
from ..registry import Definition, Draft
from ..status import UNFINISHED

State = ChildLink.State

_AT_ONCE = 2000
_LINK: Columns = {"position": "bigint", "child_id": "bigint", "state": "text"}
_BATCH: Columns = {"parent": "bigint", "step": "bigint"}


def start_children(
    session: Session,
    claim: Claim,
    definition: Definition,
    drafts: Sequence[Draft],
    step: int | None,
    cancellable: bool,
) -> None:
    """Start children, awaited by the step with this number if there is one."""
    awaited = step is not None
    inserted = insert_instances(session, definition, drafts, parent=claim.pk, awaited=awaited)
    if step is None:
        return
    links = [
        {
            "position": position,
            "child_id": row.pk if row else _adopt(claim, definition, draft),
            "state": State.HELD if draft.held else State.RUNNING,
        }
        for position, draft in enumerate(drafts)
        for row in [inserted.get(draft.instance_id)]
    ]
    at_once = next((position for position, draft in enumerate(drafts) if draft.held), None)
    session.write(_link(session.dialect), parent=claim.pk, step=step, at_once=at_once, links=links)
    # Under the parent's lock, a cancel either comes later and finds the links, or is seen here.
    parent = WorkflowInstance.objects.filter(pk=claim.pk).select_for_update(no_key=True)
    if cancellable and any(parent.values_list("cancel_requested", flat=True)):
        own = ChildLink.objects.filter(parent=claim.pk, step_number=step)
        WorkflowInstance.objects.filter(pk__in=own.values("child")).cancel()


def _adopt(claim: Claim, definition: Definition, draft: Draft) -> int:
    """Await the instance that already has this id."""
    row = WorkflowInstance.objects.filter(
        workflow_name=definition.name, instance_id=draft.instance_id
    )
    child = row.select_for_update(no_key=True).get()
    if child.pk in _self_and_those_waiting(claim.pk):
        raise WorkflowUsageError(
            f"{claim.definition.name}/{claim.instance_id} would wait for itself by awaiting "
            f"{child}. Give the child another id."
        )
    if child.parent_id == claim.pk and child.awaited and not child.parent_links.exists():
        # It served an earlier run of this parent.
        row.update(params_json=draft.params_json, version=definition.version)
        row.restart()
    row.update(awaited=True)
    Wake.objects.create(instance_pk=child.pk, kind=Wake.Kind.ENDED)
    return child.pk


def _self_and_those_waiting(pk: int) -> set[int]:
    found: set[int] = set()
    newest = {pk}
    while newest:
        found |= newest
        links = ChildLink.objects.filter(child__in=newest).exclude(state=State.ENDED)
        newest = set(links.values_list("parent", flat=True)) - found
    return found


@cache
def _link(sql: Dialect) -> Statement:
    return (
        f"""
        INSERT INTO {LINKS} (parent_id, step_number, at_once, position, child_id, state)
        SELECT %(parent)s, %(step)s, CAST(%(at_once)s AS integer), position, child_id, state
        FROM {sql.rows("links", _LINK)}
        """,
    )


def report_ended_children(session: Session) -> None:
    """Start held siblings in ended children's places, and wake parents that have none left."""
    with session.atomic():
        # Two runners at once could each see the other's child as the one still running.
        if not session.backend.try_lock(session, "children"):
            return
        ended = session.write(_close_links(session.dialect))
        places = Counter((parent, step) for parent, step, state in ended if state != State.HELD)
        batches = [{"parent": parent, "step": step} for parent, step in {row[:2] for row in ended}]
        wakes = []
        for parent, step, held, running in session.read(_left(session.dialect), batches=batches):
            if held:
                wakes += _release(parent, step, places[parent, step])
            elif not running:
                wakes.append(Wake(instance_pk=parent, kind=Wake.Kind.WAKE_UP))
        Wake.objects.bulk_create(wakes)


def _release(parent: int, step: int, count: int) -> list[Wake]:
    held = ChildLink.objects.filter(parent=parent, step_number=step, state=State.HELD)
    first = dict(held.order_by("position").values_list("pk", "child")[:count])
    ChildLink.objects.filter(pk__in=list(first)).update(state=State.RUNNING)
    return [Wake(instance_pk=child, kind=Wake.Kind.START) for child in first.values()]


@cache
def _left(sql: Dialect) -> str:
    any_in = f"SELECT 1 FROM {LINKS} WHERE parent_id = r.parent AND step_number = r.step AND state"
    return f"""
        SELECT r.parent, r.step,
            ({any_in} = '{State.HELD}' LIMIT 1), ({any_in} = '{State.RUNNING}' LIMIT 1)
        FROM {sql.rows("batches", _BATCH)}
    """


@cache
def _close_links(sql: Dialect) -> Statement:
    has_ended = (
        f"(SELECT 1 FROM {INSTANCES} WHERE id = child_id AND status IN {UNFINISHED}) IS NULL"
    )
    reads = f"""
        heard AS (
            SELECT id, instance_pk FROM {WAKES} WHERE kind = '{Wake.Kind.ENDED}'
            ORDER BY id LIMIT {_AT_ONCE}
        ),
        ended AS (
            SELECT id, parent_id, step_number, state FROM {LINKS}
            WHERE child_id {sql.among("SELECT instance_pk FROM heard")}
                AND state <> '{State.ENDED}' AND {has_ended}
        )
    """
    close = _set_state(sql, State.ENDED, "ended")
    forget = f"DELETE FROM {WAKES} WHERE id {sql.among('SELECT id FROM heard')}"
    return sql.together(reads, [close, forget], "SELECT parent_id, step_number, state FROM ended")


def _set_state(sql: Dialect, state: str, links: str) -> str:
    return f"UPDATE {LINKS} SET state = '{state}' WHERE id {sql.among(f'SELECT id FROM {links}')}"


def child_outcomes(session: Session, parent: int, step: int) -> list[ChildOutcome] | None:
    """How the step's children ended. None if one has been revived, and is now awaited again."""
    rows = session.read(_outcomes(session.dialect), parent=parent, step=step)
    outcomes = [ChildOutcome(*row[1:]) for row in sorted(rows)]
    if not any(outcome.status in UNFINISHED for outcome in outcomes):
        return outcomes
    session.write(_reopen_links(session.dialect), parent=parent, step=step)
    return None


@cache
def _outcomes(sql: Dialect) -> str:
    columns = "instance_id, status, output_json, error_json"
    return f"""
        SELECT l.position, COALESCE(p.instance_id, '?'), COALESCE(p.status, 'deleted'),
            p.output_json, p.error_json
        FROM {LINKS} l
        {sql.probe(INSTANCES, columns, "WHERE id = l.child_id LIMIT 1", optional=True)}
        WHERE l.parent_id = %(parent)s AND l.step_number = %(step)s
    """


@cache
def _reopen_links(sql: Dialect) -> Statement:
    reads = f"""batch AS (
        SELECT id, child_id FROM {LINKS} WHERE parent_id = %(parent)s AND step_number = %(step)s
    )"""
    recheck = f"""
        INSERT INTO {WAKES} (instance_pk, kind) SELECT child_id, '{Wake.Kind.ENDED}' FROM batch
    """
    reopen = _set_state(sql, State.RUNNING, "batch")
    return sql.together(reads, [recheck, reopen], "SELECT 1")
