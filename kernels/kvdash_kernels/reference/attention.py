"""Rotation and paged attention. A layer's page is [block_size, kv_heads, key and value]."""

import torch
from torch import Tensor

from kvdash_kernels.paging import Pool, Region
from kvdash_kernels.reference.context import ForwardContext
from kvdash_kernels.weights import Rotary

# Bounds the scores held at once, which would otherwise grow with the square of a prompt.
QUERY_ROWS = 128


def rotate(x: Tensor, rotary: Rotary, positions: Tensor) -> Tensor:
    """x is [tokens, heads, head_dim]."""
    half = len(rotary.frequencies)
    angles = positions[:, None, None].float() * rotary.frequencies
    cos, sin = angles.cos() * rotary.scale, angles.sin() * rotary.scale
    first = slice(0, 2 * half, 2) if rotary.interleaved else slice(0, half)
    second = slice(1, 2 * half, 2) if rotary.interleaved else slice(half, 2 * half)
    turned = x.clone()
    turned[..., first] = x[..., first] * cos - x[..., second] * sin
    turned[..., second] = x[..., second] * cos + x[..., first] * sin
    return turned


def pages(pool: Pool, region: Region, kv_heads: int, width: int) -> Tensor:
    """A view [blocks, block_size, kv_heads, width] of one layer's cache."""
    size_bytes = pool.block_size * kv_heads * width * region.dtype.itemsize
    layer = pool.blocks[:, region.offset_bytes : region.offset_bytes + size_bytes]
    return layer.view(region.dtype).unflatten(1, (pool.block_size, kv_heads, width))


def write_cache(entries: Tensor, region: Region, step: ForwardContext) -> None:
    """entries is [tokens, kv_heads, width]."""
    cache = pages(step.pool, region, *entries.shape[1:])
    largest = torch.finfo(region.dtype).max
    entries = entries.float().clamp(-largest, largest).to(region.dtype)
    for chunk in step.chunks(step.tables[region.group]):
        positions, size = step.positions[chunk.rows], step.pool.block_size
        cache[chunk.table[positions // size], positions % size] = entries[chunk.rows]


def attend(
    q: Tensor,
    cache: Tensor,
    values: slice,
    region: Region,
    step: ForwardContext,
    scale: float,
    window_tokens: int | None = None,
    soft_cap: float | None = None,
) -> Tensor:
    """q is [tokens, heads, key_dim]. A `cache` entry has its key first, its value at `values`."""
    block_size, kv_heads = cache.shape[1:3]
    outputs = []
    for chunk in step.chunks(step.tables[region.group]):
        oldest = max(0, chunk.first_position - window_tokens + 1) if window_tokens else 0
        end = chunk.first_position + chunk.rows.stop - chunk.rows.start
        seen = torch.arange(oldest, end, device=q.device)
        entries = cache[chunk.table[seen // block_size], seen % block_size].float()
        query_rows, position_rows = q[chunk.rows].split(QUERY_ROWS), step.positions[chunk.rows]
        for queries, positions in zip(query_rows, position_rows.split(QUERY_ROWS), strict=True):
            grouped = queries.float().unflatten(1, (kv_heads, -1))
            scores = torch.einsum("qhgd,khd->hgqk", grouped, entries[..., : q.shape[-1]]) * scale
            age = positions[:, None] - seen
            hidden = (age < 0) | (age >= window_tokens) if window_tokens else age < 0
            weights = cap(scores, soft_cap).masked_fill(hidden, -torch.inf).softmax(-1)
            outputs.append(torch.einsum("hgqk,khd->qhgd", weights, entries[..., values]).flatten(1, 2))
    return torch.cat(outputs).to(q.dtype)


def cap(x: Tensor, soft_cap: float | None) -> Tensor:
    return torch.tanh(x / soft_cap) * soft_cap if soft_cap else x
