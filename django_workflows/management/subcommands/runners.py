"""How `stats` and `health` show runners."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ...models import WorkflowRunner
from ...registry import registry
from .reports import table


def queues_of(runner: WorkflowRunner) -> set[str]:
    """As today's code has them. Every runner takes hooks, so they say nothing of its queues."""
    definitions = (registry.find(name) for name, _version in runner.workflows)
    return {each.queue for each in definitions if each and not each.hook}


def runner_data(runner: WorkflowRunner) -> dict[str, Any]:
    return {
        "id": runner.pk,
        "host": runner.host,
        "pid": runner.pid,
        "draining": runner.draining,
        "stalled": runner.is_stalled,
        "queues": sorted(queues_of(runner)),
        "concurrency": runner.concurrency,
        "threads": runner.threads,
        "connections": runner.connections,
        "waitingFor": runner.waiting_for,
    }


def runner_table(runners: Sequence[WorkflowRunner]) -> str:
    rows = [
        [
            each,
            "stalled" if each.is_stalled else "draining" if each.draining else "healthy",
            ", ".join(sorted(queues_of(each))),
            each.heartbeat_at,
            None if each.is_stalled else each.get_waiting_for_display(),
            each.threads if each.concurrency is None else f"{each.threads} of {each.concurrency}",
            each.connections,
        ]
        for each in runners
    ]
    headers = "Runner", "State", "Queues", "Last heartbeat", "Waiting for", "Threads", "Connections"
    return table(rows, *headers, right=2) if rows else ""
