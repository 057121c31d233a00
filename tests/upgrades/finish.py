"""Load a database of format 1, migrate it, finish its instances and write down how each ended."""

import json
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import django
from django.core.management import call_command
from django.db import connection, transaction

from django_workflows.models import WorkflowInstance, WorkflowSchedule
from tests.support.waiting import eventually
from tests.testapp.models import Entry

from .callbacks import CALLS
from .database import read_data, rows_of, runner
from .scripts import Player
from .values import describe
from .workflows import CASES

PATIENCE = 40
HAS_TASKS = django.VERSION >= (6, 0)


def load(data):
    call_command("migrate", "django_workflows", "0001", verbosity=0)
    call_command("migrate", "testapp", verbosity=0)
    with transaction.atomic(), connection.cursor() as cursor:
        for table, (columns, *rows) in data["tables"].items():
            names = ", ".join(map(connection.ops.quote_name, columns))
            places = ", ".join(["%s"] * len(columns))
            cursor.executemany(f"INSERT INTO {table} ({names}) VALUES ({places})", rows)
            if connection.vendor == "postgresql":
                sequence = f"pg_get_serial_sequence('{table}', 'id')"
                cursor.execute(f"SELECT setval({sequence}, max(id)) FROM {table}")


def has_come_to_rest():
    stays = {id: case.stays for id, case in CASES.items()}
    stays["skipping@2001-01-01T00:00:00Z"] = "waiting"
    rows = WorkflowInstance.objects.exclude(status__in=["complete", "errored", "terminated"])
    if not HAS_TASKS:
        rows = rows.exclude(workflow_name__startswith="tasks:")
    overdue = WorkflowSchedule.objects.filter(next_run_at__year__lt=2003, paused=False)
    return not overdue.exists() and all(
        stays.get(id) == status for id, status in rows.values_list("instance_id", "status")
    )


def finish():
    """Gives what went wrong in the scripts, by instance id."""
    player = Player({id: case.after for id, case in CASES.items()})
    player.advance()
    with runner() as process:

        def is_over():
            return process.poll() is not None or (player.advance() and has_come_to_rest())

        # An instance that is stuck fails its own test, and no other.
        with suppress(AssertionError):
            eventually(is_over, PATIENCE)
        assert process.poll() is None, process.log
    return player.problems()


def ending(instance):
    steps = [] if instance.is_finished else instance.steps.all()
    events = instance.events.all()
    facts = {
        "status": instance.status,
        "run": instance.run_generation,
        "output": instance.output is not None and describe(instance.output),
        "state": instance.state is not None and describe(instance.state),
        "error": instance.error and instance.error["name"],
        "unconsumed": [event.type for event in events if event.consumed_by is None],
        "deadlines": [
            step.wake_at.isoformat() for step in steps if step.status == "waiting" and step.wake_at
        ],
    }
    return {name: fact for name, fact in facts.items() if fact}


def diagnosis(instance):
    steps = [f"  {step.key}: {step.status}, {step.attempts}" for step in instance.steps.all()]
    return "\n".join([f"{instance.status}: {instance.error}", instance.traceback or "", *steps])


def task_ending(instance):
    from django.tasks import default_task_backend

    result = default_task_backend.get_result(instance.instance_id)
    return [result.status, result.attempts, [each.exception_class_path for each in result.errors]]


def report(data, problems):
    old = {row["instance_id"] for row in rows_of(data, "django_workflows_instance")}
    outcomes = defaultdict(lambda: {"ending": None, "calls": [], "writes": []})
    notes = {}
    for instance in WorkflowInstance.objects.order_by("pk"):
        id = instance.instance_id
        if instance.workflow_name.startswith("tasks:") and HAS_TASKS:
            id = data["tasks"][id]
            old.add(id)
            outcomes[id]["ending"] = ending(instance) | {"task": task_ending(instance)}
        else:
            outcomes[id]["ending"] = ending(instance)
        notes[id] = {
            "workflow": instance.workflow_name,
            "problem": problems.get(id),
            "unreached": list(instance.unreached_steps or ()),
            "diagnosis": diagnosis(instance),
        }
    for id, label, attempt, key in CALLS.lines():
        # An instance that is made after the upgrade has new keys each time.
        outcomes[id]["calls"].append([label, attempt, key if id in old else None])
    for entry in Entry.objects.order_by("label"):
        id, label = entry.label.split("|")
        outcomes[id]["writes"].append(label)
    for outcome in outcomes.values():
        outcome["writes"].sort()
    schedules = {
        each.name: {
            "paused": each.paused,
            "slots": [instance.instance_id for instance in each.instances.order_by("pk")],
            "next_year": each.next_run_at and each.next_run_at.year,
        }
        for each in WorkflowSchedule.objects.all()
    }
    return {"outcomes": outcomes, "notes": notes, "schedules": schedules}


def main(result_path):
    data = read_data(connection.vendor)
    load(data)
    call_command("migrate", verbosity=0)
    problems = finish()
    Path(result_path).write_text(json.dumps(report(data, problems)))
