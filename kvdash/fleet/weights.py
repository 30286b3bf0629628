"""Where a deployment's weights come from."""

from contextlib import suppress
from typing import Any

from kvdash.profiles.folders import allowed_path
from kvdash.profiles.models import ModelProfile
from kvdash.profiles.resolve import read_afresh, resolve_model
from kvdash.web.json_body import storable
from kvdash_inference.advice.request import ModelReference
from kvdash_inference.capacity.shape_json import shape_to_json
from kvdash_inference.capacity.source import CONFIG, Model
from kvdash_inference.errors import InputError


def pin_model(
    reference: ModelReference,
    revision: str | None,
    *,
    is_random: bool,
) -> dict[str, Any]:
    """A deployment's fields for the model as it is now, so that it depends on no profile later."""
    model = resolve_model(reference, revision)
    fields = {
        "model": reference if isinstance(reference, str) else CONFIG,
        "shape": shape_to_json(model.shape),
    }
    if is_random:
        return fields | {"config": storable(_config_of(model))}
    if model.origin == "config":
        raise InputError(
            "A config.json has no weights. Name a Hub id or a folder, or ask for random_weights.",
            field="model",
        )
    if model.origin == "folder":
        return fields | {"folder": str(model.folder or model.name)}
    return fields | {"repository": model.name, "revision": model.revision or ""}


def is_bare_config(reference: ModelReference) -> bool:
    """Whether it is an upload, a profile of one, or a file with no model's folder.

    The Hub is not asked.
    """
    if not isinstance(reference, str):
        return True
    if profile := ModelProfile.objects.filter(name__iexact=reference).only("origin").first():
        return profile.origin == "config"
    with suppress(InputError, OSError, ValueError):
        path = allowed_path(reference)
        return path is not None and path.is_file() and path.name != CONFIG
    return False


def _config_of(model: Model) -> dict[str, Any]:
    if config := model.config or read_afresh(model.name, model.revision).config:
        return config
    message = f"Random weights need the config.json of {model.name}, and the Hub gave none."
    raise InputError(message, field="model")
