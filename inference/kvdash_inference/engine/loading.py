"""Loads one rank's share of a model, as the list of operations that it runs."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, fields, is_dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from kvdash_inference.capacity.config import Config
from kvdash_inference.capacity.engine_settings import EngineSettings
from kvdash_inference.capacity.shape import ModelShape
from kvdash_inference.engine.parallel_state import ParallelState
from kvdash_inference.engine.weight_offload import OffloadedLayers
from kvdash_inference.engines.kvdash.layout import plan_layout
from kvdash_inference.engines.kvdash.offload import plan_offload
from kvdash_inference.engines.kvdash.weights import held_weights, kept_quantised
from kvdash_inference.errors import InputError
from kvdash_inference.models.checkpoint import Checkpoint, RandomCheckpoint, SafetensorsCheckpoint
from kvdash_inference.models.decoder import Decoder
from kvdash_inference.models.families import decoder_class
from kvdash_inference.models.weights import Weights
from kvdash_kernels.backend import Backend
from kvdash_kernels.ops import Op
from kvdash_kernels.weights import Rotary


@dataclass(frozen=True)
class ModelFiles:
    config: Mapping[str, Any]
    shape: ModelShape
    folder: Path | None
    """None for random weights."""

    @property
    def text_config(self) -> Mapping[str, Any]:
        return self.config.get("text_config") or self.config

    def open(self) -> Checkpoint:
        if self.folder is None:
            return RandomCheckpoint()
        checkpoint = SafetensorsCheckpoint(self.folder)
        # Layers that predict further tokens are stored after the model's own, and are not run.
        draft_layers = Config(self.text_config).optional_size("num_nextn_predict_layers")
        stored_layers = len(self.shape.layers) + draft_layers
        checkpoint.require_all_read(f"layers.{stored_layers}.")
        return checkpoint


@dataclass(frozen=True)
class LoadedStage:
    ops: list[Op]

    @property
    def device_bytes(self) -> int:
        """Of the memory behind the weights, so that tied tables and staging buffers count once."""
        storages = (tensor.untyped_storage() for op in self.ops for tensor in _weights_in(op))
        return sum({storage.data_ptr(): storage.nbytes() for storage in storages}.values())


def load_stage(
    files: ModelFiles,
    settings: EngineSettings,
    backend: Backend,
    parallel: ParallelState,
    progress: Callable[[int, int], object],
) -> LoadedStage:
    place, stage = parallel.place, plan_layout(files.shape, settings).stages[parallel.place.stage]
    checkpoint, cache_name = files.open(), settings.kv_cache_dtype
    if cache_name == files.shape.kv_cache_dtype:
        _require_unscaled_cache(checkpoint, settings.dtype)
    weights = Weights(
        checkpoint,
        backend,
        parallel.shard,
        int8=settings.quantization == "int8",
        scheme=files.shape.quantization,
        kept_quantised=kept_quantised(files.shape, None),
    )
    cache_dtype = torch.float8_e4m3fn if cache_name == "fp8" else getattr(torch, cache_name)
    family = decoder_class(files.shape.family)
    decoder = family(files.text_config, files.shape, weights, stage, cache_dtype)

    first = [decoder.embed(), *parallel.shard.sum_hidden()] if place.is_first_stage else [parallel.receive_hidden()]
    last = decoder.logits() if place.is_last_stage else parallel.send_hidden()
    moved = _offloaded_positions(files.shape, settings, place.stage)
    offloaded = OffloadedLayers(backend.device)
    layers: list[Callable[[], list[Op]]] = []
    for position, index in enumerate(stage.layers):
        layer = _load_layer(decoder, index)
        layers.append(offloaded.take(layer) if position in moved else layer.copy)
        progress(position + 1, len(stage.layers))
    offloaded.begin()
    ops = [*first, *(op for layer in layers for op in layer()), last]
    return LoadedStage(ops)


def _require_unscaled_cache(checkpoint: Checkpoint, dtype: str) -> None:
    """Our fp8 cache has no scales. A scale over 1 says that calibration met numbers that E4M3 cannot hold."""
    if (scale := checkpoint.largest_cache_scale()) > 1:
        raise InputError(
            f"This checkpoint asks for an fp8 cache with a scale of {scale:.3g}, and the engine's fp8 "
            f"cache has no scales, so it would clip keys or values. Set kv_cache_dtype to {dtype}.",
            field="kv_cache_dtype",
        )


def _offloaded_positions(shape: ModelShape, settings: EngineSettings, stage: int) -> tuple[int, ...]:
    planned = held_weights(shape, settings)[stage]
    return plan_offload(planned.movable_bytes, settings.cpu_offload_gb).layers


def _load_layer(decoder: Decoder, index: int) -> list[Op]:
    weights = replace(decoder.weights, kept_quantised=kept_quantised(decoder.shape, index)) / "layers" / index
    layer = decoder.layer(weights, index)
    weights.checkpoint.require_all_read(weights.prefix)
    return layer


def _weights_in(part: object) -> Iterator[Tensor]:
    if isinstance(part, Tensor):
        yield part
    elif isinstance(part, tuple):
        for each in part:
            yield from _weights_in(each)
    elif is_dataclass(part) and not isinstance(part, Rotary):
        for field in fields(part):
            yield from _weights_in(getattr(part, field.name))
