"""Stored manifests, which audits check and diffs start from."""

from collections.abc import Sequence
from dataclasses import replace

from django.db import transaction
from django.dispatch import Signal
from django.utils import timezone

from kvdash.accounts.roles import Caller
from kvdash.accounts.services.activity import record
from kvdash.planning.models import ManifestServer, StoredManifest
from kvdash.profiles.lookup import StoredLookup
from kvdash.web.json_body import storable
from kvdash.web.validation import save_valid
from kvdash_inference.advice.diff.options import DiffOptions
from kvdash_inference.advice.diff.report import priced_cards
from kvdash_inference.advice.diff.server_json import servers_to_json
from kvdash_inference.advice.request import read_short_name
from kvdash_inference.errors import InputError
from kvdash_inference.manifests.server import DeclaredServer

manifest_changed = Signal()
"""Sent with the manifest's `name`, inside the transaction that stores or deletes it."""


@transaction.atomic
def store_manifest(
    caller: Caller, name: object, servers: Sequence[DeclaredServer], options: DiffOptions
) -> StoredManifest:
    """It replaces the one of the same name."""
    name = read_short_name(name)
    if not servers:
        raise InputError("The manifest starts no server, so there is nothing to store.", field="manifest")
    manifest = StoredManifest.objects.filter(name__iexact=name).first() or StoredManifest(name=name)
    action = "replaced" if manifest.pk else "stored"
    manifest.stored_by, manifest.stored_at = caller.name, timezone.now()
    _save(manifest, options)
    rows = [
        ManifestServer(manifest=manifest, name=each["name"], position=position, declared=each)
        for position, each in enumerate(storable(servers_to_json(servers)))
    ]
    manifest.servers.exclude(name__in=[row.name for row in rows]).delete()
    ManifestServer.objects.bulk_create(
        rows, update_conflicts=True, unique_fields=["manifest", "name"], update_fields=["position", "declared"]
    )
    record(caller, action, manifest, f"{len(rows):,} server{'s' * (len(rows) > 1)}")
    return manifest


@transaction.atomic
def change_options(caller: Caller, manifest: StoredManifest, options: DiffOptions) -> None:
    _save(manifest, options)
    record(caller, "changed", manifest)


@transaction.atomic
def delete_manifest(caller: Caller, manifest: StoredManifest) -> None:
    record(caller, "deleted", manifest)
    manifest.delete()
    manifest_changed.send(StoredManifest, name=manifest.name)


def _save(manifest: StoredManifest, options: DiffOptions) -> None:
    priced_cards(options, StoredLookup())
    manifest.options = storable(replace(options, prices={}, load=None).to_json())
    save_valid(manifest)
    manifest_changed.send(StoredManifest, name=manifest.name)
