"""Give each fact about a step or an instance a column of its own.

Runners must be stopped first. Web processes may still have the previous release: their writes wait
for this migration, and then either work or are refused by a constraint.

The names and texts here are copies, since the code that they come from may change.
"""

from pathlib import Path
from typing import Any

from django.core.management.base import CommandError
from django.db import migrations, models, router
from django.db.migrations.exceptions import IrreversibleError
from django.db.models import F, Q, Value
from django.db.models.functions import Now
from filelock import FileLock, Timeout

import django_workflows.db.fields

CANCELLED = '{"name":"Cancelled","message":"The instance was cancelled.","classes":["django_workflows.errors.Cancelled","builtins.BaseException"],"args":[{"value":"The instance was cancelled."}],"attributes":[]}'

# A key is segments joined by ">", and the last one is "kind:name".
SQLITE_LAST_SEGMENT = "substr(key, length(rtrim(key, replace(key, '>', ''))) + 1)"
KIND = {
    "postgresql": "split_part(split_part(key, '>', -1), ':', 1)",
    "sqlite": f"substr({SQLITE_LAST_SEGMENT}, 1, instr({SQLITE_LAST_SEGMENT} || ':', ':') - 1)",
}

READY = Q(("quarantined", Value(False)), ("runner_id__isnull", True), ("status", "active"))


def refuse_live_runners(apps: Any, schema_editor: Any) -> None:
    connection = schema_editor.connection
    runners = apps.get_model("django_workflows", "WorkflowRunner").objects.using(connection.alias)
    if connection.vendor == "sqlite":
        alive = [each for each in runners.all() if holds_lock_file(connection, each.pk)]
    else:
        alive = list(runners.filter(heartbeat_at__gte=Now() - F("timeout")))
    if alive:
        names = ", ".join(f"pid {each.pid} on {each.host}" for each in alive)
        raise CommandError(
            f"The workflow tables cannot be migrated while runners are alive: {names}. Nothing in "
            "them has changed. Stop every run_workflows process, run migrate again, and then start "
            "the new runners. On PostgreSQL, a killed runner counts as alive until its "
            "RUNNER_TIMEOUT has passed."
        )
    # One that is only frozen would take up its row again. Without it, it must join, and cannot.
    # Its instances still name it, so the first new runner rescues them.
    runners.all().delete()


def holds_lock_file(connection: Any, runner_id: int) -> bool:
    database = Path(str(connection.settings_dict["NAME"])).resolve()
    path = Path(f"{database}-runner-{runner_id}.lock")
    try:
        with FileLock(path, blocking=False):
            path.unlink(missing_ok=True)
    except Timeout:
        return True
    return False


def refuse_to_reverse_with_instances(apps: Any, schema_editor: Any) -> None:
    alias = schema_editor.connection.alias
    if apps.get_model("django_workflows", "WorkflowInstance").objects.using(alias).exists():
        raise IrreversibleError(
            "The previous release of django_workflows cannot replay this release's histories. To "
            "go back, restore a backup from before the upgrade, or delete every workflow instance."
        )


def fill_steps(apps: Any, schema_editor: Any) -> None:
    """Rewrite only the rows for which the defaults of the new columns are wrong."""
    kind = KIND[schema_editor.connection.vendor]
    # A probe for each row. PostgreSQL would scan a long IN list anew for each.
    run = """(
        SELECT run_generation FROM django_workflows_instance i
        WHERE i.id = django_workflows_step.instance_id
    )"""
    schema_editor.execute(
        f"""
        UPDATE django_workflows_step
        SET kind = {kind}, cancelled = COALESCE(error_json = %s, false), run = COALESCE({run}, 1)
        WHERE {kind} <> 'do' OR error_json = %s OR {run} <> 1
        """,
        [CANCELLED, CANCELLED],
    )


class AddInstanceColumns(migrations.SeparateDatabaseAndState):
    """Adds the columns in place.

    On SQLite, Django would copy the table for each, and would forget the highest id ever given.
    Links to deleted children would then point to new instances.
    """

    def __init__(self, operations: list[Any]) -> None:
        super().__init__(database_operations=operations, state_operations=operations)

    def database_forwards(
        self, app_label: str, schema_editor: Any, from_state: Any, to_state: Any
    ) -> None:
        model = to_state.apps.get_model(app_label, "WorkflowInstance")
        if router.allow_migrate_model(schema_editor.connection.alias, model):
            add = "ALTER TABLE django_workflows_instance ADD COLUMN"
            schema_editor.execute(f"{add} context_json text")
            schema_editor.execute(f"{add} rate_key text DEFAULT '' NOT NULL")
            schema_editor.execute(
                f"{add} quarantined bool DEFAULT false NOT NULL "
                "CONSTRAINT workflows_quarantine_has_cause "
                "CHECK (NOT quarantined OR (crashes > 0 AND runner_id IS NULL))"
            )


def on_table_of(model_name: str) -> dict[str, str]:
    """Hints by which a project's router sees which model a data operation belongs to."""
    return {"model_name": model_name}


class Migration(migrations.Migration):
    dependencies = [("django_workflows", "0001_initial")]

    operations = [
        # Runners. Altering their table locks it, so none can join after the check.
        migrations.AddField(
            "workflowrunner",
            "schema_version",
            models.IntegerField(default=2, help_text="The migration that its code expects."),
        ),
        migrations.AlterField(
            "workflowrunner",
            "concurrency",
            models.IntegerField(null=True, help_text="NULL if it sizes itself."),
        ),
        migrations.AddField(
            "workflowrunner",
            "threads",
            models.IntegerField(db_default=0, help_text="Those that run users' code."),
        ),
        migrations.AddField(
            "workflowrunner",
            "connections",
            models.IntegerField(db_default=0, help_text="To the workflows' database."),
        ),
        migrations.AddField(
            "workflowrunner",
            "waiting_for",
            models.TextField(
                db_default="work",
                choices=[
                    ("work", "work"),
                    ("threads", "threads"),
                    ("processor", "the processor"),
                    ("connections", "connections"),
                    ("memory", "memory"),
                    ("service", "failing or slowing steps"),
                ],
            ),
        ),
        # It deletes the dead ones. SQLite would give their ids again if it then copied the table.
        migrations.RunPython(
            refuse_live_runners, migrations.RunPython.noop, hints=on_table_of("workflowrunner")
        ),
        # Instances. They are locked before their steps, as by every caller, to avoid a deadlock.
        migrations.RemoveIndex("workflowinstance", "workflows_ready"),
        migrations.RemoveIndex("workflowinstance", "workflows_lanes"),
        AddInstanceColumns(
            [
                migrations.AddField(
                    "workflowinstance",
                    "context_json",
                    models.TextField(null=True, help_text="Its providers' values at the start."),
                ),
                migrations.AddField(
                    "workflowinstance",
                    "rate_key",
                    models.TextField(db_default="", help_text="Empty unless its Rate has a key."),
                ),
                migrations.AddField(
                    "workflowinstance",
                    "quarantined",
                    models.BooleanField(
                        db_default=False,
                        help_text="It was running at several crashes, so it is claimed apart.",
                    ),
                ),
                migrations.AddConstraint(
                    "workflowinstance",
                    models.CheckConstraint(
                        condition=Q(quarantined=False) | Q(crashes__gt=0, runner_id__isnull=True),
                        name="workflows_quarantine_has_cause",
                    ),
                ),
            ]
        ),
        migrations.AlterField(
            "workflowinstance",
            "admission",
            models.TextField(
                null=True,
                choices=[
                    ("holds", "Nothing: it keeps its slot while it waits"),
                    ("rate", "Room under the rate, and a slot"),
                    ("slot", "A slot"),
                ],
            ),
        ),
        migrations.AlterField(
            "workflowinstance",
            "wakes",
            models.BigIntegerField(db_default=0, help_text="Goes up with each wake-up."),
        ),
        migrations.RunSQL(
            [
                """
                UPDATE django_workflows_instance SET quarantined = true, runner_id = NULL,
                    crashes = CASE WHEN crashes > 0 THEN crashes ELSE 1 END
                WHERE runner_id = 0
                """,
                """
                UPDATE django_workflows_instance
                SET rate_key = substr(admission, 7), admission = 'rate'
                WHERE substr(admission, 1, 6) = 'start '
                """,
            ],
            migrations.RunSQL.noop,
            hints=on_table_of("workflowinstance"),
        ),
        migrations.AddIndex(
            "workflowinstance",
            models.Index(
                fields=["workflow_name", "version", "-priority", "due_at"],
                condition=READY,
                name="workflows_ready",
            ),
        ),
        migrations.AddIndex(
            "workflowinstance",
            models.Index(
                *("workflow_name", "version", "limit_key", "admission", "rate_key"),
                *(0 - F("priority"), "due_at"),
                condition=READY & Q(limit_key__isnull=False),
                name="workflows_partitions",
            ),
        ),
        migrations.AddIndex(
            "workflowinstance",
            models.Index(
                fields=["workflow_name", "version", "-priority", "due_at"],
                condition=Q(quarantined=Value(True)),
                name="workflows_quarantined",
            ),
        ),
        # Limits
        migrations.RemoveIndex("ratemark", "workflows_rate_window"),
        migrations.RenameField("ratemark", "admission", "rate_key"),
        migrations.AlterField("ratemark", "rate_key", models.TextField()),
        migrations.RunSQL(
            ["UPDATE django_workflows_ratemark SET rate_key = substr(rate_key, 7)"],
            ["UPDATE django_workflows_ratemark SET rate_key = 'start ' || rate_key"],
            hints=on_table_of("ratemark"),
        ),
        migrations.AddIndex(
            "ratemark",
            models.Index(
                fields=["workflow_name", "rate_key", "expires_at"], name="workflows_rate_window"
            ),
        ),
        migrations.RemoveConstraint("turnstile", "workflows_turnstile_once"),
        migrations.RenameModel("Turnstile", "AdmissionCounter"),
        migrations.AlterModelTable("admissioncounter", "django_workflows_admissioncounter"),
        migrations.RenameField("admissioncounter", "turn", "count"),
        migrations.AddConstraint(
            "admissioncounter",
            models.UniqueConstraint(fields=["workflow_name"], name="workflows_admission_once"),
        ),
        migrations.AlterField(
            "wake",
            "kind",
            models.CharField(
                max_length=5,
                choices=[
                    ("news", "Something that it may be waiting for has arrived"),
                    ("start", "This held child may start"),
                    ("ended", "This awaited child has ended"),
                ],
            ),
        ),
        # Steps. Old rows keep NULL as their task, occurrence and times, which marks format 1.
        migrations.AddField(
            "workflowstep",
            "run",
            models.IntegerField(default=1, help_text="The instance's run_generation."),
            preserve_default=False,
        ),
        migrations.AddField(
            "workflowstep",
            "kind",
            models.TextField(default="do", help_text="A StepKind."),
            preserve_default=False,
        ),
        migrations.RemoveConstraint(
            model_name="workflowstep",
            name="workflows_step_number",
        ),
        migrations.AddField(
            model_name="workflowstep",
            name="cancelled",
            field=models.BooleanField(
                db_default=False, help_text="Cancelled is raised at this step."
            ),
        ),
        migrations.AddField(
            model_name="workflowstep",
            name="ended_at",
            field=django_workflows.db.fields.InstantField(
                help_text="When that attempt, or the wait, ended.", null=True
            ),
        ),
        migrations.AddField(
            model_name="workflowstep",
            name="occurrence",
            field=models.IntegerField(
                help_text="How often that task had used the step's name before, if at all.",
                null=True,
            ),
        ),
        migrations.AddField(
            model_name="workflowstep",
            name="started_at",
            field=django_workflows.db.fields.InstantField(
                help_text="When its latest attempt began.", null=True
            ),
        ),
        migrations.AddField(
            model_name="workflowstep",
            name="task",
            field=models.TextField(
                help_text="The asyncio task that called it, such as 2.0. NULL in format 1.",
                null=True,
            ),
        ),
        migrations.AlterField(
            model_name="workflowstep",
            name="sequence",
            field=models.IntegerField(
                help_text="The order in which workflow code sees outcomes.", null=True
            ),
        ),
        migrations.AlterField(
            model_name="workflowstep",
            name="status",
            field=models.CharField(
                choices=[
                    ("running", "Running"),
                    ("waiting", "Waiting"),
                    ("completed", "Completed"),
                    ("errored", "Errored"),
                    ("abandoned", "Abandoned"),
                ],
                max_length=10,
            ),
        ),
        migrations.RunPython(
            fill_steps, migrations.RunPython.noop, hints=on_table_of("workflowstep")
        ),
        migrations.AddConstraint(
            model_name="workflowstep",
            constraint=models.UniqueConstraint(
                fields=("instance", "run", "number"), name="workflows_step_once"
            ),
        ),
        migrations.CreateModel(
            name="Notice",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("runner_id", models.BigIntegerField()),
                ("instance_pk", models.BigIntegerField()),
                ("token", models.BigIntegerField(help_text="That of the runner's claim.")),
                ("workflow_name", models.CharField(max_length=255)),
                (
                    "limit_key",
                    models.TextField(help_text="NULL unless it takes up a slot.", null=True),
                ),
            ],
            options={
                "db_table": "django_workflows_notice",
                "default_permissions": (),
                "indexes": [models.Index(fields=["runner_id"], name="workflows_notices")],
            },
        ),
        # Last, so that a reversal meets them first.
        migrations.RunPython(
            migrations.RunPython.noop, refuse_live_runners, hints=on_table_of("workflowrunner")
        ),
        migrations.RunPython(
            migrations.RunPython.noop,
            refuse_to_reverse_with_instances,
            hints=on_table_of("workflowinstance"),
        ),
    ]
