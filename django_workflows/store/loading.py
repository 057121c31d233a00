"""Loading the histories of claimed instances."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import cache

from ..db.dialect import Columns, Dialect
from ..db.session import Session
from ..engine.large_results import LARGE
from ..engine.records import COMPLETED, WAITING, CachedRead, Channel, Claim, Record
from ..models.tables import INSTANCES, STEPS
from ..status import CLOCK_KINDS
from .events import fetch_events

_DETAILS = (
    "kind",
    "status",
    "attempts",
    "error_json",
    "failures_json",
    "max_attempts",
    "timeout_ms",
    "event_type",
    "event_key",
)
_WANTED: Columns = {"place": "bigint", "pk": "bigint", "generation": "bigint", "step": "bigint"}
_LOADED_AHEAD = 256_000
"""If a history's large results come to no more than this, its passage need not ask for them."""


def load_histories(session: Session, claims: Sequence[Claim]) -> None:
    """Fill in the steps, and the events that they wait for, in a fixed number of queries."""
    if declared := {each.pk: each for each in claims if each.definition.resumes_from_state}:
        for pk, text in session.read(_states(session.dialect), claims=_ids(declared)):
            declared[pk].state_json = text
    channels: dict[int, set[Channel]] = defaultdict(set)
    for with_clock in (False, True):
        chosen = [each for each in claims if each.definition.may_be_async == with_clock]
        for pk, record in _load_steps(session, chosen, with_clock) if chosen else ():
            if record.status == WAITING and record.event_type is not None:
                channels[pk].add((record.event_type, record.event_key))
    if woken := [claim for claim in claims if claim.wakes and claim.pk in channels]:
        events = fetch_events(session, {claim.pk: channels[claim.pk] for claim in woken})
        for claim in woken:
            for channel in channels[claim.pk]:
                claim.reads[channel] = CachedRead(events.get((claim.pk, channel)), 0.0, claim.wakes)


def _load_steps(
    session: Session, claims: Sequence[Claim], with_clock: bool
) -> list[tuple[int, Record]]:
    """Gives the records that are not simply completed, each with its instance."""
    by_pk = {claim.pk: claim for claim in claims}
    large: dict[Claim, list[Record]] = defaultdict(list)
    others = []
    for row in session.read(_history(session.dialect, with_clock), claims=_ids(by_pk)):
        pk, run, number, key, sequence, result_json, size, details = row[:8]
        if run != (claim := by_pk[pk]).generation:
            continue
        record = claim.history[key] = Record(number, key, "", 0.0, COMPLETED)
        record.sequence, record.result_json = sequence, result_json
        if result_json is None and size:
            record.result_size = size
            large[claim].append(record)
        if details is not None:
            vars(record).update(json.loads(details))
            record.cancelled, record.wake_at, record.started_at, record.ended_at = row[8:12]
            record.cancelled = bool(record.cancelled)
            others.append((pk, record))
        if with_clock:
            record.ended_at, record.created_at, record.updated_at = row[11:14]
            record.task, record.occurrence = row[14:]
    ahead = [
        (claim, record)
        for claim, records in large.items()
        if sum(each.result_size for each in records) <= _LOADED_AHEAD
        for record in records
    ]
    load_results(session, ahead)
    return others


def load_results(session: Session, wanted: Sequence[tuple[Claim, Record]]) -> None:
    """Fill in large results. One that is gone belonged to a run that was restarted or deleted."""
    rows = [
        {"place": place, "pk": claim.pk, "generation": claim.generation, "step": record.number}
        for place, (claim, record) in enumerate(wanted)
    ]
    texts = dict(session.read(_results(session.dialect), wanted=rows)) if rows else {}
    for place, (claim, record) in enumerate(wanted):
        record.result_json = texts.get(place)
        if record.result_json is None:
            claim.lose()


def _ids(pks: Collection[int]) -> list[dict[str, int]]:
    return [{"id": pk} for pk in pks]


def among_claims(sql: Dialect) -> str:
    return sql.among(f"SELECT id FROM {sql.rows('claims', {'id': 'bigint'})}")


@cache
def _states(sql: Dialect) -> str:
    return f"SELECT id, state_json FROM {INSTANCES} WHERE id {among_claims(sql)}"


@cache
def _results(sql: Dialect) -> str:
    step = "WHERE instance_id = r.pk AND run = r.generation AND number = r.step"
    probe = sql.probe(STEPS, "result_json", step)
    return f"SELECT r.place, p.result_json FROM {sql.rows('wanted', _WANTED)} {probe}"


@cache
def _history(sql: Dialect, with_clock: bool) -> str:
    """Nearly all steps are completed, and replay needs little of those.

    An async workflow also needs each one's times, for its clock, and its task.
    """
    needs_all = f"status <> '{COMPLETED}' OR kind IN {CLOCK_KINDS}"
    details = sql.json_object(", ".join(f"'{name}', {name}" for name in _DETAILS))
    # SQLite's JSON has too few digits for a time, and no booleans.
    rest = [details, "cancelled", sql.seconds("wake_at"), sql.seconds("started_at")]
    columns = [f"CASE WHEN {needs_all} THEN {each} END" for each in rest]
    if with_clock:
        columns += [*map(sql.seconds, ("ended_at", "created_at", "updated_at")), "task, occurrence"]
    else:
        columns.append(f"CASE WHEN {needs_all} THEN {sql.seconds('ended_at')} END")
    size = sql.size("result_json")
    return f"""
        SELECT instance_id, run, number, key, sequence,
            CASE WHEN {size} <= {LARGE} THEN result_json END, {size}, {", ".join(columns)}
        FROM {STEPS} WHERE instance_id {among_claims(sql)}
    """
