import datetime

import django.db.models.deletion
import django.db.models.expressions
from django.db import migrations, models

import django_workflows.db.fields


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Wake",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("instance_pk", models.BigIntegerField()),
                (
                    "kind",
                    models.CharField(
                        choices=[
                            ("news", "Something that it may be waiting for has arrived"),
                            ("start", "It is this child's turn to start"),
                            ("ended", "This awaited child has ended"),
                        ],
                        max_length=5,
                    ),
                ),
            ],
            options={
                "db_table": "django_workflows_wake",
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="WorkflowRunner",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("host", models.TextField()),
                ("pid", models.IntegerField()),
                (
                    "application_name",
                    models.TextField(help_text="How its connections' names begin."),
                ),
                ("concurrency", models.IntegerField()),
                (
                    "workflows",
                    models.JSONField(help_text="The [name, version] pairs that it runs."),
                ),
                (
                    "activity",
                    models.JSONField(
                        default=dict,
                        help_text="By instance pk, the [step key, attempt, start] of callbacks at the last beat.",
                    ),
                ),
                ("timeout", models.DurationField(default=datetime.timedelta(seconds=10))),
                ("draining", models.BooleanField(default=False)),
                ("started_at", django_workflows.db.fields.InstantField()),
                ("heartbeat_at", django_workflows.db.fields.InstantField()),
            ],
            options={
                "verbose_name": "runner",
                "verbose_name_plural": "runners",
                "db_table": "django_workflows_runner",
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="WorkflowSchedule",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(max_length=200, unique=True, verbose_name="name")),
                ("expression", models.TextField(verbose_name="expression")),
                ("zone", models.TextField(verbose_name="time zone")),
                ("workflow_name", models.CharField(max_length=255, verbose_name="workflow")),
                ("paused", models.BooleanField(default=False, verbose_name="paused")),
                (
                    "next_run_at",
                    django_workflows.db.fields.InstantField(null=True, verbose_name="next run"),
                ),
                (
                    "last_run_at",
                    django_workflows.db.fields.InstantField(null=True, verbose_name="last run"),
                ),
                (
                    "revisions",
                    models.JSONField(
                        default=list,
                        help_text="Digests of its definitions so far. The last is in force.",
                    ),
                ),
                (
                    "seen_at",
                    django_workflows.db.fields.InstantField(
                        help_text="When a runner last had the definition that is in force.",
                        verbose_name="last seen",
                    ),
                ),
            ],
            options={
                "verbose_name": "schedule",
                "verbose_name_plural": "schedules",
                "db_table": "django_workflows_schedule",
                "ordering": ["name"],
                "default_permissions": ("view", "change", "delete"),
            },
        ),
        migrations.CreateModel(
            name="RateMark",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("workflow_name", models.CharField(max_length=255)),
                (
                    "admission",
                    models.TextField(
                        help_text="Theirs before they began, which holds the rate's key."
                    ),
                ),
                ("count", models.IntegerField()),
                ("expires_at", django_workflows.db.fields.InstantField()),
            ],
            options={
                "db_table": "django_workflows_ratemark",
                "default_permissions": (),
                "indexes": [
                    models.Index(
                        fields=["workflow_name", "admission", "expires_at"],
                        name="workflows_rate_window",
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="Turnstile",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("workflow_name", models.CharField(max_length=255)),
                ("turn", models.BigIntegerField()),
            ],
            options={
                "db_table": "django_workflows_turnstile",
                "default_permissions": (),
                "constraints": [
                    models.UniqueConstraint(
                        fields=("workflow_name",), name="workflows_turnstile_once"
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="WorkflowInstance",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("workflow_name", models.CharField(max_length=255, verbose_name="workflow")),
                ("instance_id", models.CharField(max_length=255, verbose_name="id")),
                ("version", models.IntegerField(verbose_name="version")),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("active", "Active"),
                            ("waiting", "Waiting"),
                            ("paused", "Paused"),
                            ("complete", "Complete"),
                            ("errored", "Errored"),
                            ("terminated", "Terminated"),
                        ],
                        max_length=10,
                        verbose_name="status",
                    ),
                ),
                ("run_generation", models.IntegerField(db_default=1, verbose_name="run")),
                ("priority", models.IntegerField(db_default=0, verbose_name="priority")),
                ("params_json", models.TextField()),
                ("state_json", models.TextField(null=True)),
                ("output_json", models.TextField(null=True)),
                ("error_json", models.TextField(null=True)),
                ("error_name", models.TextField(null=True, verbose_name="error")),
                ("traceback", models.TextField(null=True)),
                (
                    "failed_steps",
                    models.TextField(
                        help_text="JSON: the steps to retry. NULL if a retry cannot help.",
                        null=True,
                    ),
                ),
                (
                    "unreached_json",
                    models.TextField(
                        help_text="Recorded steps that the code no longer came by.", null=True
                    ),
                ),
                ("created_at", django_workflows.db.fields.InstantField(verbose_name="created")),
                ("updated_at", django_workflows.db.fields.InstantField(verbose_name="updated")),
                (
                    "started_at",
                    django_workflows.db.fields.InstantField(null=True, verbose_name="started"),
                ),
                (
                    "completed_at",
                    django_workflows.db.fields.InstantField(null=True, verbose_name="ended"),
                ),
                ("scheduled_for", django_workflows.db.fields.InstantField(null=True)),
                (
                    "due_at",
                    django_workflows.db.fields.InstantField(
                        help_text="Active: due since. Waiting: the next deadline.", null=True
                    ),
                ),
                (
                    "awaited",
                    models.BooleanField(
                        db_default=False, help_text="A parent must hear of its end."
                    ),
                ),
                ("cancel_requested", models.BooleanField(db_default=False)),
                (
                    "limit_key",
                    models.TextField(help_text="NULL without a Limit or a Rate.", null=True),
                ),
                (
                    "admission",
                    models.TextField(
                        help_text="What it needs before it may be claimed.", null=True
                    ),
                ),
                (
                    "traceparent",
                    models.TextField(help_text="The span in which it was started.", null=True),
                ),
                ("runner_id", models.BigIntegerField(null=True)),
                (
                    "token",
                    models.BigIntegerField(
                        db_default=0, help_text="Goes up whenever the owner changes."
                    ),
                ),
                (
                    "wakes",
                    models.BigIntegerField(
                        db_default=0, help_text="Goes up whenever news arrives."
                    ),
                ),
                ("crashes", models.IntegerField(db_default=0)),
                (
                    "parent",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="children",
                        to="django_workflows.workflowinstance",
                    ),
                ),
            ],
            options={
                "verbose_name": "workflow instance",
                "verbose_name_plural": "workflow instances",
                "db_table": "django_workflows_instance",
                "permissions": [
                    ("signal_workflowinstance", "Can send events to workflow instance")
                ],
            },
        ),
        migrations.CreateModel(
            name="WorkflowEvent",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("type", models.TextField()),
                ("key", models.TextField(null=True)),
                (
                    "event_id",
                    models.TextField(
                        help_text="The sender's id, which makes repeats no-ops.", null=True
                    ),
                ),
                ("payload_json", models.TextField()),
                ("consumed_by", models.TextField(null=True)),
                ("created_at", django_workflows.db.fields.InstantField()),
                ("delivered_at", django_workflows.db.fields.InstantField(null=True)),
                (
                    "instance",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="events",
                        to="django_workflows.workflowinstance",
                    ),
                ),
            ],
            options={
                "verbose_name": "event",
                "verbose_name_plural": "events",
                "db_table": "django_workflows_event",
                "ordering": ["id"],
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="WorkflowEmission",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("step_key", models.TextField()),
                ("attempt", models.IntegerField()),
                (
                    "sequence",
                    models.IntegerField(help_text="Its place within the attempt, from 0."),
                ),
                ("payload_json", models.TextField()),
                ("created_at", django_workflows.db.fields.InstantField()),
                (
                    "instance",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="emissions",
                        to="django_workflows.workflowinstance",
                    ),
                ),
            ],
            options={
                "db_table": "django_workflows_emission",
                "ordering": ["id"],
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="ChildLink",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("step_number", models.IntegerField()),
                ("position", models.IntegerField()),
                (
                    "state",
                    models.CharField(
                        choices=[("held", "Held"), ("running", "Running"), ("ended", "Ended")],
                        max_length=7,
                    ),
                ),
                (
                    "at_once",
                    models.IntegerField(
                        help_text="How many of the step's children may run.", null=True
                    ),
                ),
                (
                    "child",
                    models.ForeignKey(
                        db_constraint=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="parent_links",
                        to="django_workflows.workflowinstance",
                    ),
                ),
                (
                    "parent",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="child_links",
                        to="django_workflows.workflowinstance",
                    ),
                ),
            ],
            options={
                "db_table": "django_workflows_childlink",
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="WorkflowStep",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "number",
                    models.IntegerField(help_text="The order in which steps were first reached."),
                ),
                (
                    "sequence",
                    models.IntegerField(help_text="The order in which steps settled.", null=True),
                ),
                ("key", models.TextField()),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("waiting", "Waiting"),
                            ("completed", "Completed"),
                            ("errored", "Errored"),
                            ("abandoned", "Abandoned"),
                        ],
                        max_length=10,
                    ),
                ),
                ("attempts", models.IntegerField()),
                ("max_attempts", models.IntegerField(null=True)),
                ("timeout_ms", models.BigIntegerField(null=True)),
                (
                    "wake_at",
                    django_workflows.db.fields.InstantField(
                        help_text="A wait's deadline, or a callback's next attempt.", null=True
                    ),
                ),
                ("event_type", models.TextField(null=True)),
                ("event_key", models.TextField(null=True)),
                ("result_json", models.TextField(null=True)),
                ("error_json", models.TextField(null=True)),
                ("failures_json", models.TextField(null=True)),
                ("created_at", django_workflows.db.fields.InstantField()),
                ("updated_at", django_workflows.db.fields.InstantField()),
                (
                    "instance",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="steps",
                        to="django_workflows.workflowinstance",
                    ),
                ),
            ],
            options={
                "verbose_name": "step",
                "verbose_name_plural": "steps",
                "db_table": "django_workflows_step",
                "ordering": ["instance_id", "number"],
                "default_permissions": (),
            },
        ),
        migrations.AddIndex(
            model_name="workflowinstance",
            index=models.Index(
                condition=models.Q(("runner_id__isnull", True), ("status", "active")),
                fields=["workflow_name", "version", "-priority", "due_at"],
                name="workflows_ready",
            ),
        ),
        migrations.AddIndex(
            model_name="workflowinstance",
            index=models.Index(
                models.F("workflow_name"),
                models.F("version"),
                models.F("limit_key"),
                models.F("admission"),
                django.db.models.expressions.CombinedExpression(
                    models.Value(0), "-", models.F("priority")
                ),
                models.F("due_at"),
                condition=models.Q(
                    ("limit_key__isnull", False), ("runner_id__isnull", True), ("status", "active")
                ),
                name="workflows_lanes",
            ),
        ),
        migrations.AddIndex(
            model_name="workflowinstance",
            index=models.Index(
                condition=models.Q(("admission", "holds"), ("completed_at__isnull", True)),
                fields=["workflow_name", "limit_key"],
                name="workflows_holders",
            ),
        ),
        migrations.AddIndex(
            model_name="workflowinstance",
            index=models.Index(
                condition=models.Q(("due_at__isnull", False), ("status", "waiting")),
                fields=["due_at"],
                name="workflows_timers",
            ),
        ),
        migrations.AddIndex(
            model_name="workflowinstance",
            index=models.Index(
                condition=models.Q(("runner_id__isnull", False)),
                fields=["runner_id"],
                name="workflows_owned",
            ),
        ),
        migrations.AddIndex(
            model_name="workflowinstance",
            index=models.Index(
                condition=models.Q(("status__isnull", False)),
                fields=["status", "workflow_name", "id"],
                name="workflows_listing",
            ),
        ),
        migrations.AddIndex(
            model_name="workflowinstance",
            index=models.Index(
                condition=models.Q(("completed_at__isnull", False)),
                fields=["completed_at"],
                name="workflows_ended",
            ),
        ),
        migrations.AddIndex(
            model_name="workflowinstance",
            index=models.Index(
                condition=models.Q(("parent__isnull", False)),
                fields=["parent", "id"],
                name="workflows_children",
            ),
        ),
        migrations.AddConstraint(
            model_name="workflowinstance",
            constraint=models.UniqueConstraint(
                fields=("instance_id", "workflow_name"), name="workflows_instance_once"
            ),
        ),
        migrations.AddIndex(
            model_name="workflowevent",
            index=models.Index(fields=["instance", "id"], name="workflows_event_history"),
        ),
        migrations.AddIndex(
            model_name="workflowevent",
            index=models.Index(
                condition=models.Q(("consumed_by__isnull", True)),
                fields=["instance", "type", "id"],
                name="workflows_event_pending",
            ),
        ),
        migrations.AddIndex(
            model_name="workflowevent",
            index=models.Index(
                condition=models.Q(("consumed_by__isnull", True), ("key__isnull", False)),
                fields=["instance", "type", "key", "id"],
                name="workflows_event_pending_key",
            ),
        ),
        migrations.AddConstraint(
            model_name="workflowevent",
            constraint=models.UniqueConstraint(
                condition=models.Q(("event_id__isnull", False)),
                fields=("instance", "event_id"),
                name="workflows_event_once",
            ),
        ),
        migrations.AddIndex(
            model_name="workflowemission",
            index=models.Index(fields=["instance", "id"], name="workflows_emission_order"),
        ),
        migrations.AddIndex(
            model_name="childlink",
            index=models.Index(
                fields=["parent", "step_number", "state", "position"], name="workflows_link_step"
            ),
        ),
        migrations.AddConstraint(
            model_name="workflowstep",
            constraint=models.UniqueConstraint(
                fields=("instance", "number"), name="workflows_step_number"
            ),
        ),
    ]
