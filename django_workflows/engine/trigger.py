"""The first argument of a workflow function."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Generic, TypeVar

from ..serialization.codec import decode
from ..values.instants import to_datetime
from .records import Claim

P = TypeVar("P")


@dataclass(frozen=True)
class Trigger(Generic[P]):
    """What started the instance. `Trigger[P]` in an annotation has params validated as `P`."""

    payload: P
    instance_id: str
    _created_at: float
    _timestamp: float
    _scheduled_for: float | None

    @staticmethod
    def of(claim: Claim, now: float) -> Trigger[Any]:
        payload = decode(claim.params_json)
        return Trigger(payload, claim.instance_id, claim.created_at, now, claim.scheduled_for)

    @property
    def created_at(self) -> datetime:
        return to_datetime(self._created_at)

    @property
    def timestamp(self) -> datetime:
        """When this passage began. It differs on replay, so never branch on it."""
        return to_datetime(self._timestamp)

    @property
    def scheduled_for(self) -> datetime | None:
        """The slot, if a schedule started the instance."""
        return None if self._scheduled_for is None else to_datetime(self._scheduled_for)
