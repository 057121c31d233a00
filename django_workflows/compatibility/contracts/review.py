"""Judging today's workflows against the stored contracts."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from .changes import Compatibility, Difference, worst
from .contract import Contract

_AT_STAKE = {
    Compatibility.REQUIRES_MIGRATION: "Instances of the earlier version never ran the new step.",
    Compatibility.BREAKING: "Callers, senders or stored values may not fit the new version.",
}


@dataclass(frozen=True)
class Verdict:
    contract: Contract
    summary: str
    differences: Sequence[Difference] = ()
    is_new: bool = False
    objection: str | None = None
    """Why this cannot be accepted, and what to do."""


def review(
    current: Iterable[Contract], stored: Iterable[Contract], allow_breaking: bool
) -> list[Verdict]:
    known: dict[str, dict[int, Contract]] = {}
    for contract in stored:
        known.setdefault(contract.name, {})[contract.version] = contract
    verdicts = []
    for contract in sorted(current, key=lambda each: (each.name, each.version)):
        versions = known.setdefault(contract.name, {})
        if contract.version in versions:
            verdicts.append(_of_stored(contract, versions))
        else:
            verdicts.append(
                _of_similar_name(contract, known) or _of_new(contract, versions, allow_breaking)
            )
            versions[contract.version] = contract
    return verdicts


def _of_stored(contract: Contract, versions: dict[int, Contract]) -> Verdict:
    differences = versions[contract.version].differences_to(contract)
    if not differences:
        return Verdict(contract, "unchanged")
    objection = (
        f"Instances that started on version {contract.version} would meet this change midway. Put "
        f"that version back as it was, and make the change in version={max(versions) + 1}. If "
        f"version {contract.version} was never deployed, delete its contract file instead."
    )
    return Verdict(contract, "changed without a new version", differences, objection=objection)


def _of_similar_name(contract: Contract, names: Iterable[str]) -> Verdict | None:
    for name in names:
        if name != contract.name and name.casefold() == contract.name.casefold():
            objection = "On Windows and macOS they would share their files. Rename one of them."
            return Verdict(contract, f"differs from {name!r} only in case", objection=objection)
    return None


def _of_new(contract: Contract, versions: dict[int, Contract], allow_breaking: bool) -> Verdict:
    last = max((each for each in versions if each < contract.version), default=None)
    if last is None:
        return Verdict(contract, "first contract", is_new=True)
    if last + 1 < contract.version:
        objection = (
            f"Each version is judged against the one before. Use version={last + 1}, or restore "
            "the missing contract."
        )
        return Verdict(contract, f"skips version {last + 1}", objection=objection)
    differences = versions[last].differences_to(contract)
    compatibility = worst(differences)
    summary = f"new, {compatibility.label} against v{last}"
    if compatibility not in _AT_STAKE or allow_breaking:
        return Verdict(contract, summary, differences, is_new=True)
    objection = (
        f"{_AT_STAKE[compatibility]} If that is intended, keep version {last} registered until its "
        "instances have ended, and run this command with --allow-breaking."
    )
    return Verdict(contract, summary, differences, objection=objection)
