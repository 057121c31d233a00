"""Claiming for workflows that have a `Limit` or a `Rate`.

No slot is stored: the slots in use are counted from the instances, so whatever frees an instance
frees its slot. A runner reads those counts together with the workflow's turnstile, chooses, and
claims in a statement that takes effect only if the turnstile has not moved. No lock outlives a
statement, so a frozen runner holds up nobody.

Ready instances with the same keys form a *lane*, and are blocked or free together. A claim looks
at the most urgent instances, and, as those may all be blocked, at the heads of the next lanes of
an endless round. A lane costs the same few index probes however long it is.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable
from math import inf
from time import monotonic

from ..db.session import Session
from ..engine.records import Claim
from ..registry import HOLDS_SLOT, NEEDS_RATE, Definition, Lane
from .admitting import (
    Candidate,
    Usage,
    admit,
    install_turnstile,
    most_urgent,
    read_usage,
    walk_lanes,
)
from .claiming import Backlog, to_claims

_LANES_AT_ONCE = 100
_FEWEST_LANES = 16
_LANE_DEPTH = 8
_FIRST_LANE = Lane("", "")
_AFTER_EVERY_ADMISSION = "z"
_PASS_OVER_SECONDS = 0.25
_MARGIN = 0.05
_LONGEST_MARGIN = 0.25


class Gatekeeper:
    """Claims for any mix of workflows, most urgent first, within their limits.

    With `margin`, a start counts for a little longer than its rate's period, to cover the moment
    between a claim and its first step.
    """

    def __init__(self, definitions: Collection[Definition], margin: bool = False) -> None:
        self._ordinary = [each for each in definitions if not each.is_limited]
        self._backlog = Backlog(self._ordinary)
        self._gates = [_Gate(each, margin) for each in definitions if each.is_limited]
        self.seconds_taken = 0.0
        """By the last claim, if it had to do with limits."""

    @property
    def has_more(self) -> bool:
        """Whether another claim might find what the last one did not get to."""
        return any(gate.has_more for gate in self._gates)

    @property
    def is_crowded(self) -> bool:
        """Whether instances are held back by others that are running just now."""
        return any(gate.is_crowded for gate in self._gates)

    @property
    def opens_at(self) -> float:
        """When a rate next lets a ready instance begin."""
        return min((gate.opens_at for gate in self._gates), default=inf)

    def note_freed_slot(self) -> None:
        """May be called on any thread."""
        for gate in self._gates:
            gate.has_changed = True

    def claim(self, session: Session, runner_id: int, limit: int) -> list[Claim]:
        began = monotonic()
        offers = self._offers(session, limit) if self._gates else {}
        if not offers:
            self.seconds_taken = 0.0
            return self._backlog.claim(session, runner_id, limit) if self._ordinary else []
        rivals = most_urgent(session, self._ordinary, limit) if self._ordinary else []
        everyone = [*rivals, *(each for offer in offers.values() for each in offer)]
        winners = {each.pk: place for place, each in enumerate(sorted(everyone)[:limit])}
        claims = []
        for gate, offer in offers.items():
            claims += gate.admit(session, runner_id, [each for each in offer if each.pk in winners])
        if rivals and (room := sum(each.pk in winners for each in rivals)):
            claims += self._backlog.claim(session, runner_id, room)
        self.seconds_taken = monotonic() - began
        return sorted(claims, key=lambda claim: winners.get(claim.pk, limit))

    def _offers(self, session: Session, limit: int) -> dict[_Gate, list[Candidate]]:
        windows: list[list[Candidate]] = [[] for _ in self._gates]
        for each in most_urgent(session, [gate.definition for gate in self._gates], limit):
            windows[each.position].append(each)
        return {
            gate: offer
            for gate, window in zip(self._gates, windows, strict=True)
            if (offer := gate.offer(session, window, limit))
        }


class _Gate:
    """One runner's view of one limited workflow."""

    def __init__(self, definition: Definition, margin: bool) -> None:
        self.definition = definition
        self.has_changed = False
        """Since this round of the lanes began, so that another must follow it."""
        self.is_crowded = False
        self.opens_at = inf
        period = definition.rate.per.total_seconds() if definition.rate else 0.0
        self._counts_for = period + (min(period * _MARGIN, _LONGEST_MARGIN) if margin else 0)
        self._cursor = _FIRST_LANE
        self._is_clogged = self._had_plenty = False
        self._turn = 0
        self._passed_over: dict[int, float] = {}

    def offer(self, session: Session, window: list[Candidate], limit: int) -> list[Candidate]:
        """The instances that could all be admitted now, given the most urgent `limit` or fewer."""
        sees_all = len(window) < limit
        if sees_all or self._cursor == _FIRST_LANE:
            self._cursor, self.opens_at = _FIRST_LANE, inf
            self.has_changed = self.is_crowded = False
        walks = self._is_clogged and not sees_all
        offer = self._screen(session, window + self._walk(session, limit) if walks else window)
        offered = {each.pk for each in offer}
        self._is_clogged = not sees_all and any(each.pk not in offered for each in window)
        if not self._is_clogged:
            self._cursor = _FIRST_LANE
        elif not walks:
            return self.offer(session, window, limit)
        self._had_plenty = len(offer) >= min(limit, _LANES_AT_ONCE) / 2
        self.has_changed |= bool(offer)
        return offer

    @property
    def has_more(self) -> bool:
        return self.has_changed or self._cursor != _FIRST_LANE

    def _screen(self, session: Session, seen: list[Candidate]) -> list[Candidate]:
        # An instance stored before its workflow had limits waits to be given a lane.
        wanted = sorted({each.pk: each for each in seen if each.admission}.values())
        if not wanted:
            return []
        usage = read_usage(session, self.definition, wanted)
        if usage.turn is None:
            install_turnstile(session, self.definition.name)
        self._turn = usage.turn or 0
        key, limit = self._cursor.limit_key, self.definition.concurrency
        if limit and self._cursor != _FIRST_LANE and usage.slots.get(key, 0) >= limit.n:
            # A full key may have a lane for each of its rate's keys.
            self._cursor = Lane(key, _AFTER_EVERY_ADMISSION)
        return list(self._within_limits(self._not_passed_over(wanted), usage))

    def _walk(self, session: Session, limit: int) -> list[Candidate]:
        rules = (self.definition.concurrency, self.definition.rate)
        count, enough = _LANES_AT_ONCE, _LANE_DEPTH
        if self._cursor != _FIRST_LANE and self._had_plenty:
            # With free lanes to spare, the first instances of a few are enough.
            count, enough = max(limit, _FEWEST_LANES), 1
        depth = min(enough, *(rule.n for rule in rules if rule)) + len(self._passed_over)
        heads = walk_lanes(session, self.definition, self._cursor, count, depth)
        lanes = list(dict.fromkeys(Lane(each.limit_key, each.admission) for each in heads))
        self._cursor = lanes[-1] if len(lanes) == count else _FIRST_LANE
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
            key, admission = each.limit_key, each.admission
            if limit and limit.while_waiting and admission == HOLDS_SLOT:
                yield each
            elif rate and admission.startswith(NEEDS_RATE) and starts[admission] >= rate.n:
                self.opens_at = min(self.opens_at, usage.opens_at.get(admission, inf))
            elif limit and slots[key] >= limit.n:
                self.is_crowded |= not limit.while_waiting
            else:
                slots[key] += 1
                starts[admission] += 1
                yield each

    def admit(self, session: Session, runner_id: int, chosen: list[Candidate]) -> list[Claim]:
        if not chosen:
            return []
        rows = admit(session, runner_id, self.definition, chosen, self._turn, self._counts_for)
        if rows is None:
            return []
        missed = {each.pk: each for each in chosen}
        claims = to_claims(session, [self.definition], rows)
        for claim in claims:
            claim.admission = missed.pop(claim.pk).admission
        # Someone has locked these. Offering them again at once would hold up their lanes.
        self._passed_over |= dict.fromkeys(missed, monotonic() + _PASS_OVER_SECONDS)
        return claims
