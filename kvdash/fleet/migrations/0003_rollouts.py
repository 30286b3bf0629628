from typing import Any

from django.db import migrations, models


def copy_granted_length(apps: Any, schema_editor: Any) -> None:
    """0.1.0 kept only the shortest length that a deployment's replicas had granted."""
    owner = apps.get_model("fleet.Deployment").objects.filter(pk=models.OuterRef("deployment"))
    running = apps.get_model("fleet.Replica").objects.using(schema_editor.connection.alias).filter(state="running")
    running.update(max_model_len=models.Subquery(owner.values("max_model_len")))


class Migration(migrations.Migration):
    dependencies = [
        ("fleet", "0002_is_verification"),
    ]

    operations = [
        migrations.AddField(
            model_name="deployment",
            name="change_error",
            field=models.TextField(blank=True),
        ),
        migrations.AddField(
            model_name="deployment",
            name="generation",
            field=models.PositiveIntegerField(default=0),
        ),
        migrations.AddField(
            model_name="deployment",
            name="previous_spec",
            field=models.JSONField(blank=True, null=True),
        ),
        migrations.AddField(
            model_name="deployment",
            name="reserved_claims",
            field=models.JSONField(blank=True, null=True),
        ),
        migrations.AddField(
            model_name="host",
            name="machine_id",
            field=models.CharField(blank=True, db_index=True, max_length=255),
        ),
        migrations.AddField(
            model_name="replica",
            name="generation",
            field=models.PositiveIntegerField(default=0),
        ),
        migrations.AddField(
            model_name="replica",
            name="max_model_len",
            field=models.PositiveBigIntegerField(blank=True, null=True),
        ),
        migrations.AlterField(
            model_name="event",
            name="kind",
            field=models.CharField(
                choices=[
                    ("placed", "Placed"),
                    ("started", "Started"),
                    ("restarted", "Restarted"),
                    ("changed", "Changed"),
                    ("rolled_back", "Rolled Back"),
                    ("clamped", "Clamped"),
                    ("refused", "Refused"),
                    ("failed", "Failed"),
                    ("stopped", "Stopped"),
                ],
                max_length=20,
            ),
        ),
        migrations.RunPython(copy_granted_length, migrations.RunPython.noop),
    ]
