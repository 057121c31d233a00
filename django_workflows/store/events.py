"""Reading what has arrived for waits."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from functools import cache

from ..db.dialect import Columns, Dialect
from ..db.session import Session
from ..engine.records import Channel, Event
from ..models.tables import EVENTS, INSTANCES, LINKS

_WANTED: Columns = {"pk": "bigint", "wanted_type": "text", "wanted_key": "text"}
_STEPS: Columns = {"pk": "bigint", "step": "bigint"}


def fetch_events(
    session: Session, wanted: Mapping[int, Collection[Channel]]
) -> dict[tuple[int, Channel], Event]:
    """By instance and channel, the first event that no wait has taken."""
    events, steps = [], []
    for pk, channels in wanted.items():
        for channel in channels:
            if isinstance(channel, int):
                steps.append({"pk": pk, "step": channel})
            else:
                events.append({"pk": pk, "wanted_type": channel[0], "wanted_key": channel[1]})
    found: dict[tuple[int, Channel], Event] = {}
    if events:
        for pk, type, key, *event in session.read(_oldest_events(session.dialect), wanted=events):
            found[pk, (type, key)] = Event(*event)
    if steps:
        for pk, step, at in session.read(_ended_children(session.dialect), steps=steps):
            found[pk, step] = Event(-step, at or 0.0)
    return found


@cache
def _oldest_events(sql: Dialect) -> str:
    pending = "WHERE instance_id = r.pk AND type = r.wanted_type AND consumed_by IS NULL"
    columns = "id, created_at, payload_json"
    # Two probes, because no index serves "this key, or any".
    return " UNION ALL ".join(
        f"""
        SELECT r.pk, r.wanted_type, r.wanted_key, p.id, {sql.seconds("p.created_at")},
            p.payload_json
        FROM {sql.rows("wanted", _WANTED)}
        {sql.probe(EVENTS, columns, f"{pending} AND {key} ORDER BY id LIMIT 1")}
        """
        for key in ("r.wanted_key IS NULL", "key = r.wanted_key")
    )


@cache
def _ended_children(sql: Dialect) -> str:
    links = f"FROM {LINKS} l WHERE l.parent_id = r.pk AND l.step_number = r.step"
    ended_at = f"SELECT {sql.seconds('completed_at')} FROM {INSTANCES} WHERE id = l.child_id"
    return f"""
        SELECT r.pk, r.step, (SELECT max(({ended_at})) {links})
        FROM {sql.rows("steps", _STEPS)}
        WHERE (SELECT 1 {links} AND l.state IN ('held', 'running') LIMIT 1) IS NULL
    """
