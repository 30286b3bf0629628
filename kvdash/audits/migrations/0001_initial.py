import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="AlertRule",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=200, unique=True)),
                ("metric", models.CharField(max_length=20)),
                ("fires_at", models.FloatField()),
                ("clears_at", models.FloatField()),
                ("duration_s", models.PositiveIntegerField()),
                ("severity", models.CharField(max_length=10)),
                ("only", models.JSONField(blank=True, default=list)),
                ("enabled", models.BooleanField(default=True)),
                ("pending", models.JSONField(blank=True, default=dict)),
                ("pending_seen_s", models.FloatField(default=0)),
            ],
        ),
        migrations.CreateModel(
            name="Audit",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=200, unique=True)),
                ("cron", models.CharField(max_length=200)),
                ("time_zone", models.CharField(max_length=64)),
                ("enabled", models.BooleanField(default=True)),
                ("policy", models.JSONField(blank=True, default=dict)),
                ("deployments", models.JSONField(blank=True, default=list)),
                ("servers", models.JSONField(blank=True, default=list)),
                ("next_run_at", models.DateTimeField(blank=True, null=True)),
            ],
        ),
        migrations.CreateModel(
            name="Channel",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=200, unique=True)),
                ("url", models.TextField()),
                ("service", models.CharField(max_length=30)),
                ("least_severity", models.CharField(default="warning", max_length=10)),
                ("only", models.JSONField(blank=True, default=list)),
                ("enabled", models.BooleanField(default=True)),
            ],
        ),
        migrations.CreateModel(
            name="Delivery",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("topic", models.CharField(max_length=64)),
                ("tone", models.CharField(max_length=10)),
                ("title", models.TextField()),
                ("body", models.TextField()),
                (
                    "state",
                    models.CharField(
                        choices=[("queued", "Queued"), ("sent", "Sent"), ("failed", "Failed")],
                        db_index=True,
                        default="queued",
                        max_length=10,
                    ),
                ),
                ("attempts", models.PositiveIntegerField(default=0)),
                ("error", models.TextField(blank=True)),
                ("created_at", models.DateTimeField(db_index=True, default=django.utils.timezone.now)),
                ("next_attempt_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("sent_at", models.DateTimeField(blank=True, null=True)),
                (
                    "channel",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="deliveries", to="audits.channel"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Finding",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("source", models.CharField(max_length=200)),
                ("target_kind", models.CharField(max_length=10)),
                ("target", models.CharField(max_length=1024)),
                ("target_url", models.CharField(blank=True, max_length=100)),
                ("kind", models.CharField(max_length=30)),
                ("title", models.CharField(max_length=200)),
                ("severity", models.CharField(max_length=10)),
                ("message", models.TextField()),
                ("evidence", models.JSONField(blank=True, default=dict)),
                ("remedies", models.JSONField(blank=True, default=list)),
                ("opened_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("resolved_at", models.DateTimeField(blank=True, db_index=True, null=True)),
                ("resolution", models.CharField(blank=True, max_length=100)),
                ("acknowledged_by", models.TextField(blank=True)),
                ("silenced_until", models.DateTimeField(blank=True, db_index=True, null=True)),
                ("announced_as", models.CharField(blank=True, max_length=10)),
                (
                    "audit",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="findings",
                        to="audits.audit",
                    ),
                ),
                (
                    "rule",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="findings",
                        to="audits.alertrule",
                    ),
                ),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(
                        condition=models.Q(("resolved_at", None)),
                        fields=("audit", "target_kind", "target", "kind"),
                        name="once_an_audit",
                    ),
                    models.UniqueConstraint(
                        condition=models.Q(("resolved_at", None)),
                        fields=("rule", "target_kind", "target", "kind"),
                        name="once_an_alert_rule",
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="Pair",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=200)),
                ("request", models.JSONField()),
                (
                    "audit",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="pairs", to="audits.audit"
                    ),
                ),
            ],
            options={
                "constraints": [models.UniqueConstraint(fields=("audit", "name"), name="one_pair_of_a_name")],
            },
        ),
        migrations.CreateModel(
            name="Run",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "trigger",
                    models.CharField(
                        choices=[("schedule", "Schedule"), ("missed", "Missed"), ("manual", "Manual")], max_length=10
                    ),
                ),
                ("due_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("status", models.CharField(default="queued", max_length=10)),
                ("claimable_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("attempts", models.PositiveIntegerField(default=0)),
                ("finished_at", models.DateTimeField(blank=True, null=True)),
                ("target_count", models.PositiveIntegerField(default=0)),
                ("finding_count", models.PositiveIntegerField(default=0)),
                ("change_count", models.PositiveIntegerField(default=0)),
                ("changes", models.JSONField(blank=True, default=list)),
                ("targets", models.JSONField(blank=True, default=list)),
                (
                    "audit",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="runs", to="audits.audit"
                    ),
                ),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(
                        condition=models.Q(("finished_at", None)), fields=("audit",), name="one_run_at_a_time"
                    )
                ],
            },
        ),
    ]
