"""`list`, `show` and `stats`."""

from __future__ import annotations

import json
from argparse import ArgumentParser
from datetime import timedelta
from typing import Any

from ...api import serializers
from ...api.fields import Instant, Value
from ...models import Status, WorkflowInstance, WorkflowRunner
from ...models.tables import caller_session
from ...monitoring.snapshot import steps_of
from ...monitoring.statistics import commonest_errors, count_by_workflow, oldest_due
from ...monitoring.summary import Summarizer
from ...registry import registry
from ...values.durations import format_duration
from ...values.instants import as_aware
from ..arguments import lowered, positive, workflow_name
from .inputs import add_target, one_instance
from .reports import Report, sections, table
from .runners import runner_data, runner_table

_ERRORS_SHOWN = 10


def add_list(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("workflow", nargs="?", help="Only this workflow's.")
    add("--status", action="append", type=lowered, choices=Status.values, help="Repeatable.")
    add("--limit", type=positive, default=25, help="How many to show (25).")


def list_instances(options: dict[str, Any]) -> Report:
    """List instances, newest first."""
    rows = _instances(options).order_by("-pk")
    if options["status"]:
        rows = rows.filter(status__in=options["status"])
    limit = min(options["limit"], 2**31)
    found = list(rows[: limit + 1])
    page, has_more = found[:limit], len(found) > limit
    summarizer = Summarizer(page)
    listed = [(each, summarizer.summarize(each).sentence) for each in page]
    data = [
        {
            "workflowName": each.workflow_name,
            **serializers.ListedInstance.show(each),
            "summary": now,
        }
        for each, now in listed
    ]
    text = table(
        ([i.workflow_name, i.instance_id, i.status, i.created_at, now] for i, now in listed),
        *("Workflow", "Id", "Status", "Created", "Now"),
    )
    return Report(
        {"instances": data, "hasNextPage": has_more},
        sections(text if page else "No instances.", "Raise --limit to see more." * has_more),
    )


def add_show(parser: ArgumentParser) -> None:
    add_target(parser)
    help = "How many of the latest steps and events to show (100)."
    parser.add_argument("--limit", type=positive, default=100, help=help)


def show(options: dict[str, Any]) -> Report:
    """Show an instance, with its steps and events."""
    instance, limit = one_instance(options), min(options["limit"], 2**31)
    steps = list(steps_of(instance).order_by("-number")[:limit])[::-1]
    events = list(instance.events.order_by("-pk")[:limit])[::-1]
    totals = {"totalSteps": steps_of(instance).count(), "totalEvents": instance.events.count()}
    summarizer = Summarizer([instance])
    summarizer.correct(instance, steps)
    sentence = summarizer.summarize(instance).sentence
    facts = {
        "Instance": instance,
        "Status": instance.status,
        "Now": sentence,
        "Version": instance.version,
        "Run": instance.run_generation,
        "Priority": instance.priority,
        "Limit key": instance.limit_key or None,
        "Created": instance.created_at,
        "Started": instance.started_at,
        "Ended": instance.completed_at,
        "Params": _value(instance.params_json),
        "State": _value(instance.state_json),
        "Output": _value(instance.output_json),
        "Error": _error(instance.error),
    }
    parts = [table(fact for fact in facts.items() if fact[1] is not None)]
    if steps:
        rows = [
            [s.key, s.status, s.attempts, s.updated_at, _value(s.result_json) or _error(s.error)]
            for s in steps
        ]
        parts.append(table(rows, "Step", "Status", "Attempts", "Updated", "Outcome"))
    if events:
        rows = [
            [e.type, e.key, e.created_at, e.consumed_by, _value(e.payload_json)] for e in events
        ]
        parts.append(table(rows, "Event", "Key", "Sent", "Consumed by", "Payload"))
    if max(totals.values()) > limit:
        parts.append("Raise --limit to see earlier steps and events.")
    data = serializers.show_in_full(instance, summarizer) | {
        "summary": sentence,
        "steps": [serializers.Step.show(each) for each in steps],
        "events": [serializers.Event.show(each) for each in events],
    }
    return Report(data | totals, sections(*parts))


def add_stats(parser: ArgumentParser) -> None:
    parser.add_argument("workflow", nargs="?", help="Only this workflow.")


def stats(options: dict[str, Any]) -> Report:
    """Count instances by workflow and status, and show the runners."""
    instances = _instances(options)
    counts = count_by_workflow(instances)
    errors = commonest_errors(instances, counts)[:_ERRORS_SHOWN]
    if not options["workflow"]:
        defined = registry.public().keys()
        counts |= {name: dict.fromkeys(Status.values, 0) for name in defined - counts.keys()}
    queues = {name: (each := registry.find(name)) and each.queue for name in sorted(counts)}
    due = oldest_due(instances)
    runners = list(WorkflowRunner.objects.alive().order_by("host", "pid"))
    stalled = sum(each.is_stalled for each in runners)
    data = {
        "workflows": [{"name": name, "queue": queues[name], **counts[name]} for name in queues],
        "errors": [
            {"workflowName": name, "name": error, "instances": count}
            for name, error, count in errors
        ],
        "oldestDueAt": due and Instant().to_representation(due),
        "runners": len(runners) - stalled,
        "runnerDetails": [runner_data(each) for each in runners],
    }
    rows = [[name, queue, *counts[name].values()] for name, queue in queues.items()]
    headers = ["Workflow", "Queue", *(status.title() for status in Status.values)]
    summary = f"{len(runners) - stalled} live runner(s){f', {stalled} stalled' if stalled else ''}."
    if due:
        late = max((caller_session().now() - as_aware(due)).total_seconds(), 0)
        summary += (
            f" The oldest due instance has waited {format_duration(timedelta(0, int(late)))}."
        )
    failing = table(errors, "Workflow", "Error", "Instances", right=1) if errors else ""
    counted = table(rows, *headers, right=len(Status))
    return Report(data, sections(counted, failing, runner_table(runners), summary))


def _instances(options: dict[str, Any]) -> Any:
    name = options["workflow"]
    instances = WorkflowInstance.objects.all()
    return instances.filter(workflow_name=workflow_name(name)) if name else instances


def _value(text: str | None) -> str | None:
    return text and json.dumps(Value().to_representation(text), ensure_ascii=False)


def _error(error: dict[str, str] | None) -> str | None:
    return f"{error['name']}: {error['message']}" if error else None
