"""Every installation gets an alert rule for pods that fail. Users may edit or delete it."""

from typing import Any

from django.db import migrations

RULE = {"metric": "pod_failure", "fires_at": 1, "clears_at": 0, "duration_s": 300, "severity": "warning"}


def create_rule(apps: Any, schema_editor: Any) -> None:
    rules = apps.get_model("audits", "AlertRule").objects.using(schema_editor.connection.alias)
    rules.get_or_create(name="Pods are failing", defaults=RULE)


class Migration(migrations.Migration):
    dependencies = [("audits", "0007_slow_first_tokens")]
    operations = [migrations.RunPython(create_rule, migrations.RunPython.noop)]
