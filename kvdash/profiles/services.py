"""The one place that changes profiles."""

import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from django.db import transaction

from kvdash.accounts.roles import Caller
from kvdash.accounts.services.activity import record
from kvdash.profiles.hardware import HardwareFields, StatedHardware, name_key, read_hardware
from kvdash.profiles.importing.changes import describe_change
from kvdash.profiles.importing.inventory import read_inventory
from kvdash.profiles.lookup import StoredLookup, setup_key
from kvdash.profiles.models import HardwareProfile, HubToken, ModelProfile, SavedMeasurement
from kvdash.profiles.resolve import hub_token as hub_token
from kvdash.profiles.resolve import read_afresh
from kvdash.web.json_body import storable
from kvdash.web.validation import save_valid
from kvdash_inference.advice.measurement import Measurement
from kvdash_inference.advice.request import CheckRequest, read_model_reference
from kvdash_inference.capacity.setting_values import parse_revision
from kvdash_inference.capacity.shape_json import shape_to_json
from kvdash_inference.capacity.source import Model
from kvdash_inference.capacity.weights import parameter_count
from kvdash_inference.errors import InputError
from kvdash_inference.hardware.units import format_bytes


@dataclass(frozen=True)
class Imported:
    items: list[HardwareProfile]
    changes: list[str]
    warnings: list[str]
    ignored_columns: tuple[str, ...]


@transaction.atomic
def save_hardware(caller: Caller, fields: HardwareFields, profile: HardwareProfile | None = None) -> HardwareProfile:
    saved = HardwareProfile(pk=profile.pk if profile else None, **asdict(fields))
    saved._state.adding = profile is None
    save_valid(saved)
    detail = f"{saved.total_bytes >> 20} MiB, {saved.owned} owned, price {saved.price_per_hour}"
    record(caller, "changed" if profile else "created", saved, detail)
    return saved


@transaction.atomic
def put_hardware(caller: Caller, cards: Mapping[str, StatedHardware]) -> tuple[list[HardwareProfile], list[str]]:
    """Changes only what each card states. Returns the profiles, and a sentence for each change.

    A card's key says where in its file it stands, for an error.
    """
    stored = {name_key(profile.name): profile for profile in HardwareProfile.objects.all()}
    profiles, changes = [], []
    for place, stated in cards.items():
        profile = stored.get(name_key(stated.name))
        before = profile.fields if profile else None
        try:
            after = stated.over(before)
            if profile is None or after != before:
                profile = save_hardware(caller, after, profile)
                changes.append(describe_change(before, after))
        except InputError as error:
            raise InputError(f"{place}: {error}") from error
        profiles.append(profile)
    return profiles, changes


def import_hardware(caller: Caller, content: bytes) -> Imported:
    """Adds or updates a profile for each kind of card."""
    inventory = read_inventory(content, [profile.fields for profile in HardwareProfile.objects.all()])
    profiles, changes = put_hardware(caller, {f"Line {line}": card for line, card in inventory.by_line.items()})
    return Imported(profiles, changes, inventory.warnings, inventory.ignored_columns)


def add_model(caller: Caller, name: str, model: str | Mapping[str, Any], revision: str | None = None) -> ModelProfile:
    """With no name, a profile is named for its Hub id or its folder."""
    found = read_afresh(read_model_reference(model), parse_revision(revision, field="revision") if revision else None)
    if not name.strip() and found.origin == "config":
        message = "A config.json does not say what its model is called. Give it a name."
        raise InputError(message, field="name")
    name = name.strip() or (found.folder.name if found.folder else found.name)
    return store_model(caller, "created", ModelProfile(name=name), found)


def repin_model(caller: Caller, profile: ModelProfile, revision: str | None = None) -> ModelProfile:
    """Reads the model again: from its folder, or at `revision` (else the newest) on the Hub."""
    if profile.origin == "config":
        message = f"{profile} was uploaded, so there is nowhere to read it from. Upload it again."
        raise InputError(message)
    pinned = parse_revision(revision or "main", field="revision")
    return store_model(caller, "changed", profile, read_afresh(profile.source, pinned, may_be_stale=False))


@transaction.atomic
def store_model(caller: Caller, action: str, profile: ModelProfile, model: Model) -> ModelProfile:
    profile.origin, profile.revision = model.origin, model.revision or ""
    profile.source = "" if model.origin == "config" else str(model.folder or model.name)
    profile.config, profile.shape = storable(model.config), shape_to_json(model.shape)
    profile.family, profile.max_model_len = model.shape.family, model.shape.max_model_len
    profile.parameters = parameter_count(model.shape)
    save_valid(profile)
    record(caller, action, profile, f"{profile.source} {profile.revision}".strip())
    return profile


@transaction.atomic
def delete_profile(caller: Caller, profile: HardwareProfile | ModelProfile) -> None:
    record(caller, "deleted", profile)
    profile.delete()


@transaction.atomic
def set_hub_token(caller: Caller, secret: str) -> None:
    if not re.fullmatch(r"[!-~]{1,500}", secret := secret.strip()):
        message = "A Hub token is one word of ASCII, such as hf_…. Copy it again."
        raise InputError(message, field="token")
    HubToken.objects.all().delete()
    record(caller, "set", HubToken.objects.create(secret=secret))


@transaction.atomic
def remove_hub_token(caller: Caller) -> None:
    for token in HubToken.objects.all():
        record(caller, "deleted", token)
        token.delete()


def save_measurement(caller: Caller, request: CheckRequest, measurement: Measurement) -> SavedMeasurement:
    """Replaces an earlier one of the same set-up. A catalogue card gets a profile if need be."""
    key = setup_key(request)
    with transaction.atomic():
        profile = StoredLookup().profiles.get(request.hardware.gpu.lower())
        saved, _ = SavedMeasurement.objects.update_or_create(
            profile=profile or save_hardware(caller, read_hardware({"gpu": request.hardware.gpu})),
            setup_key=key,
            defaults={
                "request": request.to_json(),
                "kv_available_bytes": measurement.kv_available_bytes,
                "weights_bytes": measurement.weights_bytes,
                "device_total_bytes": measurement.device_total_bytes,
            },
        )
        record(caller, "saved", saved, f"{format_bytes(saved.kv_available_bytes)} of cache")
    return saved


@transaction.atomic
def delete_measurement(caller: Caller, saved: SavedMeasurement) -> None:
    record(caller, "deleted", saved)
    saved.delete()
