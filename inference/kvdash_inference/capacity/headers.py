"""Safetensors headers: the names, types and sizes of a checkpoint's tensors."""

import json
import re
from collections.abc import Iterable
from dataclasses import replace
from math import prod
from pathlib import Path
from typing import NamedTuple

from kvdash_inference.capacity.config import MAX_CONFIG_BYTES
from kvdash_inference.capacity.modules import quantised_kinds
from kvdash_inference.capacity.shape import ModelShape, Stored

MAX_HEADER_BYTES = 100_000_000
INDEX = "model.safetensors.index.json"
SINGLE_FILE = "model.safetensors"

_LENGTH_BYTES = 8
_NOT_AS_EXPECTED = (KeyError, TypeError, AttributeError, RecursionError)
_FLOATS = ("F64", "F32", "F16", "BF16")
_LAYER = re.compile(r"(?:^|\.)(?:layers|h)\.(\d{1,9})\.")
_TOWER = re.compile(r"vis(ual|ion)|audio|projector")
# Prediction heads for speculative decoding, and buffers that old checkpoints saved.
_NEVER_LOADED = re.compile(r"(^|\.)mtp[._]|\.attn\.(masked_)?bias$|\.attention\.(masked_)?bias$|rotary_emb\.")


class TensorInfo(NamedTuple):
    name: str
    dtype: str
    elements: int
    size_bytes: int
    end_bytes: int
    """Where in its file the tensor ends."""


def read_folder_headers(folder: Path) -> list[TensorInfo]:
    """The checkpoint's tensors; none if a file is missing or damaged, so that the shape answers."""
    try:
        return [entry for file in _checkpoint_files(folder) for entry in read_header(file)]
    except (OSError, ValueError):
        return []


def read_index(path: Path) -> dict[str, str]:
    """A checkpoint's files, each with one of its tensors. Raises `ValueError` if damaged."""
    with path.open("rb") as file:
        content = file.read(4 * MAX_CONFIG_BYTES)
    try:
        return {Path(file).name: name for name, file in json.loads(content)["weight_map"].items()}
    except _NOT_AS_EXPECTED as error:
        raise ValueError("the index has no weight_map") from error


def read_header(path: Path) -> list[TensorInfo]:
    with path.open("rb") as file:
        size_bytes = header_bytes(file.read(_LENGTH_BYTES))
        file.seek(0)
        return parse_header(file.read(size_bytes))


def header_bytes(start: bytes) -> int:
    """How much of a file that starts so is its header."""
    if (length := int.from_bytes(start[:_LENGTH_BYTES], "little")) > MAX_HEADER_BYTES:
        raise ValueError("the header is too long")
    return _LENGTH_BYTES + length


def parse_header(start: bytes) -> list[TensorInfo]:
    """A file's tensors, from its first `header_bytes`. Raises `ValueError` if they are damaged."""
    data_start = header_bytes(start)
    try:
        tensors = json.loads(start[_LENGTH_BYTES:data_start]).items()
        return [_entry(name, data_start, **tensor) for name, tensor in tensors if name != "__metadata__"]
    except _NOT_AS_EXPECTED as error:
        raise ValueError("the header is no list of tensors") from error


def with_stored_sizes(shape: ModelShape, entries: Iterable[TensorInfo]) -> ModelShape:
    """The shape with the sizes that the headers give, if they cover every layer."""
    in_layer: list[list[TensorInfo]] = [[] for _ in shape.layers]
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
    *layers, others = (_stored(part, bool(shape.quantization)) for part in (*in_layer, rest))
    return replace(shape, stored_layers=tuple(layers), stored_rest=others)


def _stored(entries: list[TensorInfo], is_quantised: bool) -> Stored:
    float_elements = packed_bytes = 0
    for entry in entries:
        if entry.dtype in _FLOATS and "scale" not in entry.name:
            float_elements += entry.elements
        else:
            packed_bytes += entry.size_bytes
    kinds = quantised_kinds(entry.name for entry in entries) if is_quantised else None
    return Stored(float_elements, packed_bytes, kinds)


def _checkpoint_files(folder: Path) -> list[Path]:
    if (folder / SINGLE_FILE).is_file():
        return [folder / SINGLE_FILE]
    if (folder / INDEX).is_file():
        return [folder / name for name in sorted(read_index(folder / INDEX))]
    # Mistral's repositories hold the same weights again, as `consolidated`.
    return sorted(folder.glob("model*.safetensors"))


def _entry(name: str, data_start: int, dtype: str, shape: list[int], data_offsets: list[int]) -> TensorInfo:
    start, stop = data_offsets
    sizes = (*shape, start, stop - start)
    if len(shape) > 8 or not all(type(size) is int and 0 <= size < 2**48 for size in sizes):
        raise ValueError(f"{name} has an impossible size")
    return TensorInfo(name, dtype, prod(shape), stop - start, data_start + stop)
