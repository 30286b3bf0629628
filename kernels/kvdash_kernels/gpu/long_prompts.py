"""Attention for a prompt's long chunk. Its context is copied out of the pool a span at a time."""

import math

import torch
from torch import Tensor

from kvdash_kernels import ops
from kvdash_kernels.gpu import fused_attention
from kvdash_kernels.gpu.batch import DeviceBatch, LongChunk
from kvdash_kernels.gpu.kernels.cache import layer_cache


def attend_long_chunk(q: Tensor, op: ops.AnyAttention, long: LongChunk, step: DeviceBatch) -> Tensor:
    """`q` is the chunk's own [tokens, heads, key_dim], and is not absorbed into a latent."""

    def attend(start: int, stop: int, is_causal: bool) -> fused_attention.Attended:
        entries = _read_cache(op, step, long.chunk, start, stop).to(q.dtype)
        keys, values = _expand(entries[:, 0], op) if isinstance(op, ops.MlaAttention) else entries.chunk(2, 2)
        return step.fused[op](q, keys.contiguous(), values.contiguous(), is_causal, op.scale)

    earlier, span = long.first_position, fused_attention.SPAN_TOKENS
    attended = attend(earlier, earlier + len(q), is_causal=True)
    for start in range(0, earlier, span):
        attended = fused_attention.merge(attended, attend(start, min(start + span, earlier), is_causal=False))
    return attended.y


def _read_cache(op: ops.AnyAttention, step: DeviceBatch, chunk: int, start: int, stop: int) -> Tensor:
    """[tokens, kv_heads, entry], as they are stored."""
    size = step.pool.block_size
    page = op.kv_heads, size, op.entry_numbers
    pages = layer_cache(step.pool, op.cache)[:, : math.prod(page)]
    blocks = step.tables[op.cache.group, chunk, start // size : -(-stop // size)]
    entries = pages[blocks].unflatten(1, page).transpose(1, 2).flatten(0, 1)
    return entries[start % size :][: stop - start].view(op.cache.dtype)


def _expand(entries: Tensor, op: ops.MlaAttention) -> tuple[Tensor, Tensor]:
    """Each head's keys and values, from [tokens, latent and rotated key]."""
    latent, rotated = entries.tensor_split([op.key_up.outputs], 1)
    keys = torch.einsum("tr,hrk->thk", latent, op.key_up.weight)
    values = torch.einsum("tr,hvr->thv", latent, op.value_up.weight)
    return torch.cat([keys, rotated[:, None].expand(-1, op.heads, -1)], 2), values
