import os
import signal

import pytest
from django.core.management import CommandError, call_command
from django.db import connections

from django_workflows import workflow
from tests.support.journal import Gate
from tests.support.waiting import eventually

from .probes import fresh, write

EDITED = """
from django_workflows import workflow
from tests.support.journal import Gate

@workflow("command-edited")
def edited(event, step):
    step.do("held", Gate(event.payload).pass_through)
    return {edition!r}
"""


@pytest.mark.parametrize(
    ("arguments", "hint"),
    [
        ("--concurrency 0", "whole number from 1"),
        ("--processes two", "whole number from 1"),
        ("--shutdown-grace 5", "unit"),
        ("--reload", "DEBUG"),
    ],
)
def test_bad_options(arguments, hint):
    with pytest.raises(CommandError, match=hint):
        call_command("run_workflows", *arguments.split())


@pytest.mark.parametrize("options", [{"concurrency": 0}, {"shutdown_grace": 5}])
def test_bad_options_from_python(options):
    with pytest.raises(CommandError):
        call_command("run_workflows", burst=True, **options)


@pytest.mark.sqlite
def test_an_in_memory_database_is_refused(monkeypatch):
    monkeypatch.setitem(connections["default"].settings_dict, "NAME", ":memory:")
    with pytest.raises(CommandError, match="Harness"):
        call_command("run_workflows")


@pytest.mark.sqlite
@pytest.mark.parametrize("processes", [1, 2])
def test_missing_tables_point_to_migrate(start_runner, tmp_path, processes):
    env = {"DATABASE_URL": f"sqlite:///{tmp_path}/empty.sqlite3"}
    runner = start_runner("--processes", processes, env=env)
    assert runner.wait(20) == 1
    assert "migrate" in runner.log
    assert "Traceback" not in runner.log


def test_a_failed_check_stops_the_runner(start_runner):
    runner = start_runner(workflows_settings={"RUNNER_TIMEOUT": 10})
    assert runner.wait() == 1
    assert "django_workflows.E002" in runner.log


def other_connections():
    with connections["default"].cursor() as cursor:
        cursor.execute(
            "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() "
            "AND backend_type = 'client backend' AND pid <> pg_backend_pid()"
        )
        return cursor.fetchone()[0]


@pytest.mark.postgres
def test_a_burst_from_python_leaves_no_connection_open(transactional_db, define):
    @define
    async def flow(event, step):
        await step.atomic("work", write, "row")
        await step.wait_for_event("w", type="go", timeout="0 s")

    before = other_connections()
    instance = flow.start()
    call_command("run_workflows", burst=True)
    assert fresh(instance).error["name"] == "WaitForEventTimeoutError"
    eventually(lambda: other_connections() <= before, 5)


def test_a_burst_from_python(transactional_db):
    instance = workflow("command-burst")(lambda event, step: step.do("x", int, "7")).start()
    handler = signal.getsignal(signal.SIGINT)
    call_command("run_workflows", burst=True, shutdown_grace="1 s")
    assert fresh(instance).output == 7
    assert signal.getsignal(signal.SIGINT) is handler


def test_reload_picks_up_an_edit_and_hands_over_at_once(start_runner, tmp_path):
    (tmp_path / "debug_settings.py").write_text("from tests.settings import *\nDEBUG = True\n")
    module = tmp_path / "edited.py"
    module.write_text(EDITED.format(edition="first"))
    runner = start_runner(
        "--reload",
        "--shutdown-grace=100 ms",
        modules=["edited"],
        workflows_settings={"RUNNER_TIMEOUT": "1 hour"},
        env={"PYTHONPATH": str(tmp_path), "DJANGO_SETTINGS_MODULE": "debug_settings"},
    )
    instance = workflow("command-edited")(lambda event, step: None).start("held")
    Gate("held").wait_until_reached()
    module.write_text(EDITED.format(edition="the second"))

    def has_reloaded():
        # The reloader notices only changes after its first look at the file.
        os.utime(module)
        return "reloading" in runner.log

    eventually(has_reloaded)
    Gate("held").wait_until_reached(2)
    assert fresh(instance).crashes == 0
    Gate("held").open()
    assert instance.result(30) == "the second"

    runner.signal_group(signal.SIGINT)
    assert runner.wait() == 0
    assert "Traceback" not in runner.log
