"""JSON Schema allows properties that an object does not list, and models ramble on in them."""

from collections.abc import Iterator, Mapping
from copy import deepcopy
from typing import Any

MAPS_OF_SCHEMAS = ("properties", "$defs", "definitions", "patternProperties")
NESTED_SCHEMAS = ("items", "prefixItems", "additionalProperties", "anyOf", "allOf")


def without_unlisted_properties(schema: Mapping[str, Any]) -> Mapping[str, Any]:
    """Closes each object that lists properties and says nothing of others. What is left was valid."""
    closed = deepcopy(dict(schema))
    parts = list(_subschemas(closed))
    if any(map(_combines_objects, parts)):
        return schema
    for part in parts:
        listed, required = part.get("properties"), part.get("required", [])
        if not (listed and isinstance(listed, dict) and isinstance(required, list)):
            continue
        if "minProperties" not in part and all(str(name) in listed for name in required):
            part.setdefault("additionalProperties", False)
    return closed


def _combines_objects(part: Mapping[str, Any]) -> bool:
    """Then one part may list what another leaves open."""
    has_other_parts = not part.keys().isdisjoint({"$ref", "anyOf", "allOf"})
    has_own_rules = not part.keys().isdisjoint({"properties", "required", "minProperties"})
    is_merged = isinstance(part.get("allOf"), list) and len(part["allOf"]) > 1
    return "oneOf" in part or is_merged or (has_other_parts and has_own_rules)


def _subschemas(schema: object) -> Iterator[dict[str, Any]]:
    pending = [schema]
    while pending:
        part = pending.pop()
        if isinstance(part, list):
            pending += part
        elif isinstance(part, dict):
            yield part
            pending += [part[key] for key in NESTED_SCHEMAS if key in part]
            pending += [list(part[key].values()) for key in MAPS_OF_SCHEMAS if isinstance(part.get(key), dict)]
