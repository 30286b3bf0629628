"""Gathers and scatters blocks, within the device or between it and pinned host memory, on the current stream."""

from collections.abc import Sequence

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

# From this size a block keeps the bus busy for longer than the host takes to ask for the next. The card's copy
# engines then move it, which leaves every processor to the model.
COPY_ENGINE_BYTES = 1 << 20
_PIECE_WORDS = 8192
# Half a megabyte in flight is several times what the bus holds, and takes few processors from the model.
_PROGRAMS_OVER_THE_BUS = 16
_PROGRAMS_ON_THE_DEVICE = 1024


def copy_blocks(source: Tensor, target: Tensor, pairs: Sequence[tuple[int, int]], device: torch.device) -> None:
    listed = np.array(pairs, np.int32).reshape(-1, 2)
    if ((listed < 0) | (listed >= (len(source), len(target)))).any():
        raise IndexError(f"a block to copy lies outside the source's {len(source)} or the target's {len(target)}")
    crosses_bus, block_bytes = source.device != target.device, source.shape[1]
    if crosses_bus and block_bytes >= COPY_ENGINE_BYTES:
        for origin, place in pairs:
            target[place].copy_(source[origin], non_blocking=True)
        return
    word = torch.uint8 if block_bytes % 4 else torch.int32
    words = block_bytes // word.itemsize
    pieces = len(listed) * triton.cdiv(words, _PIECE_WORDS)
    _copy[(min(pieces, _PROGRAMS_OVER_THE_BUS if crosses_bus else _PROGRAMS_ON_THE_DEVICE),)](
        source.view(word), target.view(word), torch.from_numpy(listed).to(device, non_blocking=True), pieces,
        words, _PIECE_WORDS, num_warps=8,
    )  # fmt: skip


@triton.jit(do_not_specialize=["pieces"])
def _copy(source, target, pairs, pieces, WORDS: tl.constexpr, PIECE_WORDS: tl.constexpr):
    PIECES_A_BLOCK: tl.constexpr = (WORDS + PIECE_WORDS - 1) // PIECE_WORDS
    for piece in range(tl.program_id(0), pieces, tl.num_programs(0)):
        pair = pairs + piece // PIECES_A_BLOCK * 2
        words = piece % PIECES_A_BLOCK * PIECE_WORDS + tl.arange(0, PIECE_WORDS)
        numbers = tl.load(source + tl.load(pair).to(tl.int64) * WORDS + words, words < WORDS)
        tl.store(target + tl.load(pair + 1).to(tl.int64) * WORDS + words, numbers, words < WORDS)
