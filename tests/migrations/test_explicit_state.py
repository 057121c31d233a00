"""Migration 0002, and what the previous release's processes can do after it."""

from datetime import timedelta
from operator import itemgetter

import pytest
from django.core.management import CommandError, call_command
from django.db import IntegrityError, connection
from django.db.migrations.exceptions import IrreversibleError
from django.db.migrations.loader import MigrationLoader
from django.db.models import F
from django.utils import timezone

from django_workflows import Limit, Rate, workflow
from django_workflows.db.backends import backend_of
from django_workflows.models import RateMark, WorkflowInstance, WorkflowRunner, WorkflowStep
from django_workflows.models.tables import caller_session
from django_workflows.runner.maintenance.rescue import rescue
from django_workflows.store.claiming import claim_quarantined
from django_workflows.store.limits.backfill import PartitionBackfill
from django_workflows.store.limits.claimer import Claimer

pytestmark = pytest.mark.django_db(transaction=True)

APP = "django_workflows"
CANCELLED = (
    '{"name":"Cancelled","message":"The instance was cancelled.",'
    '"classes":["django_workflows.errors.Cancelled","builtins.BaseException"],'
    '"args":[{"value":"The instance was cancelled."}],"attributes":[]}'
)


def nothing(event, step):
    pass


plain = workflow("migrated-plain")(nothing)
limited = workflow("migrated-limited", concurrency=Limit(1, itemgetter("tenant")))(nothing)
rated = workflow("migrated-rated", rate=Rate(1, "1 hour", itemgetter("tenant")))(nothing)


class PreviousRelease:
    """Writes rows with the columns, and the values, that the previous release has."""

    def __init__(self):
        apps = MigrationLoader(None).project_state((APP, "0001_initial")).apps
        self.instances = apps.get_model(APP, "WorkflowInstance").objects
        self.steps = apps.get_model(APP, "WorkflowStep").objects
        self.runners = apps.get_model(APP, "WorkflowRunner").objects
        self.rate_marks = apps.get_model(APP, "RateMark").objects

    def start(self, wf=plain, tenant="a", **columns):
        now = timezone.now()
        return self.instances.create(
            workflow_name=wf.name,
            instance_id=f"old-{self.instances.count()}",
            version=1,
            params_json=f'{{"tenant":"{tenant}"}}',
            **{"status": "active", "created_at": now, "updated_at": now, "due_at": now} | columns,
        )

    def record(self, instance, key, **columns):
        now = timezone.now()
        self.steps.create(
            instance=instance,
            number=self.steps.count(),
            key=key,
            **{"status": "completed", "attempts": 1, "created_at": now, "updated_at": now}
            | columns,
        )

    def join(self, silent_for=timedelta(0)):
        at = timezone.now() - silent_for
        return self.runners.create(
            host="worker-1", pid=41, concurrency=1, workflows=[], started_at=at, heartbeat_at=at
        )

    def disown(self, instance, **columns):
        """As terminate(), restart() and retry_failed_step() do."""
        row = self.instances.filter(pk=instance.pk)
        row.update(runner_id=None, token=F("token") + 1, crashes=0, **columns)


def migrate(*target):
    call_command("migrate", APP, *target, verbosity=0)


def claim(wf):
    return [each.pk for each in Claimer([wf.definition]).claim(caller_session(), 1, 16)]


@pytest.fixture
def old():
    """The previous release, on today's tables."""
    return PreviousRelease()


@pytest.fixture
def unmigrated(transactional_db, old):
    """The previous release, on its own tables."""
    migrate("0001")
    yield old
    old.runners.all().delete()
    migrate()


def test_steps_get_their_run_kind_and_cancelled_flag(unmigrated):
    first, third = unmigrated.start(), unmigrated.start(run_generation=3)
    kinds = {
        "do:charge": "do",
        "atomic:save#2": "atomic",
        "waitForEvent:paid: in full": "waitForEvent",
        "all:parcels>branch:0>do:ship#1": "do",
        "map:größe>branch:é>sleep:a:b": "sleep",
        "do:charge>undo:refund": "undo",
        "timeout:asyncio": "timeout",
    }
    for key in kinds:
        unmigrated.record(first, key)
    unmigrated.record(third, "do:again")
    unmigrated.record(first, "do:cancelled", status="abandoned", error_json=CANCELLED)
    unmigrated.record(first, "sleep:failed", error_json=CANCELLED.replace("The instance", "It"))
    migrate()
    assert set(WorkflowStep.objects.values_list("key", "kind", "run", "cancelled")) == {
        *((key, kind, 1, False) for key, kind in kinds.items()),
        ("do:again", "do", 3, False),
        ("do:cancelled", "do", 1, True),
        ("sleep:failed", "sleep", 1, False),
    }
    unknown = WorkflowStep.objects.values_list("task", "occurrence", "started_at", "ended_at")
    assert set(unknown) == {(None, None, None, None)}


def test_rates_keep_their_keys_and_their_recent_starts(unmigrated):
    _, free = (
        unmigrated.start(rated, tenant, limit_key="", admission=f"start {tenant}")
        for tenant in ("start a", "b")
    )
    later = timezone.now() + timedelta(hours=1)
    unmigrated.rate_marks.create(
        workflow_name=rated.name, admission="start start a", count=1, expires_at=later
    )
    migrate()
    assert RateMark.objects.get().rate_key == "start a"
    partitions = WorkflowInstance.objects.values_list("admission", "rate_key")
    assert set(partitions) == {("rate", "start a"), ("rate", "b")}
    assert claim(rated) == [free.pk]


def test_a_quarantined_instance_stays_apart_and_keeps_its_slot(unmigrated):
    columns = {"limit_key": "a", "admission": "slot"}
    suspect = unmigrated.start(limited, runner_id=0, crashes=2, **columns)
    unmigrated.start(limited, **columns)
    migrate()
    assert claim(limited) == []
    assert [each.pk for each in claim_quarantined(caller_session(), 1, [limited.definition])] == [
        suspect.pk
    ]
    assert not WorkflowInstance.objects.filter(quarantined=True).exists()


def test_the_ids_of_deleted_instances_are_not_given_again(unmigrated):
    deleted = unmigrated.start().pk
    unmigrated.instances.all().delete()
    migrate()
    assert plain.start().pk > deleted


def test_it_refuses_while_a_runner_is_alive_and_changes_nothing(unmigrated):
    runner = unmigrated.join()
    with (
        backend_of(connection).liveness_lock(connection, runner.pk),
        pytest.raises(CommandError, match=r"pid 41 on worker-1.*Stop every run_workflows"),
    ):
        migrate()
    assert (APP, "0002_explicit_state") not in MigrationLoader(connection).applied_migrations
    assert unmigrated.join().pk > unmigrated.runners.earliest("pk").pk == runner.pk


def test_a_dead_runner_does_not_block_it_and_is_rescued_afterwards(unmigrated):
    dead = unmigrated.join(silent_for=timedelta(minutes=1))
    instance = unmigrated.start(runner_id=dead.pk, token=1)
    migrate()
    assert not WorkflowRunner.objects.exists()
    now = timezone.now()
    rescuer = WorkflowRunner.objects.create(
        pid=42, concurrency=1, workflows=[], started_at=now, heartbeat_at=now
    )
    assert rescue(caller_session(), rescuer) == 1
    assert claim(plain) == [instance.pk]


def test_it_is_not_reversed_while_there_are_instances():
    instance = plain.start()
    with pytest.raises(IrreversibleError, match="restore a backup"):
        migrate("0001")
    assert claim(plain) == [instance.pk]


def test_an_old_runner_cannot_join(old):
    with pytest.raises(IntegrityError, match="schema_version"):
        old.join()


def test_old_code_starts_instances_with_and_without_a_limit(old):
    free = old.start()
    first, _ = (old.start(limited, limit_key="a", admission="slot") for _ in range(2))
    assert (claim(plain), claim(limited)) == ([free.pk], [first.pk])


def test_what_old_code_starts_or_restarts_keeps_to_its_rate(old):
    restarted = rated.start({"tenant": "a"})
    old.disown(restarted, limit_key="", admission="start a")
    old.start(rated, limit_key="", admission="start a")
    other = old.start(rated, "b", limit_key="", admission="start b")
    assert claim(rated) == []
    PartitionBackfill([rated.definition], lambda: None)(caller_session())
    assert claim(rated) == [restarted.pk, other.pk]


def test_old_code_wakes_an_instance_with_its_event(old, workflow_harness):
    waiter = workflow("migrated-waiter")(lambda event, step: step.wait_for_event("go", type="go"))
    instance = waiter.start()
    workflow_harness.run_until_idle()
    with connection.cursor() as cursor:
        cursor.execute(
            "INSERT INTO django_workflows_event (instance_id, type, payload_json, created_at) "
            "SELECT id, 'go', '7', created_at FROM django_workflows_instance"
        )
        cursor.execute(
            "INSERT INTO django_workflows_wake (instance_pk, kind) VALUES (%s, 'news')",
            [instance.pk],
        )
    workflow_harness.run_until_idle()
    instance.reload()
    assert instance.status == "complete"


def test_old_code_cannot_leave_an_ended_instance_in_quarantine(old):
    instance = plain.start()
    WorkflowInstance.objects.update(quarantined=True, crashes=2)
    with pytest.raises(IntegrityError, match="workflows_quarantine_has_cause"):
        old.disown(instance, status="terminated")
