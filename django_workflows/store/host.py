"""The part of a passage's `Host` that the runner and the test harness share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from contextlib import nullcontext
from typing import TypeVar

from ..db.deadline import query_deadline
from ..db.session import Session
from ..engine.changes import Change
from ..engine.records import Channel, ChildOutcome, Claim, Event, Record
from ..models.tables import EMISSIONS, caller_session
from ..registry import Definition, Draft
from . import children
from .committing import commit
from .events import fetch_events
from .loading import load_results

T = TypeVar("T")


class _ClaimLost(Exception):
    """Rolls back users' writes."""


class StoreHost(ABC):
    @abstractmethod
    def read(self, work: Callable[[Session], T]) -> T:
        """Run some of the engine's queries, outside any transaction of users'."""

    def fetch_events(self, claim: Claim, channels: Collection[Channel]) -> dict[Channel, Event]:
        found = self.read(lambda session: fetch_events(session, {claim.pk: channels}))
        return {channel: event for (_, channel), event in found.items()}

    def load_results(self, claim: Claim, records: Sequence[Record]) -> None:
        self.read(lambda session: load_results(session, [(claim, each) for each in records]))

    def start_children(
        self,
        claim: Claim,
        definition: Definition,
        drafts: Sequence[Draft],
        *,
        awaited_by: int | None,
        cancellable: bool,
    ) -> None:
        children.start_children(
            caller_session(), claim, definition, drafts, awaited_by, cancellable
        )

    def child_outcomes(self, claim: Claim, step: int) -> list[ChildOutcome] | None:
        return self.read(lambda session: children.child_outcomes(session, claim.pk, step))

    def emissions(self, claim: Claim, key: str) -> list[str]:
        query = f"""
            SELECT payload_json FROM {EMISSIONS}
            WHERE instance_id = %(pk)s AND step_key = %(key)s ORDER BY id
        """
        return [text for (text,) in self.read(lambda db: db.read(query, pk=claim.pk, key=key))]

    def commit_with(
        self, session: Session, work: Callable[[], Change], timeout: float | None
    ) -> None:
        """One try at a transaction that holds users' writes and then their step's record."""
        try:
            with session.atomic():
                with nullcontext() if timeout is None else query_deadline(session, timeout):
                    change = work()
                # Last, so that the instance stays free to be paused or terminated until now.
                commit(session, [change], wait=True)
                if change.claim.lost:
                    raise _ClaimLost
        except _ClaimLost:
            pass
