import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("audits", "0002_defaults"),
    ]

    operations = [
        migrations.CreateModel(
            name="Incident",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("severity", models.CharField(max_length=10)),
            ],
        ),
        migrations.RemoveConstraint(
            model_name="finding",
            name="once_an_audit",
        ),
        migrations.RemoveConstraint(
            model_name="finding",
            name="once_an_alert_rule",
        ),
        migrations.AddField(
            model_name="channel",
            name="site_url",
            field=models.TextField(blank=True),
        ),
        migrations.AddField(
            model_name="finding",
            name="target_id",
            field=models.BigIntegerField(blank=True, null=True),
        ),
        migrations.AddField(
            model_name="finding",
            name="waits_until",
            field=models.DateTimeField(blank=True, db_index=True, null=True),
        ),
        migrations.AlterField(
            model_name="run",
            name="trigger",
            field=models.CharField(
                choices=[("schedule", "Schedule"), ("missed", "Missed"), ("manual", "Manual"), ("recheck", "Recheck")],
                max_length=10,
            ),
        ),
        migrations.AddIndex(
            model_name="finding",
            index=models.Index(fields=["target_id", "target_kind"], name="findings_by_target"),
        ),
        migrations.AddConstraint(
            model_name="finding",
            constraint=models.UniqueConstraint(
                condition=models.Q(("resolved_at", None)),
                fields=("audit", "target_kind", "target_id", "kind"),
                name="once_an_audit",
            ),
        ),
        migrations.AddConstraint(
            model_name="finding",
            constraint=models.UniqueConstraint(
                condition=models.Q(("resolved_at", None)),
                fields=("rule", "target_kind", "target_id", "kind"),
                name="once_an_alert_rule",
            ),
        ),
        migrations.AddField(
            model_name="incident",
            name="channel",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE, related_name="incidents", to="audits.channel"
            ),
        ),
        migrations.AddField(
            model_name="incident",
            name="delivery",
            field=models.ForeignKey(
                blank=True,
                null=True,
                on_delete=django.db.models.deletion.SET_NULL,
                related_name="incidents",
                to="audits.delivery",
            ),
        ),
        migrations.AddField(
            model_name="incident",
            name="finding",
            field=models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, related_name="+", to="audits.finding"),
        ),
        migrations.AddConstraint(
            model_name="incident",
            constraint=models.UniqueConstraint(fields=("channel", "finding"), name="told_once"),
        ),
    ]
