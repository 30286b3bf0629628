"""What an edit changed. Text may be a secret, so its value shows only for a field listed here."""

from collections.abc import Iterator
from typing import Any

from django.db.models import Model
from django.utils.text import Truncator

from kvdash_inference.hardware.units import MIB

LONGEST_VALUE = 200

HARMLESS = {
    "accounts.User": {"username", "role"},
    "profiles.HardwareProfile": {"name", "gpu", "capability"},
    "profiles.ModelProfile": {"name", "origin", "source", "revision", "family"},
    "planning.Check": {"name"},
    "planning.StoredManifest": {"name", "options"},
    "fleet.Deployment": {"name", "model", "settings", "host", "devices", "card", "revision"},
    "fleet.WatchedServer": {"name", "url", "gpu", "model"},
    "fleet.DiscoverySource": {"name", "kind", "url", "namespaces", "selector", "group_by"},
    "audits.Audit": {"name", "cron", "time_zone", "policy", "deployments", "servers", "manifests"},
    "audits.Pair": {"name", "request"},
    "audits.AlertRule": {"name", "metric", "severity", "only"},
    "audits.Channel": {"name", "service", "least_severity", "only"},
}
# What kvdash derives or observes. It changes along with an edit, but nobody set it.
DERIVED = {
    "accounts.User": {"access_changed_at"},
    "profiles.HardwareProfile": {"memory_bytes"},
    "profiles.ModelProfile": {"shape"},
    "planning.StoredManifest": {"stored_by", "stored_at"},
    "fleet.Deployment": {
        *("shape", "wanted", "state", "message", "log_tail", "placement"),
        *("device_kind", "last_check", "max_model_len", "started_at", "repository", "folder"),
        *("generation", "previous_spec", "reserved_claims", "change_error"),
    },
    "fleet.WatchedServer": {
        *("engine", "metrics_facts", "described_facts", "engines", "scraped_at", "described_at", "problem"),
        "pods",
    },
    "fleet.DiscoverySource": {"listing", "listed_at", "problem"},
    "audits.Audit": {"next_run_at"},
    "audits.AlertRule": {"pending", "pending_seen_s"},
    "audits.Channel": {"site_url"},
}


def describe_edit(before: Model, after: Model) -> str:
    """Such as `owned: 2 → 4; api_key: changed`."""
    return "; ".join(_changed_fields(before, after)) or "nothing changed"


def _changed_fields(before: Model, after: Model) -> Iterator[str]:
    kind = after._meta.label
    for field in after._meta.concrete_fields:
        if field.name in DERIVED.get(kind, ()) or field.value_from_object(before) == field.value_from_object(after):
            continue
        old, new = getattr(before, field.name), getattr(after, field.name)
        is_figure = all(isinstance(value, int | float | None) for value in (old, new))
        if is_figure or field.name in HARMLESS.get(kind, ()):
            yield from _changed_values(field.name, old, new)
        else:
            yield f"{field.name}: {'changed' if old and new else 'set' if new else 'removed'}"


def _changed_values(name: str, old: Any, new: Any) -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from _changed_values(key, old.get(key), new.get(key))
    elif old != new:
        yield f"{name}: {_shown(name, old)} → {_shown(name, new)}"


def _shown(name: str, value: Any) -> str:
    match value:
        case None | "" | []:
            return "none"
        case bool():
            return "yes" if value else "no"
        case int() if name.endswith("_bytes") and value % MIB == 0:
            return f"{value // MIB} MiB"
        case float():
            return f"{value:.15g}"
        case list():
            value = ", ".join(map(str, value))
    return Truncator(str(value)).chars(LONGEST_VALUE)
