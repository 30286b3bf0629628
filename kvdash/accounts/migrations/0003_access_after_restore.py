from typing import Any

import django.utils.timezone
from django.db import migrations, models


def date_changes_of_access(apps: Any, schema_editor: Any) -> None:
    """The activity log has each change to a user's password, role or state."""
    database = schema_editor.connection.alias
    changes = apps.get_model("accounts", "Activity").objects.using(database).filter(kind="user", action="changed")
    changed_at = dict(changes.order_by("id").values_list("subject", "created_at"))
    for user in list(apps.get_model("accounts", "User").objects.using(database)):
        user.access_changed_at = changed_at.get(user.username, user.created_at)
        user.save(update_fields=["access_changed_at"])


class Migration(migrations.Migration):
    dependencies = [
        ("accounts", "0002_activity_form_digest"),
    ]

    operations = [
        migrations.CreateModel(
            name="RemovedUser",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("username", models.CharField(max_length=150)),
                ("created_at", models.DateTimeField()),
                ("password", models.CharField(max_length=128)),
                (
                    "role",
                    models.CharField(
                        choices=[("viewer", "Viewer"), ("operator", "Operator"), ("admin", "Admin")], max_length=10
                    ),
                ),
                ("is_active", models.BooleanField()),
                ("access_changed_at", models.DateTimeField()),
            ],
        ),
        migrations.AddField(
            model_name="user",
            name="access_changed_at",
            field=models.DateTimeField(default=django.utils.timezone.now),
        ),
        migrations.RunPython(date_changes_of_access, migrations.RunPython.noop),
    ]
