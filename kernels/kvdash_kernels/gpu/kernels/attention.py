"""Paged attention, for prompts and decodes, grouped heads and latents. It reads blocks in place.

A program takes one work item (see `split_kv`), one KV head, and a tile of the item's (token, query
head) pairs, so the heads of a GQA group share each load.
"""

import math
from dataclasses import dataclass

import torch
import triton
import triton.language as tl
from torch import Tensor

from kvdash_kernels.gpu.batch import DeviceBatch
from kvdash_kernels.gpu.kernels.cache import find_entries, layer_cache
from kvdash_kernels.gpu.kernels.merging import FLOOR, merge_parts, read_item
from kvdash_kernels.gpu.kernels.tiles import from_fp8, from_fp8_pairs, load_rows, padded, store_rows
from kvdash_kernels.gpu.properties import GpuProperties
from kvdash_kernels.gpu.split_kv import PREFILL_ITEM_TOKENS
from kvdash_kernels.ops import AnyAttention

_LOG2_E = math.log2(math.e)
_LARGEST_HALF = tl.constexpr(65504.0)


@dataclass(frozen=True)
class _Tile:
    rows: int
    keys: int
    warps: int
    stages: int


def attend(q: Tensor, q_rope: Tensor | None, op: AnyAttention, step: DeviceBatch) -> Tensor:
    """[tokens, heads, dim] to the same, but for the rows that are left to a fused kernel.

    With `q_rope`, the cached latent is both key and value.
    """
    heads, dim = q.shape[1:]
    out, cache, table = torch.empty_like(q), layer_cache(step.pool, op.cache), step.tables[op.cache.group]
    group, cap = heads // op.kv_heads, op.soft_cap * _LOG2_E if op.soft_cap else None
    can_pair = cache.dtype == torch.uint8 and q.dtype != torch.float32 and q_rope is None and dim % 32 == 0

    def launch(items: Tensor, item_rows: int, *results: Tensor | None, members: Tensor | None = None) -> None:
        fp8_pairs = can_pair and item_rows == 1
        tile = _tile(item_rows * group, dim, q.dtype, fp8_pairs, step.card)
        tiles = triton.cdiv(item_rows * group, tile.rows)
        _attend[(len(items) * op.kv_heads * tiles,)](
            q, q_rope, *results, cache, cache.stride(0), table, table.stride(0),
            items, members, step.positions, op.scale * _LOG2_E, cap, op.window_tokens or None,
            op.kv_heads, group, dim, op.entry_numbers - dim, step.pool.block_size, tiles,
            tile.rows, tile.keys, step.card.converts_fp8, fp8_pairs,
            num_warps=tile.warps, num_stages=tile.stages,
        )  # fmt: skip

    if len(prefill_items := step.short_prefill_items if op in step.fused else step.prefill_items):
        launch(prefill_items, PREFILL_ITEM_TOKENS, out, None, None)
    if not len(step.decodes):
        return out
    shares = len(step.shared_items) > 0 and not op.window_tokens
    partials = q.new_empty(len(step.decode_items) + shares * len(step.members), heads, dim, dtype=torch.float32)
    log_sums = partials.new_empty(len(partials), heads)
    launch(step.decode_items, 1, out, partials, log_sums)
    if shares:
        launch(step.shared_items, step.shared_item_rows, None, partials, log_sums, members=step.members)
    merge_parts(partials, log_sums, out, step, shares)
    return out


def _tile(pairs: int, dim: int, dtype: torch.dtype, fp8_pairs: bool, card: GpuProperties) -> _Tile:
    """The rows are bounded by the registers that their sums take, and the keys by shared memory."""
    if dtype == torch.float32:
        return _Tile(rows=16, keys=16, warps=4, stages=1)
    rows = max(16, min(128, padded(pairs), (16384 if card.is_large else 8192) // padded(dim)))
    keys = max(16, min(64, (8192 if card.is_large else 4096) // padded(dim)))
    return _Tile(rows, keys * (1 + fp8_pairs), warps=8 if rows * padded(dim) > 8192 else 4, stages=5)


@triton.jit
def _attend(
    queries, rope_queries, out, partials, log_sums, cache, block_stride, table, table_stride,
    items, members, positions, scale, soft_cap, window, KV_HEADS: tl.constexpr, GROUP: tl.constexpr,
    DIM: tl.constexpr, SECOND_DIM: tl.constexpr, BLOCK_SIZE: tl.constexpr, TILES: tl.constexpr,
    ROWS: tl.constexpr, KEYS: tl.constexpr, CONVERTS_FP8: tl.constexpr, FP8_PAIRS: tl.constexpr,
):  # fmt: skip
    """Scores are in powers of two: `scale` and `soft_cap` include log2(e).

    With `FP8_PAIRS`, an fp8 cache is read two columns at a time, and the even and the odd columns have
    their own products. Tensor cores are fed 16-bit numbers in half the instructions that bytes take.
    """
    program = tl.program_id(0)
    item, kv_head = program // (KV_HEADS * TILES), program // TILES % KV_HEADS
    first_pair = program % TILES * ROWS
    first_row, count, chunk, oldest, end, split, splits = read_item(items, item)
    if first_pair >= count * GROUP:
        return
    pairs = first_pair + tl.arange(0, ROWS)
    live = pairs < count * GROUP
    rows, head = first_row + pairs // GROUP, kv_head * GROUP + pairs % GROUP
    slot = item
    if members is not None:
        slot = tl.load(members + 2 * rows + 1, live, 0) + split
        rows = tl.load(members + 2 * rows, live, 0)
    places = rows.to(tl.int64) * (KV_HEADS * GROUP) + head
    position = tl.minimum(tl.load(positions + rows, live, -1), end - 1)
    q = _load_queries(queries + places * DIM, live, DIM, cache)
    if rope_queries is not None:
        q_rope = _load_queries(rope_queries + places * SECOND_DIM, live, SECOND_DIM, cache)

    end, is_whole = tl.max(position) + 1, splits == 1
    if window is not None:
        oldest = tl.maximum(tl.load(positions + first_row + first_pair // GROUP) - window + 1, 0)
    elif partials is None:
        oldest = 0  # A prompt's items start there, and as a constant it shortens the loop.
    else:
        is_whole &= oldest == 0
    span = tl.cdiv(end - oldest, splits * KEYS) * KEYS
    start = oldest + split * span
    stop = tl.minimum(start + span, end)

    table += chunk * table_stride
    best, total = tl.full([ROWS], FLOOR, tl.float32), tl.full([ROWS], 0, tl.float32)
    y = tl.full([ROWS, padded(DIM) // (1 + FP8_PAIRS)], 0, tl.float32)
    if FP8_PAIRS:
        odd_y = y
        q, odd_q = q.reshape(ROWS, padded(DIM) // 2, 2).split()
    for first_key in range(start, stop, KEYS):
        seen = first_key + tl.arange(0, KEYS)
        held = seen < stop
        entries = find_entries(cache, block_stride, table, kv_head, seen, held, BLOCK_SIZE, DIM + SECOND_DIM)
        if FP8_PAIRS:
            keys, odd_keys = _load_fp8_pairs(entries, held, DIM, CONVERTS_FP8)
            values, odd_values = _load_fp8_pairs(entries + DIM, held, DIM, CONVERTS_FP8)
        else:
            keys = _load_cached(entries, held, DIM, q.dtype, CONVERTS_FP8)
            values = _load_cached(entries + DIM, held, SECOND_DIM, q.dtype, CONVERTS_FP8)
        scores = tl.dot(q, tl.trans(keys), input_precision="ieee")
        if FP8_PAIRS:
            scores = tl.dot(odd_q, tl.trans(odd_keys), scores)
        if rope_queries is not None:
            scores = tl.dot(q_rope, tl.trans(values), scores, input_precision="ieee")
            values = keys
        scores *= scale
        if soft_cap is not None:
            scores = soft_cap * (2 * tl.sigmoid(2 / soft_cap * scores) - 1)
        # A split ends on a whole tile or at the item's end, so no key past `stop` is visible.
        visible = seen[None, :] <= position[:, None]
        if window is not None:
            visible &= seen[None, :] > position[:, None] - window
        scores = tl.where(visible, scores, float("-inf"))
        new_best = tl.maximum(best, tl.max(scores, 1))
        weights, kept = tl.exp2(scores - new_best[:, None]), tl.exp2(best - new_best)
        y = tl.dot(weights.to(q.dtype), values, y * kept[:, None], input_precision="ieee")
        if FP8_PAIRS:
            odd_y = tl.dot(weights.to(q.dtype), odd_values, odd_y * kept[:, None])
        best, total = new_best, total * kept + tl.sum(weights, 1)

    # The best key weighs 1, so this changes only the rows that saw none.
    total = tl.maximum(total, 1.0)
    if FP8_PAIRS:
        y = tl.interleave(y, odd_y)
    y /= total[:, None]
    if members is None:
        store_rows(out + places * DIM, live & is_whole, y, DIM)
        live &= ~is_whole
    if partials is not None:
        slots = slot.to(tl.int64) * (KV_HEADS * GROUP) + head
        store_rows(partials + slots * DIM, live, y, DIM)
        tl.store(log_sums + slots, best + tl.log2(total), live)


@triton.jit
def _load_queries(starts, live, WIDTH: tl.constexpr, cache):
    """fp8 becomes float16 in one instruction, and bfloat16 in four. So the queries change, not it."""
    q = load_rows(starts, live, WIDTH)
    if cache.dtype.element_ty == tl.uint8 and q.dtype == tl.bfloat16:
        q = tl.clamp(q.to(tl.float32), -_LARGEST_HALF, _LARGEST_HALF, tl.PropagateNan.ALL).to(tl.float16)
    return q


@triton.jit
def _load_cached(entries, held, WIDTH: tl.constexpr, dtype: tl.constexpr, CONVERTS_FP8: tl.constexpr):
    x = load_rows(entries, held, WIDTH)
    if x.dtype == tl.uint8:
        x = from_fp8(x, CONVERTS_FP8)
    return x.to(dtype)


@triton.jit
def _load_fp8_pairs(entries, held, WIDTH: tl.constexpr, CONVERTS_FP8: tl.constexpr):
    return from_fp8_pairs(load_rows(entries.to(tl.pointer_type(tl.uint16)), held, WIDTH // 2), CONVERTS_FP8)
