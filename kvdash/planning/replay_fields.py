"""A replay's request as flat fields, which is how forms and query strings carry it."""

from collections.abc import Mapping
from typing import Any

from kvdash_inference.replay.request import OPTIONS, ReplayRequest

HARDWARE = ("gpu", "count", "memory_gib")


def from_fields(fields: Mapping[str, Any]) -> ReplayRequest:
    """Any name that is not the replay's own is taken for a setting, and refused if it is none."""
    rest = {name: value for name, value in fields.items() if value}
    own = {name: rest.pop(name) for name in ("model", "engine", "engine_version", *OPTIONS) if name in rest}
    hardware = {name: rest.pop(name) for name in HARDWARE if name in rest}
    return ReplayRequest.from_json(own | {"hardware": hardware or ({} if "model" in own else None), "settings": rest})


def to_fields(request: Mapping[str, Any]) -> dict[str, Any]:
    """From a stored request."""
    settings = {
        name: str(value).lower() if isinstance(value, bool) else value for name, value in request["settings"].items()
    }
    return {**request, **request.get("hardware", {}), **settings}
