"""The causal convolution of a recurrent layer. Its state is [taps - 1, channels]."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from kvdash_kernels.gpu.batch import DeviceBatch
from kvdash_kernels.gpu.kernels.state import find_state, read_chunk, state_arguments
from kvdash_kernels.paging import Region
from kvdash_kernels.weights import Convolution

_CHANNELS_A_PROGRAM = 128
_PROMPT_TILE_TOKENS = 8
_PROGRAMS_A_PROMPT = 32


def convolve(x: Tensor, convolution: Convolution, region: Region, step: DeviceBatch) -> Tensor:
    """[tokens, channels] to the same, in float32."""
    taps, channels = convolution.weight.shape
    out, taps_side = x.new_empty(x.shape, dtype=torch.float32), triton.next_power_of_2(taps)

    def launch(chunks: Tensor, tile_tokens: int, programs: int) -> None:
        _convolve[(len(chunks), triton.cdiv(channels, _CHANNELS_A_PROGRAM), programs)](
            *state_arguments(region, step), chunks, x, x.stride(0), convolution.weight, convolution.bias,
            out, taps, channels, taps_side, tile_tokens, _CHANNELS_A_PROGRAM,
        )  # fmt: skip

    if len(step.prompts):
        launch(step.prompts, max(_PROMPT_TILE_TOKENS, taps_side), _PROGRAMS_A_PROMPT)
    if len(step.decodes):
        launch(step.decodes, 1, 1)
    return out


@triton.jit
def _convolve(
    blocks, tables, table_stride, offset, BLOCK_NUMBERS: tl.constexpr, starts, positions,
    chunks, x, stride, weight, bias, out, TAPS: tl.constexpr, CHANNELS: tl.constexpr,
    TAPS_SIDE: tl.constexpr, TOKENS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    first_row, count, position, table = read_chunk(chunks, starts, positions, tables, table_stride)
    channels = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    held, inputs = channels < CHANNELS, x + first_row * stride + channels
    # Where token 0 would lie in the state, whose rows are the tokens before it.
    origin = offset + (TAPS - 1) * CHANNELS + channels
    for first in range(tl.program_id(2) * TOKENS, count, tl.num_programs(2) * TOKENS):
        tokens = first + tl.arange(0, TOKENS)[:, None]
        live = held & (tokens < count)
        y = 0.0 if bias is None else tl.load(bias + channels, held, 0)
        for tap in tl.static_range(TAPS):
            earlier = tokens + (tap + 1 - TAPS)
            past = _input(inputs, stride, earlier, live, position, blocks, table, origin, CHANNELS, BLOCK_NUMBERS)
            y += past * tl.load(weight + tap * CHANNELS + channels, held, 0)
        tl.store(out + (first_row + tokens) * CHANNELS + channels, y * tl.sigmoid(y), live)

    # Only the first tile reads the old state, so its program writes the new one.
    back = tl.arange(0, TAPS_SIDE)[:, None] + (1 - TAPS)
    kept = held & (back < 0) & (position >= 0) & (tl.program_id(2) == 0)
    state = _input(inputs, stride, count + back, kept, position, blocks, table, origin, CHANNELS, BLOCK_NUMBERS)
    tl.debug_barrier()
    tl.store(find_state(blocks, table, origin + back * CHANNELS, kept, BLOCK_NUMBERS), state, kept)


@triton.jit
def _input(
    inputs, stride, tokens, live, position, blocks, table, origin, CHANNELS: tl.constexpr, BLOCK_NUMBERS: tl.constexpr
):
    """The inputs at some of a chunk's tokens. Those before token 0 come from the state."""
    stored = live & (tokens < 0) & (position > 0)
    places = find_state(blocks, table, origin + tokens * CHANNELS, stored, BLOCK_NUMBERS)
    old = tl.load(places, stored, 0).to(tl.float32)
    new = tl.load(inputs + tokens.to(tl.int64) * stride, live & (tokens >= 0), 0)
    return old + new.to(tl.float32)
