"""What the MODEL of a web request stands for. Checks, searches and deployments all ask here."""

import time
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from django.db.models import QuerySet, Value
from django.db.models.functions import Lower

from kvdash.profiles.folders import allowed_path
from kvdash.profiles.models import HubToken, ModelProfile
from kvdash_inference.capacity.catalogue import find_model
from kvdash_inference.capacity.shape_json import shape_from_json
from kvdash_inference.capacity.source import Model, read_config, read_hub, read_named, read_path
from kvdash_inference.errors import InputError

# A page that updates as one types would otherwise ask the Hub at every key.
HUB_ANSWER_LASTS_S = 60


def resolve_model(model: str | Mapping[str, Any], revision: str | None = None) -> Model:
    """A config's content; else, in order, a profile, a folder, a catalogue name or a Hub id."""
    if not isinstance(model, str):
        return read_config(dict(model))
    name = model.strip()
    if not name or not name.isprintable():
        raise InputError("model must be a name such as Qwen/Qwen3-8B, or a folder.", field="model")
    if profile := _profiles_named(name).first():
        return _from_profile(profile, revision)
    if path := allowed_path(name):
        return read_path(path)
    return _named(name, revision)


def read_afresh(model: str | Mapping[str, Any], revision: str | None, *, may_be_stale: bool = True) -> Model:
    """For a new profile. The Hub comes before the catalogue, since only it can pin a revision."""
    if not isinstance(model, str):
        return read_config(dict(model))
    if path := allowed_path(model):
        return read_path(path)
    listed = find_model(model)
    try:
        return read_hub(listed[0] if listed else model, revision=revision, token=hub_token(), may_be_stale=may_be_stale)
    except InputError:
        if not listed or revision:
            raise
    return read_named(model)


def pinned_source(model: str | Mapping[str, Any]) -> tuple[str | None, str | None]:
    """What an engine would load for a profile's name, and its revision. None for other models."""
    found = _profiles_named(model).values_list("source", "revision").first() if isinstance(model, str) else None
    return (found[0] or "MODEL", found[1] or None) if found else (None, None)


def hub_token() -> str | None:
    return HubToken.objects.values_list("secret", flat=True).first()


def _profiles_named(name: str) -> QuerySet[ModelProfile]:
    return ModelProfile.objects.alias(key=Lower("name")).filter(key=Lower(Value(name)))


def _from_profile(profile: ModelProfile, revision: str | None) -> Model:
    if revision and revision != profile.revision and profile.origin in ("hub", "catalogue"):
        return _named(profile.source, revision)
    # The model folders may have changed since the profile was added.
    folder: Path | None = allowed_path(profile.source) if profile.origin == "folder" else None
    return Model(
        name=profile.source or profile.name,
        shape=shape_from_json(profile.shape),
        config=profile.config,
        revision=profile.revision or None,
        folder=folder,
        origin=profile.origin,  # type: ignore[arg-type]
    )


def _named(name: str, revision: str | None) -> Model:
    return _remembered(name, revision, hub_token(), time.monotonic() // HUB_ANSWER_LASTS_S)


@lru_cache(maxsize=128)
def _remembered(name: str, revision: str | None, token: str | None, period: float) -> Model:
    return read_named(name, revision=revision, token=token)
