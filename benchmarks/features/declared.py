"""A declared workflow beside the same work written as a function."""

from __future__ import annotations

import statistics
import time
from collections.abc import Iterator
from typing import Any

from django_workflows import Action, Steps, Trigger, Workflow, declare_workflow, workflow
from django_workflows.models import WorkflowInstance

from . import Figure, check, runner

STEPS = 10
INSTANCES = 200
ROUNDS = 5


def add_one(count: int) -> int:
    return count + 1


def declare(atomic: bool) -> Workflow[Any, Any]:
    steps = [
        Action(
            f"step-{index}",
            add_one,
            args=lambda c: [c.state["count"]],
            on_result=lambda c, count: {**c.state, "count": count},
            atomic=atomic,
        )
        for index in range(STEPS)
    ]
    return declare_workflow(
        f"declared-{atomic}", initial_state=lambda input: {"count": 0}, steps=steps
    )


def write_out(atomic: bool, publishes: bool) -> Workflow[Any, Any]:
    @workflow(f"function-{atomic}-{publishes}")
    def function(event: Trigger[Any], step: Steps) -> Any:
        call = step.atomic if atomic else step.do
        state = {"count": 0}
        for index in range(STEPS):
            if publishes:
                step.set_state(state)
            state = {**state, "count": call(f"step-{index}", add_one, state["count"])}
        if publishes:
            step.set_state(state)
        return state

    return function


CONTENDERS = {
    kind: (declare(atomic), write_out(atomic, True), write_out(atomic, False))
    for kind, atomic in [("atomic", True), ("do", False)]
}


def run() -> Iterator[Figure]:
    with runner() as running:

        def speed(contender: Workflow[Any, Any]) -> float:
            done = WorkflowInstance.objects.filter(status="complete")
            began = time.time()
            contender.start_batch([{}] * INSTANCES)
            ended = running.wait_for(done.count, INSTANCES)
            check("Outputs", {each.output["count"] for each in done}, {STEPS})
            done.delete()
            return INSTANCES * STEPS / (ended - began)

        for kind, contenders in CONTENDERS.items():
            # In turns, so that a busy moment slows all alike. The first round warms up.
            _, *rounds = [[speed(each) for each in contenders] for _ in range(ROUNDS + 1)]
            same, stateless = (
                100 * statistics.median(speeds[0] / speeds[other] for speeds in rounds)
                for other in (1, 2)
            )
            declared = statistics.median(speeds[0] for speeds in rounds)
            yield Figure(f"Declared, {kind} steps", declared, "steps/s")
            yield Figure(f"Against a function with set_state, {kind}", same, "%", at_least=80)
            yield Figure(f"Against a function that publishes no state, {kind}", stateless, "%")
