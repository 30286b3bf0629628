"""Every installation gets an alert rule for TTFT. Users may edit or delete it."""

from typing import Any

from django.db import migrations

RULE = {"metric": "ttft", "fires_at": 5000, "clears_at": 2500, "duration_s": 90, "severity": "warning"}


def create_rule(apps: Any, schema_editor: Any) -> None:
    rules = apps.get_model("audits", "AlertRule").objects.using(schema_editor.connection.alias)
    rules.get_or_create(name="First tokens are slow", defaults=RULE)


class Migration(migrations.Migration):
    dependencies = [("audits", "0006_manifests")]
    operations = [migrations.RunPython(create_rule, migrations.RunPython.noop)]
