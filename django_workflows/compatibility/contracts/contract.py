"""The contract of one version of a workflow, and how another differs from it."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel, ConfigDict

from ...definitions.declared import Declaration
from ...registry import Definition
from .changes import Compatibility, Difference, additive, breaking
from .schemas import Node, compare_schemas


class Step(BaseModel):
    model_config = ConfigDict(extra="allow")

    id: str


class Contract(BaseModel):
    """A schema is None where no type is declared, and `steps` is None for a function."""

    name: str
    version: int
    input: Node | None
    state: Node | None
    output: Node | None
    signals: dict[str, Node | None]
    steps: list[Step] | None

    @classmethod
    def of(cls, definition: Definition) -> Contract:
        body = definition.function
        state = steps = None
        if isinstance(body, Declaration):
            state = body.state.json_schema()
            steps = [Step(id=step.id, **step.describe()) for step in body.steps]
        return cls(
            name=definition.name,
            version=definition.version,
            input=definition.params.json_schema(),
            state=state,
            output=definition.output.json_schema(),
            signals={name: each.json_schema() for name, each in sorted(definition.signals.items())},
            steps=steps,
        )

    def __str__(self) -> str:
        return f"{self.name} v{self.version}"

    def differences_to(self, new: Contract) -> list[Difference]:
        # A declared workflow's output is its state.
        parts = ["input", "state" if self.steps is not None and new.steps is not None else "output"]
        found = [
            each
            for part in parts
            for each in compare_schemas(part, getattr(self, part), getattr(new, part))
        ]
        found += _signal_differences(self.signals, new.signals)
        if self.steps is not None and new.steps is not None:
            found += _step_differences(_by_id(self.steps), _by_id(new.steps))
        elif self.steps is not new.steps:
            found.append(breaking("it changed between a function and a list of steps"))
        return sorted(found, key=lambda each: -each.compatibility)


def _signal_differences(old: dict[str, Any], new: dict[str, Any]) -> Iterator[Difference]:
    for name in old | new:
        if name not in new:
            yield breaking(f"the signal {name!r} was removed")
        elif name not in old:
            yield additive(f"the signal {name!r} was added")
        else:
            yield from compare_schemas(f"signals[{name!r}]", old[name], new[name])


def _by_id(steps: list[Step]) -> dict[str, dict[str, Any]]:
    return {step.id: step.model_extra or {} for step in steps}


def _step_differences(old: dict[str, Any], new: dict[str, Any]) -> Iterator[Difference]:
    yield from (breaking(f"the step {id!r} was removed") for id in old if id not in new)
    kept = [id for id in new if id in old]
    for was, now in zip([id for id in old if id in new], kept, strict=True):
        if was != now:
            yield breaking(f"the steps were reordered: {now!r} now comes before {was!r}")
            break
    for id in kept:
        yield from _option_differences(id, old[id], new[id])
    following = iter(kept)
    next_kept = next(following, None)
    for id in new:
        if id == next_kept:
            next_kept = next(following, None)
        elif next_kept is None:
            yield additive(f"the step {id!r} was appended")
        else:
            what = f"the step {id!r} was inserted before {next_kept!r}"
            yield Difference(Compatibility.REQUIRES_MIGRATION, what)


def _option_differences(id: str, old: dict[str, Any], new: dict[str, Any]) -> Iterator[Difference]:
    for option in ["kind"] if old.get("kind") != new.get("kind") else old | new:
        if old.get(option) != new.get(option):
            before, after = (
                json.dumps(each.get(option), ensure_ascii=False) for each in (old, new)
            )
            yield breaking(f"the {option} of the step {id!r} changed from {before} to {after}")
