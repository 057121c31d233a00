"""Run by the release: take every case to its state, kill the runner and dump the tables."""

import json
import re
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from django.core.management import call_command
from django.db import connection
from django.utils import timezone

from django_workflows.models import WorkflowInstance, WorkflowSchedule
from tests.support.waiting import eventually

from . import tasks
from .callbacks import CALLS
from .database import runner
from .finish import diagnosis
from .scripts import Player, called
from .workflows import CASES

NEW_YEAR = datetime(timezone.now().year, 1, 1, tzinfo=UTC)
AGE = NEW_YEAR - datetime(2001, 1, 1, tzinfo=UTC)
INSTANCES = "django_workflows_instance"


def backdate_new_instances():
    """Idempotency keys derive from `created_at`, so it cannot wait to be moved by the dump."""
    with connection.cursor() as cursor:
        if connection.vendor == "sqlite":
            cursor.execute(f"""
                CREATE TRIGGER backdate AFTER INSERT ON {INSTANCES} BEGIN
                    UPDATE {INSTANCES}
                    SET created_at = date(substr(created_at, 1, 10), '-{AGE.days} days')
                        || substr(created_at, 11)
                    WHERE id = NEW.id;
                END""")
        else:
            cursor.execute(f"""
                CREATE FUNCTION backdate() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                    NEW.created_at = NEW.created_at - interval '{AGE.days} days';
                    RETURN NEW;
                END $$;
                CREATE TRIGGER backdate BEFORE INSERT ON {INSTANCES}
                FOR EACH ROW EXECUTE FUNCTION backdate()""")


def backdate(text):
    """Move the other times back by as much, whether in a column, an id or JSON."""

    def move_date(match):
        day = datetime.fromisoformat(match[0]).replace(tzinfo=UTC)
        return f"{day - AGE:%Y-%m-%d}" if day >= NEW_YEAR else match[0]

    def move_seconds(match):
        is_recent = abs(int(match[0]) - time.time()) < 86_400
        return str(int(match[0]) - AGE // timedelta(seconds=1)) if is_recent else match[0]

    text = re.sub(r"\b\d{4}-\d\d-\d\d(?=[T ]\d\d:)", move_date, text)
    return re.sub(r"\b\d{10}(?=\.\d)", move_seconds, text)


def portable(column, value):
    if isinstance(value, datetime):
        value = f"{value:%Y-%m-%d %H:%M:%S.%f}"
    if isinstance(value, timedelta):
        return f"{value.total_seconds()} seconds"
    if value and column in ("host", "pid", "application_name"):
        return {"host": "release", "pid": 1, "application_name": "release"}[column]
    if isinstance(value, str):
        # Tracebacks keep only the names of their files.
        return backdate(re.sub(r'(File \\?")[^"]*/', r"\1", value))
    return value


def dump():
    names = connection.introspection.table_names()
    tables = {}
    with connection.cursor() as cursor:
        for table in [*(n for n in names if n.startswith("django_workflows_")), "testapp_entry"]:
            cursor.execute(f"SELECT * FROM {table} ORDER BY id")
            columns = [each[0] for each in cursor.description]
            tables[table] = [columns, *(list(map(portable, columns, row)) for row in cursor)]
    return tables


def play(scripts):
    player = Player(scripts)
    with suppress(AssertionError):
        eventually(player.advance, 30)
    problems = [
        f"{id}: {problem}\n{diagnosis(WorkflowInstance.objects.get(instance_id=id))}"
        for id, problem in player.problems().items()
    ]
    assert not problems, "\n".join(problems)


def start(ids):
    for id in ids:
        case = CASES[id]
        case.workflow.start(case.params, id=id, **case.start)


def quarantine(ids):
    """Two deaths make a suspect. The last runner sets them apart, but serves another queue."""
    start(ids)
    for deaths in (1, 2):
        with runner("--queue", "suspects"):
            play({id: [called("slow", deaths)] for id in ids})


def fire_schedules():
    eventually(lambda: WorkflowSchedule.objects.count() == 3)
    WorkflowSchedule.objects.update(next_run_at=NEW_YEAR)
    slots = WorkflowInstance.objects.filter(workflow_name="scheduled", status="waiting")
    eventually(lambda: slots.count() == 3)
    WorkflowSchedule.objects.get(name="paused").pause()


def wait_until_still():
    """A script's last barrier may be passed just before the commit that follows it."""

    def work():
        return {name: rows for name, rows in dump().items() if name.endswith(("step", "instance"))}

    earlier = None
    while earlier != (earlier := work()):
        time.sleep(2)


def main(result_path):
    call_command("migrate", verbosity=0)
    backdate_new_instances()
    suspects = [id for id in CASES if id.startswith("quarantined")]
    timed = [id for id in CASES if id.startswith("asyncio")]
    early = [id for id, case in CASES.items() if not case.late and id not in suspects + timed]
    quarantine(suspects)

    start(early)
    tomorrow = tasks.plain.using(run_after=timezone.now() + timedelta(days=1))
    results = [
        tomorrow.enqueue("task-deferred", "succeed"),
        tasks.plain.enqueue("task-done", "succeed"),
        tasks.plain.enqueue("task-failed", "fail"),
        tasks.plain.enqueue("task-killed", "hang"),
        tasks.asynchronous.enqueue("task-killed-async"),
    ]
    with runner("--queue", "default", "--queue", "mail", "--concurrency", "60"):
        play({id: CASES[id].before for id in early})
        # When its loop is busy, the release may suspend an instance whose timer is just due.
        for id in timed:
            start([id])
            play({id: CASES[id].before})
        fire_schedules()
        eventually(lambda: WorkflowInstance.objects.filter(runner_id=0).count() == len(suspects))
        wait_until_still()

    start(id for id, case in CASES.items() if case.late)
    play({id: case.between for id, case in CASES.items()})
    results.append(tasks.plain.enqueue("task-ready", "succeed"))
    results.append(tasks.asynchronous.enqueue("task-ready-async"))
    data = {
        "tables": dump(),
        "tasks": {result.id: result.args[0] for result in results},
        "calls": sorted(CALLS.lines(), key=lambda call: call[0]),
    }
    Path(result_path).write_text(json.dumps(data))
