"""A fleet file: hardware profiles, model profiles, manifests and audits."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Protocol, TypeVar

from kvdash.audits.declared.definition import (
    AUDIT_FIELDS,
    Definition,
    placed,
    read_list,
    read_short_name,
)
from kvdash.audits.declared.document import Section, read_document
from kvdash.audits.declared.manifest import DeclaredManifest
from kvdash.profiles.hardware import StatedHardware, read_stated
from kvdash_inference.advice.request import ModelReference, read_model_reference, read_object
from kvdash_inference.capacity.setting_values import parse_revision
from kvdash_inference.errors import InputError

MAX_ITEMS = 5000
HARDWARE_FIELDS = (
    "name",
    "gpu",
    "memory",
    "capability",
    "bandwidth_gb_s",
    "tflops",
    "price_per_hour",
    "owned",
)
_LISTS = ("hardware", "models", "manifests", "audits")
_AUDITS_OWN = tuple(key for key in AUDIT_FIELDS if key not in _LISTS)


@dataclass(frozen=True)
class DeclaredModel:
    name: str
    model: ModelReference
    revision: str | None


@dataclass(frozen=True)
class FleetFile:
    hardware: list[StatedHardware]
    models: list[DeclaredModel]
    manifests: list[DeclaredManifest]
    audits: list[Definition]


class Named(Protocol):
    @property
    def name(self) -> str: ...


Item = TypeVar("Item", bound=Named)


def read_fleet_file(content: bytes, folder: Path | None = None) -> FleetFile:
    """One audit's fields may stand at the top. As in Compose, keys with `x-` only hold anchors.

    The paths of manifests are relative to `folder`.
    """
    document = read_document(content)
    if not isinstance(document, Section):
        raise InputError("A fleet file has keys such as `policy:` and `pairs:`, or `audits:`. This has none.")
    with placed(document):
        known = {key: value for key, value in document.items() if not key.startswith("x_")}
        for key in known.keys() - {*_LISTS, *AUDIT_FIELDS}:
            message = f"There is no key {key!r:.64}. Use {', '.join(_LISTS + _AUDITS_OWN)}."
            raise InputError(message, field=key)
        manifests = _read_each(known, "manifests", partial(DeclaredManifest.from_json, folder=folder))
        declared_names = [each.name for each in manifests]
        own = {key: known[key] for key in _AUDITS_OWN if key in known}
        if own or (known.get("manifests") and "audits" not in known):
            if known.get("audits"):
                key = next(iter(own))
                message = f"With a list of audits, {key} belongs inside one of them."
                raise InputError(message, field=key)
            known["audits"] = [{"name": "fleet", "manifests": declared_names, **own}]
        return FleetFile(
            _read_each(known, "hardware", _read_card),
            _read_each(known, "models", _read_model),
            manifests,
            _read_each(known, "audits", Definition.from_json),
        )


def _read_each(fields: Mapping[str, Any], key: str, read: Callable[[Any], Item]) -> list[Item]:
    items: dict[str, Item] = {}
    for given in read_list(fields.get(key) or [], key, MAX_ITEMS):
        with placed(given):
            item = read(given)
            if items.setdefault(item.name.lower(), item) is not item:
                message = f"{key} has {item.name} twice. Keep one, or name them apart."
                raise InputError(message, field="name")
    return list(items.values())


def _read_card(given: object) -> StatedHardware:
    fields = read_object(given, "hardware profile", HARDWARE_FIELDS, '{"gpu": "L40S", "price_per_hour": 1.1}')
    return read_stated(fields)


def _read_model(given: object) -> DeclaredModel:
    fields = read_object(given, "model profile", ("name", "model", "revision"), '{"name": "chat", "model": "gpt2"}')
    model = read_model_reference(fields.get("model"))
    revision = parse_revision(fields["revision"], field="revision") if "revision" in fields else None
    return DeclaredModel(
        read_short_name(fields.get("name", model if isinstance(model, str) else None)),
        model,
        revision,
    )
