"""Audits can cover stored manifests. One that covered everything goes on doing so."""

from typing import Any

from django.db import migrations, models


def cover_manifests(apps: Any, schema_editor: Any) -> None:
    for audit in apps.get_model("audits", "Audit").objects.using(schema_editor.connection.alias):
        if audit.deployments == audit.servers == ["*"]:
            audit.manifests = ["*"]
            audit.save(update_fields=["manifests"])


class Migration(migrations.Migration):
    dependencies = [("audits", "0005_forget_secrets")]
    operations = [
        migrations.AddField("audit", "manifests", models.JSONField(blank=True, default=list)),
        migrations.RunPython(cover_manifests, migrations.RunPython.noop),
    ]
