from typing import Any

from django.db import migrations, models

from kvdash_inference.capacity.catalogue import find_model
from kvdash_inference.capacity.families import shape_from_config
from kvdash_inference.capacity.shape_json import shape_to_json
from kvdash_inference.errors import InputError


def add_architectures_and_mtp_heads(apps: Any, schema_editor: Any) -> None:
    """0.1.0 kept neither in a shape, so speculation would find no heads in its profiles."""
    for profile in apps.get_model("profiles", "ModelProfile").objects.iterator():
        try:
            found = None if profile.config else find_model(profile.source)
            current = shape_to_json(found[1] if found else shape_from_config(profile.config or {}))
        except InputError:
            continue
        profile.shape |= {key: current[key] for key in ("architecture", "mtp_layers") if key in current}
        profile.save(update_fields=["shape"])


class Migration(migrations.Migration):
    dependencies = [
        ("profiles", "0001_initial"),
    ]

    operations = [
        migrations.AlterField(
            model_name="hardwareprofile",
            name="capability",
            field=models.CharField(blank=True, max_length=7),
        ),
        migrations.RunPython(add_architectures_and_mtp_heads, migrations.RunPython.noop),
    ]
