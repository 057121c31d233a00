"""`declare_workflow()`: a list of steps and a state, run as any other workflow's body."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ..engine.steps.declared import DeclaredRun
from ..errors import InvalidInput, ValidationFailed, WorkflowUsageError
from ..serialization.schema import Schema
from .declared_steps import DeclaredStep, check_signature
from .decorator import define, origin_of_caller
from .workflow import Workflow


@dataclass(frozen=True)
class Declaration:
    """The body of a declared workflow."""

    steps: tuple[DeclaredStep, ...]
    initial_state: Callable[[Any], Any]
    state: Schema

    @cached_property
    def repeated_ids(self) -> list[str]:
        return [id for id, count in Counter(step.id for step in self.steps).items() if count > 1]

    def __call__(self, event: object, step: Any) -> Any:
        if self.repeated_ids:
            raise WorkflowUsageError(
                f"Several steps have the id {self.repeated_ids[0]!r}. Give each its own."
            )
        run = DeclaredRun(step, self.state)
        run.begin(self.initial_state)
        for each in self.steps:
            each.run(run)
        return run.context.state


def declare_workflow(
    name: str,
    *,
    steps: Iterable[DeclaredStep],
    version: int = 1,
    initial_state: Callable[[Any], Any] = lambda input: {},
    input: Any = Any,
    state: Any = Any,
    signals: Mapping[str, Any] | None = None,
    **options: Any,
) -> Workflow[Any, Any]:
    """Register a list of steps as a workflow. `options` are those of `@workflow`."""
    check_signature(initial_state, f"initial_state of {name!r}", "input")
    schema = Schema(lambda: state, ValidationFailed, f"state of {name!r}")
    declaration = Declaration(tuple(steps), initial_state, schema)
    for step in declaration.steps:
        if not isinstance(step, DeclaredStep):
            raise InvalidInput(
                f"The steps of {name!r} must each be an Action, a Sleep or a WaitForSignal, not "
                f"{type(step).__name__}."
            )
    return define(
        name,
        declaration,
        origin=origin_of_caller(),
        params=lambda: input,
        output=lambda: state,
        version=version,
        signals=signals,
        resumes_from_state=True,
        **options,
    )
