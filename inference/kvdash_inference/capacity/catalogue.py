"""Popular models as shapes, so that checks work offline. `catalogue.jsonl` has one model a line."""

import json
import re
from functools import cache
from pathlib import Path
from typing import Any

from kvdash_inference.capacity.shape import ModelShape
from kvdash_inference.capacity.shape_json import shape_from_json
from kvdash_inference.errors import InputError

# Words that tell two tunings or releases of one shape apart, and that people leave out.
_TUNING = re.compile(r"-(instruct|it|chat|hf|base|bf16|v0\.\d|\d{4})(?=-|$)")


def model_names() -> tuple[str, ...]:
    """The Hub ids of the catalogue's models."""
    return tuple(_entries())


def find_model(name: str) -> tuple[str, ModelShape] | None:
    """The Hub id and shape for an id in any case, or for a short name such as `Llama 3.1 70B`."""
    hub_ids = _spellings().get(_spelling(name), ())
    if len(hub_ids) > 1:
        message = f"The model name {name!r} could mean {', '.join(hub_ids)}. Name one of them."
        raise InputError(message, field="model")
    return (hub_ids[0], _shape(hub_ids[0])) if hub_ids else None


def model_in_folder(path: str) -> tuple[str, ModelShape] | None:
    """The model that a folder of another machine holds, going by the folder's name."""
    cached = re.search(r"models--([^/]+)--([^/]+)", path)
    try:
        name = "/".join(cached.groups()) if cached else path.rstrip("/").rpartition("/")[2]
        return find_model(name)
    except InputError:
        return None


def similar_names(name: str) -> list[str]:
    """Models whose id holds every word of this name, for a message."""
    words = re.findall(r"[a-z]+|[\d.]+b?", name[:200].lower())
    return [hub_id for hub_id in _entries() if words and all(word in hub_id.lower() for word in words)]


@cache
def _entries() -> dict[str, dict[str, Any]]:
    lines = Path(__file__).with_suffix(".jsonl").read_bytes().splitlines()
    return {entry["id"]: entry for entry in map(json.loads, lines)}


@cache
def _shape(hub_id: str) -> ModelShape:
    return shape_from_json(_entries()[hub_id]["shape"])


@cache
def _spellings() -> dict[str, tuple[str, ...]]:
    shortened: dict[str, tuple[str, ...]] = {}
    whole: dict[str, tuple[str, ...]] = {}
    for hub_id in _entries():
        repository = hub_id.partition("/")[2].lower()
        short = _spelling(_TUNING.sub("", repository))
        shortened[short] = (*shortened.get(short, ()), hub_id)
        whole[_spelling(hub_id)] = whole[_spelling(repository)] = (hub_id,)
    return shortened | whole


def _spelling(name: str) -> str:
    """A Hub id must match but for its case: another owner's model may have another shape."""
    name = name.strip().lower()
    return name if "/" in name else re.sub(r"[\s_-]+", "-", name)
