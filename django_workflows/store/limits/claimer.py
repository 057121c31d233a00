"""Choosing which ready instances to claim, within their workflows' limits."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable
from math import inf
from time import monotonic

from ...db.session import Session
from ...engine.records import Claim
from ...registry import Definition, Partition
from ...status import Admission
from ..claiming import Backlog, to_claims
from .admission import (
    Candidate,
    Usage,
    add_counter,
    admit,
    most_urgent,
    read_usage,
    walk_partitions,
)

_PARTITIONS_AT_ONCE = 100
_FEWEST_PARTITIONS = 16
_PARTITION_DEPTH = 8
_FIRST_PARTITION = Partition("", "", "")
_ADMISSIONS = frozenset(Admission.values)
_AFTER_EVERY_ADMISSION = "z"
_PASS_OVER_SECONDS = 0.25
_MARGIN = 0.05
_LONGEST_MARGIN = 0.25


class Claimer:
    """Claims for any mix of workflows, most urgent first, within their limits.

    With `margin`, a start counts for a little longer than its rate's period, to cover the moment
    between a claim and its first step.
    """

    def __init__(self, definitions: Collection[Definition], margin: bool = False) -> None:
        self._ordinary = [each for each in definitions if not each.is_limited]
        self._backlog = Backlog(self._ordinary)
        self._limited = [_LimitedWorkflow(each, margin) for each in definitions if each.is_limited]
        self.seconds_taken = 0.0
        """By the last claim, if it had to do with limits."""

    @property
    def has_more(self) -> bool:
        """Whether another claim might find what the last one did not get to."""
        return any(workflow.has_more for workflow in self._limited)

    @property
    def is_crowded(self) -> bool:
        """Whether instances are held back by others that are running just now."""
        return any(workflow.is_crowded for workflow in self._limited)

    @property
    def opens_at(self) -> float:
        """When a rate next lets a ready instance begin."""
        return min((workflow.opens_at for workflow in self._limited), default=inf)

    @property
    def is_holding_back(self) -> bool:
        return self.has_more or self.is_crowded or self.opens_at < inf

    def lacks_slots(self, definition: Definition) -> bool:
        """Whether instances of this workflow are held back by its `Limit`."""
        return any(each.lacks_slots for each in self._limited if each.definition is definition)

    def note_freed_slot(self) -> None:
        """May be called on any thread."""
        for workflow in self._limited:
            workflow.has_changed = True

    def claim(self, session: Session, runner_id: int, limit: int) -> list[Claim]:
        began = monotonic()
        offers = self._offers(session, limit) if self._limited else {}
        if not offers:
            self.seconds_taken = 0.0
            return self._backlog.claim(session, runner_id, limit) if self._ordinary else []
        rivals = most_urgent(session, self._ordinary, limit) if self._ordinary else []
        everyone = [*rivals, *(each for offer in offers.values() for each in offer)]
        winners = {each.pk: place for place, each in enumerate(sorted(everyone)[:limit])}
        claims = []
        for workflow, offer in offers.items():
            claims += workflow.admit(
                session, runner_id, [each for each in offer if each.pk in winners]
            )
        if rivals and (room := sum(each.pk in winners for each in rivals)):
            claims += self._backlog.claim(session, runner_id, room)
        self.seconds_taken = monotonic() - began
        return sorted(claims, key=lambda claim: winners.get(claim.pk, limit))

    def _offers(self, session: Session, limit: int) -> dict[_LimitedWorkflow, list[Candidate]]:
        windows: list[list[Candidate]] = [[] for _ in self._limited]
        for each in most_urgent(
            session, [workflow.definition for workflow in self._limited], limit
        ):
            windows[each.position].append(each)
        return {
            workflow: offer
            for workflow, window in zip(self._limited, windows, strict=True)
            if (offer := workflow.offer(session, window, limit))
        }


class _LimitedWorkflow:
    """One runner's view of one limited workflow."""

    def __init__(self, definition: Definition, margin: bool) -> None:
        self.definition = definition
        self.has_changed = False
        """Since this round of the partitions began, so that another must follow it."""
        self.is_crowded = self.lacks_slots = False
        self.opens_at = inf
        period = definition.rate.per.total_seconds() if definition.rate else 0.0
        self._counts_for = period + (min(period * _MARGIN, _LONGEST_MARGIN) if margin else 0)
        self._cursor = _FIRST_PARTITION
        self._is_head_blocked = self._had_plenty = False
        self._counter = 0
        self._passed_over: dict[int, float] = {}

    def offer(self, session: Session, window: list[Candidate], limit: int) -> list[Candidate]:
        """The instances that could all be admitted now, given the most urgent `limit` or fewer."""
        sees_all = len(window) < limit
        if sees_all or self._cursor == _FIRST_PARTITION:
            self._cursor, self.opens_at = _FIRST_PARTITION, inf
            self.has_changed = self.is_crowded = self.lacks_slots = False
        walks = self._is_head_blocked and not sees_all
        offer = self._screen(session, window + self._walk(session, limit) if walks else window)
        offered = {each.pk for each in offer}
        self._is_head_blocked = not sees_all and any(each.pk not in offered for each in window)
        if not self._is_head_blocked:
            self._cursor = _FIRST_PARTITION
        elif not walks:
            return self.offer(session, window, limit)
        self._had_plenty = len(offer) >= min(limit, _PARTITIONS_AT_ONCE) / 2
        self.has_changed |= bool(offer)
        return offer

    @property
    def has_more(self) -> bool:
        return self.has_changed or self._cursor != _FIRST_PARTITION

    def _screen(self, session: Session, seen: list[Candidate]) -> list[Candidate]:
        # An instance that other code stored, with no valid admission, waits for the backfill.
        wanted = sorted({each.pk: each for each in seen if each.admission in _ADMISSIONS}.values())
        if not wanted:
            return []
        usage = read_usage(session, self.definition, wanted)
        if usage.counter is None:
            add_counter(session, self.definition.name)
        self._counter = usage.counter or 0
        cursor, limit = self._cursor, self.definition.concurrency
        is_full = limit and usage.slots.get(cursor.limit_key, 0) >= limit.n
        # A full key may have a partition for each of its rate's keys, so skip them all. Those that
        # hold a slot sort first, and are not blocked.
        if is_full and cursor != _FIRST_PARTITION and cursor.admission != Admission.HOLDS_SLOT:
            self._cursor = cursor._replace(admission=_AFTER_EVERY_ADMISSION)
        return list(self._within_limits(self._not_passed_over(wanted), usage))

    def _walk(self, session: Session, limit: int) -> list[Candidate]:
        rules = (self.definition.concurrency, self.definition.rate)
        count, enough = _PARTITIONS_AT_ONCE, _PARTITION_DEPTH
        if self._cursor != _FIRST_PARTITION and self._had_plenty:
            # With free partitions to spare, the first instances of a few are enough.
            count, enough = max(limit, _FEWEST_PARTITIONS), 1
        depth = min(enough, *(rule.n for rule in rules if rule)) + len(self._passed_over)
        heads = walk_partitions(session, self.definition, self._cursor, count, depth)
        partitions = list(dict.fromkeys(each.partition for each in heads))
        self._cursor = partitions[-1] if len(partitions) == count else _FIRST_PARTITION
        return heads

    def _not_passed_over(self, wanted: list[Candidate]) -> list[Candidate]:
        if not self._passed_over:
            return wanted
        now = monotonic()
        self._passed_over = {pk: until for pk, until in self._passed_over.items() if until > now}
        left = [each for each in wanted if each.pk not in self._passed_over]
        self.is_crowded |= len(left) < len(wanted)
        return left

    def _within_limits(self, wanted: list[Candidate], usage: Usage) -> Iterable[Candidate]:
        limit, rate = self.definition.concurrency, self.definition.rate
        slots, starts = Counter(usage.slots), Counter(usage.starts)
        for each in wanted:
            key, needs_rate = each.limit_key, each.admission == Admission.NEEDS_RATE
            if limit and limit.while_waiting and each.admission == Admission.HOLDS_SLOT:
                yield each
            elif rate and needs_rate and starts[each.rate_key] >= rate.n:
                self.opens_at = min(self.opens_at, usage.opens_at.get(each.rate_key, inf))
            elif limit and slots[key] >= limit.n:
                self.lacks_slots = True
                self.is_crowded |= not limit.while_waiting
            else:
                slots[key] += 1
                starts[each.rate_key] += needs_rate
                yield each

    def admit(self, session: Session, runner_id: int, chosen: list[Candidate]) -> list[Claim]:
        if not chosen:
            return []
        rows = admit(session, runner_id, self.definition, chosen, self._counter, self._counts_for)
        if rows is None:
            return []
        missed = {each.pk: each for each in chosen}
        claims = to_claims(session, [self.definition], rows)
        for claim in claims:
            claim.admission = missed.pop(claim.pk).admission
        # Someone has locked these. Offering them again at once would hold up their partitions.
        self._passed_over |= dict.fromkeys(missed, monotonic() + _PASS_OVER_SECONDS)
        return claims
