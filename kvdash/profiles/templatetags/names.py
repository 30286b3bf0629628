"""The names that a field for a model or a GPU suggests: `{% name_suggestions %}` in a template."""

from django import template

from kvdash.profiles.models import HardwareProfile, ModelProfile
from kvdash_inference.capacity.catalogue import model_names
from kvdash_inference.hardware.catalogue import GPUS

MAX_SUGGESTED_PROFILES = 200

register = template.Library()


@register.simple_tag
def name_suggestions() -> dict[str, list[str]]:
    """For each `datalist`, the newest profiles and then the catalogue."""
    models, hardware = (
        kind.objects.order_by("-id").values_list("name", flat=True)[:MAX_SUGGESTED_PROFILES]
        for kind in (ModelProfile, HardwareProfile)
    )
    cards = [device.name for device in GPUS]
    return {
        "model-names": list(dict.fromkeys([*models, *model_names()])),
        "gpu-names": list(dict.fromkeys([*hardware, *cards, "cpu"])),
        "card-names": cards,
    }
