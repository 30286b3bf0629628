"""An installation starts with an audit of everything and with alert rules. Users may edit or delete them."""

from typing import Any

from django.db import migrations
from django.utils import timezone

from kvdash.audits.declared.schedule import Schedule

FIELDS = ("name", "metric", "fires_at", "clears_at", "duration_s", "severity")
RULES = [
    ("Cache nearly full", "occupancy", 0.9, 0.8, 60, "warning"),
    ("Requests are queueing", "queue", 10, 2, 120, "warning"),
    ("Requests are being preempted", "preemptions", 5, 0, 30, "critical"),
    ("Context was clamped", "clamp", 1, 0, 0, "warning"),
    ("Not serving", "failure", 1, 0, 30, "critical"),
]


def create_defaults(apps: Any, schema_editor: Any) -> None:
    database, schedule = schema_editor.connection.alias, Schedule("*/15 * * * *")
    apps.get_model("audits", "Audit").objects.using(database).create(
        name="Everything",
        **vars(schedule),
        deployments=["*"],
        servers=["*"],
        next_run_at=schedule.next_after(timezone.now()),
    )
    for rule in RULES:
        apps.get_model("audits", "AlertRule").objects.using(database).create(**dict(zip(FIELDS, rule, strict=True)))


class Migration(migrations.Migration):
    dependencies = [("audits", "0001_initial")]
    operations = [migrations.RunPython(create_defaults, migrations.RunPython.noop)]
