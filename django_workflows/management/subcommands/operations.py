"""The subcommands that start and change instances."""

from __future__ import annotations

from argparse import ArgumentParser
from typing import Any

from django.core.management.base import CommandError

from ...api import serializers
from ...definitions.workflow import get_workflow
from ...errors import WorkflowFailed
from ...models import WorkflowInstance
from ...models.lifecycle import find
from ...models.tables import caller_session
from ...values.names import clean_instance_id
from ..arguments import duration, workflow_name
from .inputs import add_json, add_target, get_instance, one_instance, read_json, read_target
from .reports import Report, Subcommand, table


def add_start(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("workflow", help="Its name.")
    add_json(parser, "params")
    add("--id", help="If an instance has this id, it is shown and nothing starts.")
    add("--delay", type=duration, metavar="DURATION", help="Begin no sooner than this.")
    add("--priority", type=int, help="Higher goes first.")
    add("--wait", type=duration, metavar="DURATION", help="Wait this long for it to complete.")


def start(options: dict[str, Any]) -> Report:
    """Start an instance."""
    workflow = get_workflow(workflow_name(options["workflow"]))
    entry = {name: options[name] for name in ("id", "delay", "priority")}
    params = read_json(options, "params")
    existed = options["id"] is not None and find(workflow.name, clean_instance_id(options["id"]))
    instance = workflow.start(params, **entry)
    failure = None
    if options["wait"] is not None:
        try:
            instance.result(options["wait"].total_seconds())
        except (WorkflowFailed, TimeoutError) as error:
            instance.reload()
            failure = str(error)
    verb = "Already there:" if existed else "Started"
    data = serializers.Instance.show(instance) | {"created": not existed}
    return Report(data, f"{verb} {instance} ({instance.status}).", failure)


def add_signal(parser: ArgumentParser) -> None:
    add_target(parser)
    parser.add_argument("type", help="The event's type.")
    add_json(parser, "payload")
    parser.add_argument("--key", help="For the wait that has this key.")
    parser.add_argument("--event-id", help="Makes a repeat of this command a no-op.")


def signal(options: dict[str, Any]) -> Report:
    """Send an event to an instance."""
    instance, type = one_instance(options), options["type"]
    payload = read_json(options, "payload")
    instance.send_event(type, payload, key=options["key"], event_id=options["event_id"])
    return Report({"accepted": True}, f"Sent {type!r} to {instance}.")


def for_operation(method: str) -> Subcommand:
    """The subcommand for a method that instances and their querysets both have."""

    def add_arguments(parser: ArgumentParser) -> None:
        add_target(parser, many=True)
        # Restarting them all would repeat the work of every finished instance.
        if method != "restart":
            help = "In place of ids: every instance of the workflow that this applies to."
            parser.add_argument("--all", action="store_true", help=help)
        if method == "retry_failed_step":
            help = "Retry after this."
            parser.add_argument("--delay", type=duration, metavar="DURATION", help=help)

    def run(options: dict[str, Any]) -> Report:
        name, ids = read_target(options)
        if not ids and "all" not in options:
            raise CommandError("Give the ids of instances.")
        if bool(ids) == options.get("all"):
            raise CommandError("Give either the ids of instances, or --all.")
        arguments = [options["delay"]] if "delay" in options else []
        if not ids:
            count = getattr(WorkflowInstance.objects.filter(workflow_name=name), method)(*arguments)
            return Report({"ok": True, "changed": count}, f"Changed {count:,} instance(s).")
        instances = [get_instance(name, id) for id in dict.fromkeys(ids)]
        # In the order in which every other caller locks them.
        with caller_session().atomic():
            for instance in sorted(instances, key=lambda each: each.pk):
                getattr(instance, method)(*arguments)
        data = {"ok": True, "instances": [serializers.Instance.show(each) for each in instances]}
        return Report(data, table([each, each.status] for each in instances))

    run.__doc__ = getattr(WorkflowInstance, method).__doc__
    return add_arguments, run
