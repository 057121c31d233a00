"""`manage.py workflows`."""

import json
import signal
import socket
from dataclasses import dataclass
from decimal import Decimal
from io import BytesIO, StringIO, TextIOWrapper

import pytest
from django.core.management import CommandError, call_command

from django_workflows import Trigger, workflow
from django_workflows.models import WorkflowInstance, WorkflowRunner
from tests.support.waiting import eventually


@dataclass
class Order:
    total: Decimal
    note: str = ""


@workflow("command-order", queue="shop", signals={"approve": int})
def order(event: Trigger[Order], step):
    divisor = step.wait_for_event("approval", type="approve").payload
    step.do("divide", divmod, 1, divisor)
    return event.payload.total


def run(*args):
    out = StringIO()
    call_command("workflows", *args, stdout=out)
    return out.getvalue()


def data(*args):
    return json.loads(run(*args, "--json"))


def start(*ids, note=""):
    return [order.start({"total": 1, "note": note}, id=id) for id in ids]


def test_an_instance_is_started_signalled_and_shown(workflow_harness):
    arguments = ["start", order.name, "--id=007", '--params={"total": "9.90"}', "--priority=-3"]
    assert run(*arguments) == "Started command-order/007 (active).\n"
    assert data(*arguments)["created"] is False
    workflow_harness.run_until_idle()
    assert "Waiting for approve" in run("show", order.name, "007")
    for _ in range(2):
        run("signal", "command-order/007", "approve", "--payload=1", "--event-id=once")
    workflow_harness.run_until_idle()

    shown = data("show", "command-order/007")
    assert shown["details"] == {"status": "complete", "runGeneration": 1, "output": "9.90"}
    assert [step["stepKey"] for step in shown["steps"]] == ["waitForEvent:approval", "do:divide"]
    assert [event["payload"] for event in shown["events"]] == [1]
    lines = [" ".join(line.split()) for line in run("show", "command-order/007").splitlines()]
    assert {"Status complete", "Priority -3", 'Output "9.90"'} <= set(lines)
    assert "earlier steps" in run("show", "command-order/007", "--limit=1")


def test_start_can_wait_for_the_end(workflow_harness):
    with pytest.raises(CommandError, match="still waiting"):
        run("start", order.name, '--params={"total": 1}', "--id=a", "--wait=1s")
    run("signal", order.name, "a", "approve", "--payload=1")
    ended = data("start", order.name, '--params={"total": 1}', "--id=a", "--wait=1s")
    assert ended["details"]["output"] == "1"


def test_list_filters_and_keeps_ids_as_they_are(db):
    assert run("list") == "No instances.\n"
    start("007", "1e3", "last")[0].pause()
    assert [each["id"] for each in data("list")["instances"]] == ["last", "1e3", "007"]
    assert [each["id"] for each in data("list", "--status", " Paused")["instances"]] == ["007"]
    assert data("list", order.name, "--limit=2")["hasNextPage"] is True
    assert [line.split()[1] for line in run("list").splitlines()[2:]] == ["last", "1e3", "007"]


def test_users_text_cannot_drive_the_terminal(db):
    start("a", note="\x9b2J\u202e")
    text = run("show", order.name, "a")
    assert r"\x9b2J\u202e" in text
    assert text.replace("\n", "").isprintable()


def test_an_ascii_terminal_gets_escapes(db):
    start("é")
    terminal = TextIOWrapper(BytesIO(), "ascii", write_through=True)
    call_command("workflows", "list", stdout=terminal)
    assert rb"\xe9" in terminal.buffer.getvalue()


def test_steering(workflow_harness):
    def statuses():
        workflow_harness.run_until_idle()
        return list(WorkflowInstance.objects.order_by("pk").values_list("status", flat=True))

    start("a", "b", "c")[2].send_event("approve", 0)
    run("pause", order.name, "a", "b")
    assert statuses() == ["paused", "paused", "errored"]
    assert data("resume", order.name, "--all")["changed"] == 2
    with pytest.raises(CommandError, match="c is errored, so it cannot be terminated"):
        run("terminate", order.name, "a", "c")
    assert statuses() == ["waiting", "waiting", "errored"]
    run("terminate", "command-order/a")
    run("cancel", "command-order/b")
    run("retry", "command-order/c", "--delay=1 hour")
    assert statuses() == ["terminated", "terminated", "waiting"]
    run("restart", "command-order/a")
    assert statuses() == ["waiting", "terminated", "waiting"]


def test_an_instance_of_a_removed_workflow_can_be_ended(db):
    start("a")
    WorkflowInstance.objects.update(workflow_name="removed")
    assert run("terminate", "removed/a").split() == ["removed/a", "terminated"]


def test_stats(workflow_harness):
    start("a", "b")[0].send_event("approve", 0)
    workflow_harness.run_until_idle()
    start("c")
    figures = data("stats", order.name)
    (row,) = figures["workflows"]
    assert (row["queue"], row["active"], row["waiting"], row["errored"]) == ("shop", 1, 1, 1)
    assert figures["errors"][0]["name"] == "ZeroDivisionError"
    lines = [" ".join(line.split()) for line in run("stats").splitlines()]
    assert "command-order shop 1 1 0 0 1 0" in lines
    assert lines[-1].startswith("0 live runner(s). The oldest due")


@pytest.mark.parametrize(("concurrency", "threads"), [(None, "7"), (16, "7 of 16")])
def test_stats_shows_each_runners_load(live_runner, concurrency, threads):
    load = {"concurrency": concurrency, "threads": 7, "connections": 5}
    WorkflowRunner.objects.update(**load, waiting_for="processor")
    figures = data("stats")
    assert figures["runners"] == 1
    (runner,) = figures["runnerDetails"]
    assert runner.items() >= (load | {"waitingFor": "processor", "stalled": False}).items()
    assert "shop" in runner["queues"]
    assert f"the processor {threads} 5 1 live runner(s)." in " ".join(run("stats").split())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_is_read_as_editors_save_it(db, tmp_path, encoding):
    (path := tmp_path / "p.json").write_text('{"total": 2,\r\n"note": "é"}\r\n', encoding)
    run("start", order.name, "--id=a", f"--params-file={path}")
    assert order.get("a").params == Order(Decimal(2), "é")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not JSON"),
        (b"{'total': 1}", "line 1 column 2.*double quotes"),
        (b'{"total": 1, "total": 2}', "'total' appears twice"),
        (b'{"total": 1, "note": "\xe9"}', "not in UTF-8"),
        (b'{"total": NaN}', "not JSON.*column 11"),
        (b'{"note": 5}', "total: Field required; note"),
        (b"[" * 100_000, "cannot be used|not JSON"),
        (b" " * 17_000_000, "MAX_VALUE_SIZE"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_starts_nothing(db, tmp_path, content, message):
    (path := tmp_path / "p.json").write_bytes(content)
    with pytest.raises(CommandError, match=message):
        run("start", order.name, f"--params-file={path}")
    assert not WorkflowInstance.objects.exists()


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["list", "Command-Order"], "Did you mean 'command-order'"),
        (["show", "command-order"], "Name one instance"),
        (["show", "command-order/missing"], "no instance with the id 'missing'"),
        (["restart", "command-order"], "Give the ids"),
        (["restart", "command-order", "--all"], "unrecognized"),
        (["terminate", "command-order"], "either the ids"),
        (["terminate", "command-order/a", "--all"], "either the ids"),
        (["retry", "command-order/a"], "Only an errored one"),
        (["signal", "command-order/a", "approve", '--payload="x"'], "valid integer"),
        (["start", "command-order", "--params-file=/no/such/file"], "No such file"),
    ],
)
def test_mistakes_are_named(db, args, message):
    start("a")
    with pytest.raises(CommandError, match=message):
        run(*args)


def test_health_follows_this_hosts_runner(start_runner, monkeypatch):
    def is_healthy(*args):
        try:
            return data("health", "--timeout=30s", *args)["healthy"]
        except CommandError as error:
            assert "No runner is alive" in str(error)  # noqa: PT017
            return False

    assert not is_healthy()
    runner = start_runner(workflows_settings={"RUNNER_TIMEOUT": "2 s"})
    eventually(is_healthy, 60)
    with monkeypatch.context() as patch:
        patch.setattr(socket, "gethostname", lambda: "another")
        assert not is_healthy()
        eventually(lambda: is_healthy("--any-host"))
    runner.signal_group(signal.SIGKILL)
    eventually(lambda: not is_healthy())


@pytest.mark.postgres
def test_health_exits_while_the_database_hangs(start_python):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"postgres://nobody@127.0.0.1:{silent.getsockname()[1]}/nothing"
        arguments = ["workflows", "health", "--timeout=200ms", "--settings=tests.settings"]
        probe = start_python("-m", "django", *arguments, env={"DATABASE_URL": url})
        assert probe.wait(30) == 1
    assert "did not answer within 200 ms" in probe.log
