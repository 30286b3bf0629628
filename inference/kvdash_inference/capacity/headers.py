"""Safetensors headers: the names, types and sizes of a checkpoint's tensors, without the tensors."""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

from kvdash_inference.capacity.config import MAX_CONFIG_BYTES
from kvdash_inference.capacity.shape import ModelShape, Stored

MAX_HEADER_BYTES = 100_000_000
_INDEX = "model.safetensors.index.json"
_FLOATS = ("F64", "F32", "F16", "BF16")
_LAYER = re.compile(r"(?:^|\.)(?:layers|h)\.(\d{1,9})\.")
_TOWER = re.compile(r"vis(ual|ion)|audio|projector")
# Prediction heads for speculative decoding, and buffers that old checkpoints saved.
_NEVER_LOADED = re.compile(r"(^|\.)mtp[._]|\.attn\.(masked_)?bias$|\.attention\.(masked_)?bias$|rotary_emb\.")


class Entry(NamedTuple):
    name: str
    dtype: str
    elements: int
    size_bytes: int


def read_folder_headers(folder: Path) -> list[Entry]:
    """The tensors of the folder's checkpoint; none where a file is missing or damaged, and the shape then answers."""
    try:
        return [entry for file in _checkpoint_files(folder) for entry in _read_header(file)]
    except (OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError):
        return []


def with_stored_sizes(shape: ModelShape, entries: Iterable[Entry]) -> ModelShape:
    """The shape with the sizes that the headers give, if they cover every layer."""
    in_layer: list[list[Entry]] = [[] for _ in shape.layers]
    rest = []
    for entry in entries:
        if _NEVER_LOADED.search(entry.name) or (shape.tied_embeddings and "lm_head." in entry.name):
            continue
        layer = None if _TOWER.search(entry.name) else _LAYER.search(entry.name)
        if layer is None:
            rest.append(entry)
        elif int(layer[1]) < len(in_layer):
            in_layer[int(layer[1])].append(entry)
    if not (rest and all(in_layer)):
        return shape
    return replace(shape, stored_layers=tuple(map(_stored, in_layer)), stored_rest=_stored(rest))


def _stored(entries: list[Entry]) -> Stored:
    float_elements = packed_bytes = 0
    for entry in entries:
        if entry.dtype in _FLOATS and "scale" not in entry.name:
            float_elements += entry.elements
        else:
            packed_bytes += entry.size_bytes
    return Stored(float_elements, packed_bytes)


def _checkpoint_files(folder: Path) -> list[Path]:
    if (index := folder / _INDEX).is_file():
        with index.open("rb") as file:
            names = set(json.loads(file.read(4 * MAX_CONFIG_BYTES))["weight_map"].values())
        return [folder / Path(name).name for name in sorted(names)]
    # Mistral's repositories hold the same weights again, as `consolidated`.
    return sorted(folder.glob("model*.safetensors"))


def _read_header(path: Path) -> list[Entry]:
    with path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        header: Mapping[str, Any] = json.loads(file.read(length if length <= MAX_HEADER_BYTES else 0))
    return [_entry(name, **tensor) for name, tensor in header.items() if name != "__metadata__"]


def _entry(name: str, dtype: str, shape: list[int], data_offsets: list[int]) -> Entry:
    start, stop = data_offsets
    if len(shape) > 8 or not all(type(size) is int and 0 <= size < 2**48 for size in (*shape, start, stop - start)):
        raise ValueError(f"{name} has an impossible size")
    return Entry(name, dtype, prod(shape), stop - start)
