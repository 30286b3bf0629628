"""Profiles, manifests and audits, to and from a fleet file. Channels hold secrets, so they are left out."""

from dataclasses import replace
from typing import Any

import yaml
from django.db import transaction

from kvdash.accounts.roles import Caller
from kvdash.audits.declared.definition import Definition, placed
from kvdash.audits.declared.fleet_file import DeclaredModel, FleetFile
from kvdash.audits.declared.manifest import DeclaredManifest
from kvdash.audits.models import Audit
from kvdash.audits.services.audits import save_audit
from kvdash.planning.models import StoredManifest
from kvdash.planning.services.manifests import store_manifest
from kvdash.profiles.models import HardwareProfile, ModelProfile
from kvdash.profiles.resolve import read_afresh
from kvdash.profiles.services import put_hardware, store_model
from kvdash_inference.capacity.source import Model


def import_fleet(caller: Caller, fleet: FleetFile) -> list[str]:
    """Adds what is new and updates what has the same name, all or nothing. Returns what changed."""
    profiles = {profile.name.lower(): profile for profile in ModelProfile.objects.defer("shape")}
    # Reading a model may ask the Hub, which must not hold up other writers.
    models = {
        model.name: _read(model) for model in fleet.models if not _is_stored(model, profiles.get(model.name.lower()))
    }
    with transaction.atomic():
        cards = {f"The hardware profile {card.name}": card for card in fleet.hardware}
        _, changes = put_hardware(caller, cards)
        for name, model in models.items():
            with placed(None, f"The model profile {name}"):
                changes.append(_put_model(caller, name, model, profiles.get(name.lower())))
        changes += (_put_manifest(caller, manifest) for manifest in fleet.manifests)
        changes += (_put_audit(caller, audit) for audit in fleet.audits)
    return [change for change in changes if change]


def describe(fleet: FleetFile) -> str:
    manifests = f" manifests: {len(fleet.manifests)};" if fleet.manifests else ""
    profiles = f"Hardware profiles: {len(fleet.hardware)}; models: {len(fleet.models)}"
    return f"Imported. {profiles};{manifests} audits: {len(fleet.audits)}."


def export_fleet() -> str:
    fleet = {
        "hardware": [_card(profile) for profile in HardwareProfile.objects.order_by("name")],
        "models": [_model(profile) for profile in ModelProfile.objects.defer("shape").order_by("name")],
        "manifests": [_manifest(each).to_json() for each in StoredManifest.objects.order_by("name")],
        "audits": [_audit(audit) for audit in Audit.objects.prefetch_related("pairs").order_by("name")],
    }
    return yaml.dump(fleet, Dumper=yaml.CSafeDumper, sort_keys=False, allow_unicode=True)


def _put_model(caller: Caller, name: str, model: Model, known: ModelProfile | None) -> str:
    store_model(caller, "changed" if known else "created", known or ModelProfile(name=name), model)
    return f"Read the model {name} again." if known else f"Added the model {name}."


def _put_manifest(caller: Caller, declared: DeclaredManifest) -> str:
    stored = StoredManifest.objects.filter(name__iexact=declared.name).first()
    if stored and _manifest(stored).to_json() == declared.to_json():
        return ""
    with placed(None, f"The manifest {declared.name}"):
        store_manifest(caller, declared.name, declared.servers, declared.options)
    return f"{'Replaced' if stored else 'Added'} the manifest {declared.name}."


def _put_audit(caller: Caller, definition: Definition) -> str:
    """One that is stored as declared is left alone, so importing a file again holds nobody up."""
    definition = replace(definition, pairs=definition.pairs or ())
    if (stored := Audit.objects.filter(name=definition.name).first()) is None:
        save_audit(caller, definition)
        return f"Added the audit {definition.name}."
    before = Definition.from_json({"pairs": []} | _audit(stored))
    if not (parts := _differences(before, definition)):
        return ""
    save_audit(caller, definition, stored)
    return f"Changed the audit {stored}: {'; '.join(parts)}."


def _differences(before: Definition, after: Definition) -> list[str]:
    parts = [name for name, value in vars(after).items() if name != "pairs" and value != vars(before)[name]]
    old, new = ({pair.name: pair.request for pair in each.pairs or ()} for each in (before, after))
    if old != new:
        parts.append(f"pairs, of which {len(old.keys() - new.keys()):,} removed")
    return parts


def _read(model: DeclaredModel) -> Model:
    with placed(None, f"The model profile {model.name}"):
        return read_afresh(model.model, model.revision)


def _is_stored(model: DeclaredModel, profile: ModelProfile | None) -> bool:
    """A folder is read again, since it has no revision to say whether it changed."""
    if profile is None or profile.origin == "folder":
        return False
    return (model.model, model.revision or "") == (
        profile.source or profile.config,
        profile.revision,
    )


def _card(profile: HardwareProfile) -> dict[str, Any]:
    names = ("capability", "bandwidth_gb_s", "tflops", "price_per_hour", "owned")
    size = {"name": profile.name, "gpu": profile.gpu, "memory": f"{profile.total_bytes >> 20} MiB"}
    return _given(size | {name: getattr(profile, name) for name in names})


def _model(profile: ModelProfile) -> dict[str, Any]:
    return _given(
        {
            "name": profile.name,
            "model": profile.source or profile.config,
            "revision": profile.revision,
        }
    )


def _manifest(stored: StoredManifest) -> DeclaredManifest:
    return DeclaredManifest(stored.name, stored.declared_servers(), stored.diff_options)


def _audit(audit: Audit) -> dict[str, Any]:
    names = ("name", "cron", "time_zone", "enabled", "policy", "deployments", "servers", "manifests")
    pairs = [
        {"name": pair.name, **_given(pair.request)} for pair in sorted(audit.pairs.all(), key=lambda pair: pair.pk)
    ]
    return _given({name: getattr(audit, name) for name in names} | {"pairs": pairs})


def _given(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value not in (None, "", [], {})}
