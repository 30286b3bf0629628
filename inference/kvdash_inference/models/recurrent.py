"""Recurrent layers, from a checkpoint's tensors to an operation. Ranks divide the heads."""

import math
from collections.abc import Sequence
from functools import partial
from operator import itemgetter

import torch
from torch import Tensor

from kvdash_inference.capacity import layers
from kvdash_inference.capacity.config import Config
from kvdash_inference.engines.kvdash.layout import State
from kvdash_inference.errors import InputError
from kvdash_inference.models.shard import Shard
from kvdash_inference.models.weights import Projection, Weights
from kvdash_kernels import ops
from kvdash_kernels.paging import Region
from kvdash_kernels.weights import Convolution, Norm

Sections = Sequence[tuple[int, int]]
"""The heads and the head size of each part of a fused tensor."""


def mamba2(
    weights: Weights, spec: layers.Mamba2, norm: Norm, state: State, bias: bool, config: Config
) -> ops.Mamba2Mixer:
    hidden_size, shard, width = len(norm.weight), weights.shard, spec.heads * spec.head_dim
    _require_even(spec.heads, "Mamba heads", spec.groups, "groups")
    convolved = [(spec.heads, spec.head_dim), *[(spec.groups, spec.state_dim)] * 2]
    projected = [(spec.heads, spec.head_dim), *convolved, (spec.heads, 1)]
    into = weights.projection("in_proj", _size(projected), hidden_size, bias)
    return ops.Mamba2Mixer(
        norm=norm,
        into=weights.pack(into.pick(partial(_share_of_each, shard, projected))),
        convolution=_convolution(weights, convolved, spec.conv_kernel, spec.conv_bias),
        decay=-_own_heads(weights, "A_log", spec.heads).exp(),
        dt_bias=_own_heads(weights, "dt_bias", spec.heads),
        skip=_own_heads(weights, "D", spec.heads),
        out_norm=Norm(_own_heads(weights, "norm.weight", width), norm.eps),
        out=weights.pack_by_inputs(weights.projection("out_proj", hidden_size, width, bias)),
        convolution_state=_region(state.conv_offset_bytes),
        scan_state=_region(state.recurrent_offset_bytes),
        heads=spec.heads // shard.count,
        head_dim=spec.head_dim,
        groups=max(1, spec.groups // shard.count),
        state_dim=spec.state_dim,
        dt_limits=_step_limits(config),
        average_ranks=shard.average if spec.groups < shard.count else None,
    )


def delta_net(weights: Weights, spec: layers.DeltaNet, norm: Norm, state: State) -> ops.GatedDeltaNet:
    hidden_size, shard, width = len(norm.weight), weights.shard, spec.value_heads * spec.value_dim
    _require_even(spec.value_heads, "linear-attention value heads", spec.key_heads, "key heads")
    values_a_key = spec.value_heads // spec.key_heads

    def by_key_head(name: str, sizes: list[int]) -> list[Projection]:
        """These tensors keep all that belongs to one key head together."""
        projection = weights.projection(name, spec.key_heads * sum(sizes), hidden_size)
        outputs = shard.of(torch.arange(projection.shape[0]).view(spec.key_heads, -1))
        return [projection.pick(itemgetter(part.flatten())) for part in outputs.split(sizes, 1)]

    q, k, v, z = by_key_head("in_proj_qkvz", [spec.key_dim] * 2 + [values_a_key * spec.value_dim] * 2)
    b, a = by_key_head("in_proj_ba", [values_a_key] * 2)
    convolved = [*[(spec.key_heads, spec.key_dim)] * 2, (spec.value_heads, spec.value_dim)]
    return ops.GatedDeltaNet(
        norm=norm,
        into=weights.pack_joined([z, q, k, v, b, a]),
        convolution=_convolution(weights, convolved, spec.conv_kernel, bias=False),
        decay=-_own_heads(weights, "A_log", spec.value_heads).exp(),
        dt_bias=_own_heads(weights, "dt_bias", spec.value_heads),
        out_norm=weights.norm("norm", spec.value_dim, norm.eps),
        out=weights.pack_by_inputs(weights.projection("out_proj", hidden_size, width)),
        convolution_state=_region(state.conv_offset_bytes),
        scan_state=_region(state.recurrent_offset_bytes),
        heads=spec.value_heads // shard.count,
        head_dim=spec.value_dim,
        key_heads=spec.key_heads // shard.count,
        key_dim=spec.key_dim,
    )


def _require_even(count: int, noun: str, parts: int, parts_noun: str) -> None:
    if count % parts:
        raise InputError(f"The config's {parts} {parts_noun} do not divide its {count} {noun}.", field="model")


def _convolution(weights: Weights, sections: Sections, taps: int, bias: bool) -> Convolution:
    channels, share = _size(sections), partial(_share_of_each, weights.shard, sections)
    weight = weights.vector(share(weights.read("conv1d.weight", channels, 1, taps))[:, 0].T)
    biases = weights.vector(share(weights.read("conv1d.bias", channels))) if bias else None
    return Convolution(weight, biases)


def _own_heads(weights: Weights, name: str, size: int) -> Tensor:
    return weights.vector(weights.shard.of(weights.read(name, size)))


def _size(sections: Sections) -> int:
    return sum(heads * size for heads, size in sections)


def _share_of_each(shard: Shard, sections: Sections, tensor: Tensor) -> Tensor:
    parts = tensor.split([heads * size for heads, size in sections])
    return torch.cat([shard.of(part, heads=heads) for part, (heads, _) in zip(parts, sections, strict=True)])


def _region(offset_bytes: int) -> Region:
    return Region(0, offset_bytes, torch.float32)


def _step_limits(config: Config) -> tuple[float, float]:
    given = config.values.get("mamba_dt_limit") or config.values.get("time_step_limit") or (0, math.inf)
    try:
        # JSON has no infinity, so transformers writes {"__float__": "Infinity"}.
        low, high = (float(each["__float__"] if isinstance(each, dict) else each) for each in given)
    except (TypeError, ValueError, KeyError):
        raise config.invalid("time_step_limit", "a lower and an upper limit") from None
    return low, high
