import django.core.validators
import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("planning", "0002_cover_listed_columns"),
    ]

    operations = [
        migrations.CreateModel(
            name="StoredManifest",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "name",
                    models.CharField(
                        max_length=200,
                        unique=True,
                        validators=[
                            django.core.validators.RegexValidator(
                                "[\\x00-\\x1f\\x7f]", "Use one line of ordinary text.", inverse_match=True
                            )
                        ],
                    ),
                ),
                ("options", models.JSONField(blank=True, default=dict)),
                ("stored_by", models.TextField()),
                ("stored_at", models.DateTimeField(default=django.utils.timezone.now)),
            ],
            options={
                "verbose_name": "manifest",
            },
        ),
        migrations.CreateModel(
            name="ManifestServer",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=300)),
                ("position", models.PositiveIntegerField()),
                ("declared", models.JSONField()),
                (
                    "manifest",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="servers",
                        to="planning.storedmanifest",
                    ),
                ),
            ],
            options={
                "ordering": ["position"],
                "constraints": [models.UniqueConstraint(fields=("manifest", "name"), name="one_server_of_a_name")],
            },
        ),
    ]
