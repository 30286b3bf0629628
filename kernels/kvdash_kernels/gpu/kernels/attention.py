"""Paged attention, for prompts and decodes, grouped heads and latents. It reads blocks in place.

A program takes one work item (see `split_kv`), one KV head, and a tile of the item's (token, query
head) pairs, so the heads of a GQA group share each load. A second kernel merges a context's splits.
"""

import math
from dataclasses import dataclass

import torch
import triton
import triton.language as tl
from torch import Tensor

from kvdash_kernels.gpu.batch import DeviceBatch
from kvdash_kernels.gpu.kernels.cache import find_entries, layer_cache
from kvdash_kernels.gpu.kernels.tiles import from_fp8, load_rows, padded, store_rows
from kvdash_kernels.gpu.properties import GpuProperties
from kvdash_kernels.gpu.split_kv import ITEM_NUMBERS, PREFILL_ITEM_TOKENS
from kvdash_kernels.ops import AnyAttention, PagedAttention

_LOG2_E = math.log2(math.e)
_MERGE_TILE_NUMBERS = 4096
_ITEM_NUMBERS = tl.constexpr(ITEM_NUMBERS)
# Below any score, yet finite, so that a row with no key yet subtracts no infinity from another.
_FLOOR = tl.constexpr(-1e30)


@dataclass(frozen=True)
class _Tile:
    rows: int
    keys: int
    warps: int
    stages: int


def attend(q: Tensor, q_rope: Tensor | None, op: AnyAttention, step: DeviceBatch) -> Tensor:
    """[tokens, heads, dim] to the same. With `q_rope`, the cached latent is both key and value."""
    heads, dim = q.shape[1:]
    kv_heads, window, cap = (
        (op.kv_heads, op.window_tokens, op.soft_cap) if isinstance(op, PagedAttention) else (1, 0, 0)
    )
    group, second_dim = heads // kv_heads, dim if q_rope is None else q_rope.shape[2]
    out, cache = torch.empty_like(q), layer_cache(step.pool, op.cache)
    table = step.tables[op.cache.group]

    def launch(items: Tensor, item_tokens: int, partials: Tensor | None, log_sums: Tensor | None) -> None:
        tile = _tile(item_tokens * group, dim, q.dtype, step.card)
        tiles = triton.cdiv(item_tokens * group, tile.rows)
        _attend[(len(items) * kv_heads * tiles,)](
            q, q_rope, out, partials, log_sums, cache, cache.stride(0), table, table.stride(0),
            items, step.positions, op.scale * _LOG2_E, cap * _LOG2_E if cap else None,
            window or None, kv_heads, group, dim, second_dim, step.pool.block_size, tiles,
            tile.rows, tile.keys, step.card.converts_fp8,
            num_warps=tile.warps, num_stages=tile.stages,
        )  # fmt: skip

    if len(step.prefill_items):
        launch(step.prefill_items, PREFILL_ITEM_TOKENS, None, None)
    if len(step.first_items):
        partials = q.new_empty(len(step.decode_items), heads, dim, dtype=torch.float32)
        log_sums = partials.new_empty(len(partials), heads)
        launch(step.decode_items, 1, partials, log_sums)
        _merge[(len(step.first_items), heads)](
            partials, log_sums, out, step.decode_items, step.first_items,
            heads, dim, max(1, _MERGE_TILE_NUMBERS // padded(dim)),
        )  # fmt: skip
    return out


def _tile(pairs: int, dim: int, dtype: torch.dtype, card: GpuProperties) -> _Tile:
    """The rows are bounded by the registers that their sums take, and the keys by shared memory."""
    if dtype == torch.float32:
        return _Tile(rows=16, keys=16, warps=4, stages=1)
    is_large = card.shared_bytes >= 160 << 10
    rows = max(16, min(128, padded(pairs), (16384 if is_large else 8192) // padded(dim)))
    keys = max(16, min(64, (8192 if is_large else 4096) // padded(dim)))
    return _Tile(rows, keys, warps=8 if rows * padded(dim) > 8192 else 4, stages=5)


@triton.jit
def _attend(
    queries, rope_queries, out, partials, log_sums, cache, block_stride, table, table_stride,
    items, positions, scale, soft_cap, window, KV_HEADS: tl.constexpr, GROUP: tl.constexpr,
    DIM: tl.constexpr, SECOND_DIM: tl.constexpr, BLOCK_SIZE: tl.constexpr, TILES: tl.constexpr,
    ROWS: tl.constexpr, KEYS: tl.constexpr, CONVERTS_FP8: tl.constexpr,
):  # fmt: skip
    """Scores are in powers of two: `scale` and `soft_cap` include log2(e)."""
    program = tl.program_id(0)
    item, kv_head = program // (KV_HEADS * TILES), program // TILES % KV_HEADS
    first_pair = program % TILES * ROWS
    first_row, count, chunk, split, splits = _read_item(items, item)
    if first_pair >= count * GROUP:
        return
    pairs = first_pair + tl.arange(0, ROWS)
    live = pairs < count * GROUP
    rows, head = first_row + pairs // GROUP, kv_head * GROUP + pairs % GROUP
    places = rows.to(tl.int64) * (KV_HEADS * GROUP) + head
    position = tl.load(positions + rows, live, -1)
    q = load_rows(queries + places * DIM, live, DIM)
    if rope_queries is not None:
        q_rope = load_rows(rope_queries + places * SECOND_DIM, live, SECOND_DIM)

    oldest, end = 0, tl.max(position) + 1
    if window is not None:
        oldest = tl.maximum(tl.load(positions + first_row + first_pair // GROUP) - window + 1, 0)
    span = tl.cdiv(end - oldest, splits * KEYS) * KEYS
    start = oldest + split * span
    stop = tl.minimum(start + span, end)

    table += chunk * table_stride
    best, total = tl.full([ROWS], _FLOOR, tl.float32), tl.full([ROWS], 0, tl.float32)
    y = tl.full([ROWS, padded(DIM)], 0, tl.float32)
    for first_key in range(start, stop, KEYS):
        seen = first_key + tl.arange(0, KEYS)
        held = seen < stop
        entries = find_entries(cache, block_stride, table, kv_head, seen, held, BLOCK_SIZE, DIM + SECOND_DIM)
        keys = _load_cached(entries, held, DIM, q.dtype, CONVERTS_FP8)
        values = _load_cached(entries + DIM, held, SECOND_DIM, q.dtype, CONVERTS_FP8)
        scores = tl.dot(q, tl.trans(keys), input_precision="ieee")
        if rope_queries is not None:
            scores = tl.dot(q_rope, tl.trans(values), scores, input_precision="ieee")
            values = keys
        scores *= scale
        if soft_cap is not None:
            scores = soft_cap * (2 * tl.sigmoid(2 / soft_cap * scores) - 1)
        # A split ends on a whole tile or at the newest token, so no key past `stop` is visible.
        visible = seen[None, :] <= position[:, None]
        if window is not None:
            visible &= seen[None, :] > position[:, None] - window
        scores = tl.where(visible, scores, float("-inf"))
        new_best = tl.maximum(best, tl.max(scores, 1))
        weights, kept = tl.exp2(scores - new_best[:, None]), tl.exp2(best - new_best)
        y = tl.dot(weights.to(q.dtype), values, y * kept[:, None], input_precision="ieee")
        best, total = new_best, total * kept + tl.sum(weights, 1)

    # The best key weighs 1, so this changes only the rows that saw none.
    total = tl.maximum(total, 1.0)
    y /= total[:, None]
    store_rows(out + places * DIM, live & (splits == 1), y, DIM)
    if partials is not None:
        slots = item.to(tl.int64) * (KV_HEADS * GROUP) + head
        store_rows(partials + slots * DIM, live & (splits > 1), y, DIM)
        tl.store(log_sums + slots, best + tl.log2(total), live)


@triton.jit
def _merge(partials, log_sums, out, items, first_items, HEADS: tl.constexpr, DIM: tl.constexpr, SPLITS: tl.constexpr):
    item, head = tl.load(first_items + tl.program_id(0)), tl.program_id(1)
    row, _, _, _, splits = _read_item(items, item)
    if splits == 1:
        return
    best, total = tl.full([1], _FLOOR, tl.float32), tl.full([1], 0, tl.float32)
    y = tl.full([padded(DIM)], 0, tl.float32)
    for first_split in range(0, splits, SPLITS):
        split = first_split + tl.arange(0, SPLITS)
        slots = (item + split).to(tl.int64) * HEADS + head
        log_sum = tl.load(log_sums + slots, split < splits, _FLOOR)
        new_best = tl.maximum(best, tl.max(log_sum))
        weights, kept = tl.exp2(log_sum - new_best), tl.exp2(best - new_best)
        y = y * kept + tl.sum(weights[:, None] * load_rows(partials + slots * DIM, split < splits, DIM), 0)
        best, total = new_best, total * kept + tl.sum(weights)
    columns = tl.arange(0, padded(DIM))
    tl.store(out + (row.to(tl.int64) * HEADS + head) * DIM + columns, y / total, columns < DIM)


@triton.jit
def _read_item(items, index):
    item = items + index * _ITEM_NUMBERS
    return tl.load(item), tl.load(item + 1), tl.load(item + 2), tl.load(item + 3), tl.load(item + 4)


@triton.jit
def _load_cached(entries, held, WIDTH: tl.constexpr, dtype: tl.constexpr, CONVERTS_FP8: tl.constexpr):
    x = load_rows(entries, held, WIDTH)
    if x.dtype == tl.uint8:
        x = from_fp8(x, CONVERTS_FP8)
    return x.to(dtype)
