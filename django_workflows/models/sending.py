"""Sending an event. A sender only inserts, so it can neither block nor deadlock with a runner."""

from __future__ import annotations

from functools import cache
from typing import Any

from ..db.dialect import Dialect, Statement
from ..db.notify import wake_runners
from ..db.session import Session
from ..errors import InstanceNotFound, InstanceTerminal
from ..registry import registry
from ..serialization.codec import encode
from ..status import BEYOND_RECALL
from ..values.names import check_label
from .tables import EVENTS, INSTANCES, WAKES, caller_session
from .wakes import Wake

_NAMED = f"FROM {INSTANCES} i WHERE instance_id = %(id)s AND workflow_name = %(name)s"


def send_event(
    name: str, instance_id: str, type: str, payload: Any, key: object, event_id: object
) -> None:
    session = caller_session()
    type = check_label(type, "event type")
    found = session.write(
        _send(session.dialect),
        name=name,
        id=instance_id,
        type=type,
        key=None if key is None else check_label(key, "event key"),
        event_id=None if event_id is None else check_label(event_id, "event id"),
        payload=encode(_validate(session, name, instance_id, type, payload), "payload"),
    )
    if not found:
        raise InstanceNotFound.of(name, instance_id)
    status, is_repeat = found[0]
    if status in BEYOND_RECALL and not is_repeat:
        raise InstanceTerminal(f"{name}/{instance_id} is {status}, so it takes no more events.")
    wake_runners(session.connection)


def _validate(session: Session, name: str, instance_id: str, type: str, payload: Any) -> Any:
    """By the type that the instance's own version declares."""
    if not any(type in each.signals for each in registry.versions.get(name, {}).values()):
        return payload
    for (version,) in session.read(f"SELECT version {_NAMED}", name=name, id=instance_id):
        definition = registry.find(name, version)
        if definition is not None and type in definition.signals:
            return definition.signals[type].validate(payload)
    return payload


@cache
def _send(sql: Dialect) -> Statement:
    target = f"""target AS (
        SELECT id, status, EXISTS(
            SELECT 1 FROM {EVENTS} WHERE instance_id = i.id AND event_id = %(event_id)s
        ) AS is_repeat {_NAMED}
    )"""
    is_open = f"FROM target WHERE status NOT IN {BEYOND_RECALL} AND NOT is_repeat"
    wake = f"INSERT INTO {WAKES} (instance_pk, kind) SELECT id, '{Wake.Kind.WAKE_UP}' {is_open}"
    event = f"""
        INSERT INTO {EVENTS} (instance_id, type, key, event_id, payload_json, created_at)
        SELECT id, %(type)s, %(key)s, %(event_id)s, %(payload)s, {sql.now} {is_open}
        ON CONFLICT DO NOTHING
    """
    return sql.together(target, [wake, event], "SELECT status, is_repeat FROM target")
