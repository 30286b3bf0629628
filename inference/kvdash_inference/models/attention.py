"""Attention layers, from a checkpoint's tensors to an operation."""

from functools import partial

from torch import Tensor

from kvdash_inference.capacity import layers
from kvdash_inference.errors import InputError
from kvdash_inference.models.weights import Weights
from kvdash_kernels import ops
from kvdash_kernels.paging import Region
from kvdash_kernels.weights import Norm, Rotary

_LATENT_NORM_EPS = 1e-6  # DeepSeek's config does not set it


def attention(
    weights: Weights,
    spec: layers.Attention,
    norm: Norm,
    cache: Region,
    rotary: Rotary | None,
    scale: float,
    soft_cap: float | None = None,
    norm_offset: float = 0.0,
) -> ops.PagedAttention:
    hidden_size, shard, width = len(norm.weight), weights.shard, spec.heads * spec.head_dim
    if rotary and 2 * len(rotary.frequencies) > spec.head_dim:
        raise _unpaired(rotary, spec.head_dim)
    q = weights.projection("q_proj", width * (1 + spec.gated), hidden_size, spec.qkv_bias).pick(shard.of)
    k, v = (
        weights.projection(name, spec.kv_heads * spec.head_dim, hidden_size, spec.qkv_bias).pick(
            partial(shard.of, heads=spec.kv_heads)
        )
        for name in ("k_proj", "v_proj")
    )
    parts = [q, k, v]
    if spec.gated:
        q, gate = (q.pick(partial(_half_of_each_head, spec.head_dim, half)) for half in (0, 1))
        parts = [q, k, v, gate]
    q_norm, k_norm = (
        weights.norm(name, spec.head_dim, norm.eps, norm_offset) if spec.qk_norm == "head" else None
        for name in ("q_norm", "k_norm")
    )
    return ops.PagedAttention(
        norm=norm,
        qkv=weights.pack_joined(parts),
        out=weights.pack_by_inputs(weights.projection("o_proj", hidden_size, width, spec.out_bias)),
        cache=cache,
        heads=spec.heads // shard.count,
        kv_heads=spec.rank_kv_heads(shard.count),
        head_dim=spec.head_dim,
        scale=scale,
        rotary=rotary,
        q_norm=q_norm,
        k_norm=k_norm,
        window_tokens=spec.window_tokens or None,
        soft_cap=soft_cap,
        gated=spec.gated,
    )


def latent_attention(
    weights: Weights, spec: layers.LatentAttention, norm: Norm, cache: Region, rotary: Rotary, scale: float, bias: bool
) -> ops.MlaAttention:
    """Only the latent is cached: keys are expanded in the query, and values in the output."""
    hidden_size, shard = len(norm.weight), weights.shard
    if 2 * len(rotary.frequencies) != spec.rope_dim:
        raise _unpaired(rotary, spec.rope_dim)
    q_width = spec.heads * (spec.nope_dim + spec.rope_dim)
    q_norm = q_up = None
    if spec.q_rank:
        q = weights.projection("q_a_proj", spec.q_rank, hidden_size, bias)
        q_norm = weights.norm("q_a_layernorm", spec.q_rank, _LATENT_NORM_EPS)
        q_up = weights.pack(weights.projection("q_b_proj", q_width, spec.q_rank).pick(shard.of))
    else:
        q = weights.projection("q_proj", q_width, hidden_size).pick(shard.of)
    latent_width, up_width = spec.kv_rank + spec.rope_dim, spec.nope_dim + spec.value_dim
    latent = weights.projection("kv_a_proj_with_mqa", latent_width, hidden_size, bias)
    up = weights.matrix("kv_b_proj", spec.heads * up_width, spec.kv_rank)
    key_up, value_up = shard.of(up.unflatten(0, (spec.heads, -1))).tensor_split([spec.nope_dim], 1)
    out = weights.projection("o_proj", hidden_size, spec.heads * spec.value_dim, bias)
    return ops.MlaAttention(
        norm=norm,
        down=weights.pack_joined([q, latent]),
        latent_norm=weights.norm("kv_a_layernorm", spec.kv_rank, _LATENT_NORM_EPS),
        key_up=weights.pack_unquantised(key_up.mT),
        value_up=weights.pack_unquantised(value_up),
        out=weights.pack_by_inputs(out),
        cache=cache,
        heads=spec.heads // shard.count,
        scale=scale,
        rotary=rotary,
        q_norm=q_norm,
        q_up=q_up,
    )


def _unpaired(rotary: Rotary, size: int) -> InputError:
    pairs = len(rotary.frequencies)
    message = f"The config rotates {pairs} pairs of numbers in a head that has {size} to rotate."
    return InputError(message, field="model")


def _half_of_each_head(head_dim: int, half: int, outputs: Tensor) -> Tensor:
    """A gated layer stores each head's query followed by its gate."""
    return outputs.unflatten(0, (-1, 2, head_dim))[:, half].flatten(0, 1)
