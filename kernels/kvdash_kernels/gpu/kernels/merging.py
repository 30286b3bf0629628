"""Merges the attention over the parts of a decode's context, each weighed by its sum of weights."""

import triton
import triton.language as tl
from torch import Tensor

from kvdash_kernels.gpu.batch import DeviceBatch
from kvdash_kernels.gpu.kernels.tiles import load_rows, padded
from kvdash_kernels.gpu.split_kv import ITEM_NUMBERS

# Below any score, yet finite, so that a row with no key yet subtracts no infinity from another.
FLOOR = tl.constexpr(-1e30)
_TILE_NUMBERS = 4096
_ITEM_NUMBERS = tl.constexpr(ITEM_NUMBERS)


def merge_parts(partials: Tensor, log_sums: Tensor, out: Tensor, step: DeviceBatch, shares_prefixes: bool) -> None:
    """From [slots, heads, dim] and the base-2 [slots, heads] into the rows of `out` that have several parts."""
    heads, dim = out.shape[1:]
    _merge[(len(step.decodes), heads)](
        partials, log_sums, out, step.decode_items, step.first_items, step.first_slots if shares_prefixes else None,
        heads, dim, max(1, _TILE_NUMBERS // padded(dim)),
    )  # fmt: skip


@triton.jit
def _merge(
    partials, log_sums, out, items, first_items, first_slots,
    HEADS: tl.constexpr, DIM: tl.constexpr, PARTS: tl.constexpr,
):  # fmt: skip
    """A decode's parts are its own splits, and then those of the prefixes that it shares."""
    decode, head = tl.program_id(0), tl.program_id(1)
    item = tl.load(first_items + decode)
    row, _, _, _, _, _, splits = read_item(items, item)
    parts, shared_slot = splits, 0
    if first_slots is not None:
        shared_slot = tl.load(first_slots + decode)
        parts += tl.load(first_slots + decode + 1) - shared_slot
    if parts == 1:
        return
    best, total = tl.full([1], FLOOR, tl.float32), tl.full([1], 0, tl.float32)
    y = tl.full([padded(DIM)], 0, tl.float32)
    for first_part in range(0, parts, PARTS):
        part = first_part + tl.arange(0, PARTS)
        slots = (part + tl.where(part < splits, item, shared_slot - splits)).to(tl.int64) * HEADS + head
        log_sum = tl.load(log_sums + slots, part < parts, FLOOR)
        new_best = tl.maximum(best, tl.max(log_sum))
        weights, kept = tl.exp2(log_sum - new_best), tl.exp2(best - new_best)
        y = y * kept + tl.sum(weights[:, None] * load_rows(partials + slots * DIM, part < parts, DIM), 0)
        best, total = new_best, total * kept + tl.sum(weights)
    columns = tl.arange(0, padded(DIM))
    tl.store(out + (row.to(tl.int64) * HEADS + head) * DIM + columns, y / total, columns < DIM)


@triton.jit
def read_item(items, index):
    item = items + index * _ITEM_NUMBERS
    row, count, chunk = tl.load(item), tl.load(item + 1), tl.load(item + 2)
    return row, count, chunk, tl.load(item + 3), tl.load(item + 4), tl.load(item + 5), tl.load(item + 6)
