"""A shape as JSON, for the catalogue and profiles, with no defaults and equal layers once."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from itertools import groupby
from typing import Any

from kvdash_inference.capacity import layers
from kvdash_inference.capacity.shape import ModelShape, Quantization, Rope, Stored, Tower

_PARTS = (
    layers.Attention,
    layers.LatentAttention,
    layers.CompressedAttention,
    layers.Indexer,
    layers.Mamba2,
    layers.Mamba1,
    layers.DeltaNet,
    layers.ShortConv,
    layers.Mlp,
    layers.Experts,
    layers.Layer,
    Rope,
    Quantization,
    Tower,
    Stored,
)
_PART_NAMED = {part.__name__: part for part in _PARTS}


def shape_to_json(shape: ModelShape) -> dict[str, Any]:
    """`order` lists runs of layers, each as a position in `layers` and a count."""
    distinct = shape.distinct_layers
    order = [[place, len(list(run))] for place, run in groupby(shape.layer_order)]
    return _fields(shape, but="layers") | {"layers": _encode(distinct), "order": order}


def shape_from_json(stored: Mapping[str, Any]) -> ModelShape:
    values = {name: _decode(value) for name, value in stored.items()}
    distinct = values.pop("layers")
    in_order = tuple(distinct[kind] for kind, count in values.pop("order") for _ in range(count))
    return ModelShape(layers=in_order, **values)


def _fields(value: Any, but: str = "") -> dict[str, Any]:
    held = ((field, getattr(value, field.name)) for field in fields(value) if field.name != but)
    return {field.name: _encode(item) for field, item in held if item != field.default}


def _encode(value: Any) -> Any:
    if is_dataclass(value):
        return {type(value).__name__: _fields(value)}
    return [_encode(item) for item in value] if isinstance(value, tuple) else value


def _decode(value: Any) -> Any:
    if isinstance(value, dict):
        [(name, held)] = value.items()
        return _PART_NAMED[name](**{key: _decode(item) for key, item in held.items()})
    return tuple(map(_decode, value)) if isinstance(value, list) else value
