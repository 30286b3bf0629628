"""Copies scattered blocks on the current stream, on the device or to and from pinned memory."""

from collections.abc import Sequence
from itertools import chain

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from kvdash_kernels.staging import upload

# From this size a block keeps the bus busy for longer than the host takes to ask for the next. The
# card's copy engines then move it, which leaves every processor to the model.
COPY_ENGINE_BYTES = 1 << 20
_TILE_WORDS = 8192
# Half a megabyte in flight fills the bus several times, and takes few processors from the model.
_PROGRAMS_OVER_THE_BUS = 16
_PROGRAMS_ON_THE_DEVICE = 1024


def copy_blocks(source: Tensor, target: Tensor, pairs: Sequence[tuple[int, int]], device: torch.device) -> None:
    listed = np.fromiter(chain.from_iterable(pairs), np.int32, 2 * len(pairs)).reshape(-1, 2)
    if ((listed < 0) | (listed >= (len(source), len(target)))).any():
        raise IndexError(f"a block lies outside pools of {len(source)} and {len(target)} blocks")
    crosses_bus, block_bytes = source.device != target.device, source.shape[1]
    if crosses_bus and block_bytes >= COPY_ENGINE_BYTES:
        for origin, place in pairs:
            target[place].copy_(source[origin], non_blocking=True)
        return
    word = torch.uint8 if block_bytes % 4 else torch.int32
    words = block_bytes // word.itemsize
    tiles = len(listed) * triton.cdiv(words, _TILE_WORDS)
    _copy[(min(tiles, _PROGRAMS_OVER_THE_BUS if crosses_bus else _PROGRAMS_ON_THE_DEVICE),)](
        source.view(word), target.view(word), upload(listed, device),
        tiles, words, _TILE_WORDS, num_warps=8,
    )  # fmt: skip


@triton.jit(do_not_specialize=["tiles"])
def _copy(source, target, pairs, tiles, WORDS: tl.constexpr, TILE_WORDS: tl.constexpr):
    TILES_A_BLOCK: tl.constexpr = (WORDS + TILE_WORDS - 1) // TILE_WORDS
    for tile in range(tl.program_id(0), tiles, tl.num_programs(0)):
        pair = pairs + tile // TILES_A_BLOCK * 2
        words = tile % TILES_A_BLOCK * TILE_WORDS + tl.arange(0, TILE_WORDS)
        numbers = tl.load(source + tl.load(pair).to(tl.int64) * WORDS + words, words < WORDS)
        tl.store(target + tl.load(pair + 1).to(tl.int64) * WORDS + words, numbers, words < WORDS)
