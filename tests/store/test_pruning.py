from datetime import timedelta
from io import StringIO

import pytest
from django.core.management import CommandError, call_command
from django.db import connection
from django.db.models.signals import pre_delete
from django.utils import timezone

from django_workflows import workflow
from django_workflows.models import WorkflowEvent, WorkflowInstance, WorkflowStep
from django_workflows.models.tables import INSTANCES, caller_session
from django_workflows.runner.maintenance.retention import Retention
from tests.support.waiting import eventually

LONG_AGO = timezone.now() - timedelta(days=400)


def work(event, step):
    if event.payload == "wait":
        step.wait_for_event("go", type="go")
    return step.do("divide", divmod, 1, 0 if event.payload == "fail" else 1)


kept = workflow("pruning-kept")(work)
brief = workflow("pruning-brief", version=2, retention="1 day")(work)
lasting = workflow("pruning-lasting", retention="1000 days")(work)


@workflow("pruning-parent")
def parent(event, step):
    return step.invoke_many("children", kept, event.payload)


def prune(*args):
    out = StringIO()
    call_command("prune_workflows", *args, stdout=out)
    return out.getvalue()


def age():
    WorkflowInstance.objects.update(created_at=LONG_AGO)
    WorkflowInstance.objects.exclude(completed_at=None).update(completed_at=LONG_AGO)


def left():
    return sorted(WorkflowInstance.objects.values_list("instance_id", flat=True))


def sweep():
    retention = Retention()
    retention(caller_session())
    while retention.is_behind:
        retention(caller_session())


def test_the_command_deletes_ended_instances_with_their_history(workflow_harness):
    kept.start("wait", id="complete").send_event("go")
    kept.start("fail", id="errored")
    kept.start(id="terminated").terminate()
    kept.start("wait", id="waiting")
    workflow_harness.run_until_idle()
    age()
    assert prune("--older-than", "30 Days", "--dry-run") == "Would delete 3 instance(s).\n"
    assert prune("--older-than=500d") == "Deleted 0 instance(s).\n"
    assert prune("--older-than=30d", "--workflow", brief.name) == "Deleted 0 instance(s).\n"
    prune("--older-than=30d", "--status=Errored")
    assert left() == ["complete", "terminated", "waiting"]
    assert prune("--older-than=30d") == "Deleted 2 instance(s).\n"
    assert left() == ["waiting"]
    assert (WorkflowStep.objects.count(), WorkflowEvent.objects.count()) == (1, 0)
    assert kept.start("new", id="complete").params == "new"


@pytest.mark.parametrize("sibling", ["wait", "fail"])
def test_children_are_spared_while_their_parent_can_still_need_them(workflow_harness, sibling):
    instance = parent.start([None, sibling])
    workflow_harness.run_until_idle()
    children = WorkflowInstance.objects.filter(parent=instance)
    children.exclude(completed_at=None).update(completed_at=LONG_AGO)
    prune("--older-than=1d")
    assert children.count() == 2
    instance.cancel()
    workflow_harness.run_until_idle()
    children.update(completed_at=LONG_AGO)
    prune("--older-than=1d")
    assert children.count() == 0


def test_delete_signals_are_sent_to_those_who_listen(db):
    deleted = []

    def note(instance, **kwargs):
        deleted.append(instance.pk)

    instance = kept.start()
    instance.terminate()
    age()
    pre_delete.connect(note, WorkflowInstance)
    try:
        prune("--older-than=1d")
    finally:
        pre_delete.disconnect(note, WorkflowInstance)
    assert (deleted, left()) == ([instance.pk], [])


def test_the_bar_shows_progress_on_a_terminal(db):
    class Terminal(StringIO):
        def isatty(self):
            return True

    kept.start().terminate()
    age()
    terminal = Terminal()
    call_command("prune_workflows", "--older-than=1d", stdout=StringIO(), stderr=terminal)
    assert "1/1" in terminal.getvalue()


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ([], "--older-than"),
        (["--older-than=30"], "unit"),
        (["--older-than=1d", "--workflow=pruning-kpet"], "Did you mean 'pruning-kept'"),
        (["--older-than=1d", "--status=waiting"], "invalid choice"),
    ],
)
def test_bad_arguments_are_refused(db, args, message):
    with pytest.raises(CommandError, match=message):
        prune(*args)


def test_retention_follows_the_workflow_then_the_setting(workflow_harness, settings):
    for wf in (kept, brief, lasting):
        wf.start(id=wf.name)
    for id in ("retired", "newer", "foreign"):
        brief.start(id=id)
    workflow_harness.run_until_idle()
    WorkflowInstance.objects.filter(instance_id="retired").update(version=1)
    WorkflowInstance.objects.filter(instance_id="newer").update(version=3)
    WorkflowInstance.objects.filter(instance_id="foreign").update(workflow_name="elsewhere")
    age()
    sweep()
    assert left() == ["foreign", "newer", "pruning-kept", "pruning-lasting"]
    settings.WORKFLOWS = {"RETENTION": "30 days"}
    sweep()
    assert left() == ["foreign", "newer", "pruning-lasting"]


def add_old_instances(count):
    moment = WorkflowInstance._meta.get_field("created_at").get_db_prep_value(LONG_AGO, connection)
    with connection.cursor() as cursor:
        cursor.execute(
            f"""
            WITH RECURSIVE up (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM up WHERE n < %s)
            INSERT INTO {INSTANCES} (workflow_name, version, instance_id, params_json, status,
                created_at, updated_at, completed_at)
            SELECT 'pruning-brief', 2, 'old-' || n, 'null', 'complete', %s, %s, %s FROM up
            """,
            [count, moment, moment, moment],
        )


def test_two_runners_prune_100_000_while_they_run_other_work(start_runner):
    veteran = brief.start("wait", id="veteran")
    age()
    veteran.send_event("go")
    runners = [start_runner(modules=[__name__], workflows_settings={"RETENTION": "5 s"})]
    veteran.result(60)
    add_old_instances(100_000)
    runners.append(start_runner(modules=[__name__]))
    old = WorkflowInstance.objects.filter(completed_at__lte=LONG_AGO)
    eventually(lambda: old.count() < 100_000, 60)
    assert lasting.start(id="meanwhile").result(60) == (1, 0)
    assert old.exists()
    eventually(lambda: not old.exists(), 100)
    assert left() == ["meanwhile", "veteran"]
    assert not any("ERROR" in runner.log for runner in runners)


def test_a_burst_finishes_its_pruning(start_runner):
    add_old_instances(500)
    assert start_runner("--burst", modules=[__name__]).wait() == 0
    assert left() == []
