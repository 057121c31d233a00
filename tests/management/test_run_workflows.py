import os
import signal
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from django.core.management import CommandError, call_command
from django.db import connections, transaction

from django_workflows import Rate, workflow
from tests.support.flavours import flavoured
from tests.support.journal import Gate
from tests.support.probes import fresh, write, written
from tests.support.waiting import eventually

EDITED = """
from django_workflows import workflow
from tests.support.journal import Gate

@workflow("command-edited")
def edited(event, step):
    step.do("held", Gate(event.payload).pass_through)
    return {edition!r}
"""
MEMORY = "sqlite://:memory:"
IN_MEMORY = """
from django.core.management import call_command
from django_workflows import workflow

call_command("migrate", "django_workflows")
instance = workflow("in-memory")(lambda event, step: step.do("x", int, "7")).start()
call_command("run_workflows", "--burst")
print("The result is", instance.result(0))
"""


@pytest.mark.parametrize(
    ("arguments", "hint"),
    [
        ("--concurrency 0", "whole number from 1"),
        ("--processes two", "whole number from 1"),
        ("--shutdown-grace 5", "unit"),
        ("--reload", "DEBUG"),
        ("--processes 2", "cannot use it"),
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


@pytest.mark.sqlite
def test_a_steps_own_transaction_can_write_on_stock_sqlite(transactional_db, monkeypatch):
    database = connections.settings["default"]
    monkeypatch.setitem(database, "OPTIONS", {})

    @transaction.atomic
    def read_then_write():
        written()
        rival = sqlite3.connect(database["NAME"], timeout=0)
        with closing(rival), pytest.raises(sqlite3.OperationalError, match="locked"):
            rival.execute("BEGIN IMMEDIATE")
        return write("row")

    instance = workflow("command-stock")(lambda event, step: step.do("x", read_then_write)).start()
    call_command("run_workflows", burst=True)
    assert instance.result(0) == "row"


def test_a_burst_from_a_thread(transactional_db):
    instance = workflow("command-burst")(lambda event, step: step.do("x", int, "7")).start()
    with ThreadPoolExecutor() as threads:
        threads.submit(call_command, "run_workflows", "--burst").result()
    assert fresh(instance).output == 7


def test_a_burst_inside_a_transaction_runs_what_is_due(db, define, flavour):
    async def body(event, step):
        await step.atomic("work", write, "before")
        await step.sleep("short", "200 ms")
        await step.atomic("work", write, "after")
        await step.sleep("long", "1 hour")

    ours, other = define(body, queue="ours").start(), flavoured(flavour, "other", body).start()
    eventually(lambda: call_command("run_workflows", burst=True, queue="ours") or written()[1:])
    assert written() == ["before", "after"]
    assert (fresh(ours).status, fresh(other).status) == ("waiting", "active")
    with pytest.raises(CommandError, match="open transaction"):
        call_command("run_workflows")


def test_a_burst_keeps_to_the_clock_of_a_harness(workflow_harness):
    workflow_harness.advance("1 day")
    instance = workflow("command-burst")(lambda event, step: step.now("now").timestamp()).start()
    call_command("run_workflows", burst=True)
    assert fresh(instance).output == pytest.approx(workflow_harness.now(), abs=1e-3)


@pytest.mark.sqlite
def test_a_burst_on_an_in_memory_database(start_python):
    script = start_python("-m", "django", "shell", "-c", IN_MEMORY, env={"DATABASE_URL": MEMORY})
    assert script.wait() == 0
    assert "The result is 7" in script.log


@pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
def test_the_longest_durations_overflow_nothing(transactional_db, define, settings, caplog):
    ages = "365250 days"
    settings.WORKFLOWS = dict.fromkeys(["RUNNER_TIMEOUT", "POLL_INTERVAL", "RETENTION"], ages)

    async def body(event, step):
        async def work():
            await step.do("do", time.sleep, 0.05, timeout=ages)
            return await step.atomic("atomic", write, "row", timeout=ages)

        async def wait():
            await step.wait_for_event("wait", type="never", timeout=ages)

        return await step.race("race", wait, work)

    flow = define(body, rate=Rate(2, ages))
    instance, delayed = flow.start(), flow.start(delay=ages)
    call_command("run_workflows", burst=True, shutdown_grace=ages)
    assert (fresh(instance).output, fresh(delayed).status) == ("row", "waiting")
    assert [each.message for each in caplog.records if each.levelname != "INFO"] == []
    with pytest.raises(CommandError, match="No runner is alive"):
        call_command("workflows", "health", "--timeout", ages)


@pytest.fixture
def start_reloading(start_runner, tmp_path):
    (tmp_path / "debug_settings.py").write_text("from tests.settings import *\nDEBUG = True\n")
    (tmp_path / "edited.py").write_text(EDITED.format(edition="first"))
    return lambda: start_runner(
        "--reload",
        "--shutdown-grace=100 ms",
        modules=["edited"],
        workflows_settings={"RUNNER_TIMEOUT": "1 hour"},
        env={"PYTHONPATH": str(tmp_path), "DJANGO_SETTINGS_MODULE": "debug_settings"},
    )


def touch_until_reloaded(runner, module):
    """The reloader notices only changes after its first look at the file."""
    eventually(lambda: "reloading" in runner.log or os.utime(module))


def test_reload_picks_up_an_edit_and_hands_over_at_once(start_reloading, tmp_path):
    runner, module = start_reloading(), tmp_path / "edited.py"
    instance = workflow("command-edited")(lambda event, step: None).start("held")
    Gate("held").wait_until_reached()
    module.write_text(EDITED.format(edition="the second"))
    touch_until_reloaded(runner, module)
    Gate("held").wait_until_reached(2)
    assert fresh(instance).crashes == 0
    Gate("held").open()
    assert instance.result(30) == "the second"

    runner.signal_group(signal.SIGINT)
    assert runner.wait() == 0
    assert "Traceback" not in runner.log


@pytest.mark.parametrize("broken", ["edited", "new"])
def test_reload_waits_for_a_save_that_mends_a_syntax_error(start_reloading, tmp_path, broken):
    runner = start_reloading()
    runner.wait_for_log(") started")
    sources = {"new": "", "edited": "import new\n" + EDITED.format(edition="mended")}
    for name, source in sources.items():
        (tmp_path / f"{name}.py").write_text("def (" if name == broken else source)
    touch_until_reloaded(runner, tmp_path / "edited.py")
    runner.wait_for_log("Waiting for the next save")
    assert "SyntaxError" in runner.log

    (tmp_path / f"{broken}.py").write_text(sources[broken])
    Gate("held").open()
    assert workflow("command-edited")(lambda event, step: None).start("held").result(30) == "mended"
    runner.terminate()
    assert runner.wait() == 0
