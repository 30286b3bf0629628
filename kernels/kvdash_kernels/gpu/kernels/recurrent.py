"""The recurrent steps. A program keeps a slice of a chunk's state in registers for all its tokens.

A convolution's state is [taps - 1, channels], a scan's [heads, head_dim, key_dim]. Both give
float32.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from kvdash_kernels.gpu.batch import DeviceBatch
from kvdash_kernels.gpu.kernels.tiles import padded
from kvdash_kernels.ops import GatedDeltaNet, Mamba2Mixer, Recurrent
from kvdash_kernels.paging import Region
from kvdash_kernels.weights import Convolution

_CHANNELS_A_PROGRAM = 128
_PROMPT_TILE_TOKENS = 8
_STATE_TILE_NUMBERS = 2048


def convolve(x: Tensor, convolution: Convolution, region: Region, step: DeviceBatch) -> Tensor:
    taps, channels = convolution.weight.shape
    out = x.new_empty(x.shape, dtype=torch.float32)
    _convolve[(step.chunks, triton.cdiv(channels, _CHANNELS_A_PROGRAM))](
        *_state_arguments(region, step), x, x.stride(0), convolution.weight, convolution.bias,
        out, taps, channels, triton.next_power_of_2(taps),
        1 if len(x) == step.chunks else _PROMPT_TILE_TOKENS, _CHANNELS_A_PROGRAM,
    )  # fmt: skip
    return out


def mamba_scan(convolved: Tensor, dt: Tensor, op: Mamba2Mixer, step: DeviceBatch) -> Tensor:
    """From [x | B | C] and the raw dt to y, [tokens, heads * head_dim]."""
    return _launch_scan(convolved, dt, op, op.groups, op.state_dim, step, op.skip, *map(float, op.dt_limits))


def delta_scan(convolved: Tensor, gates: Tensor, op: GatedDeltaNet, step: DeviceBatch) -> Tensor:
    """From [q | k | v] and the raw [b | a] to y, [tokens, heads * head_dim]."""
    return _launch_scan(convolved, gates, op, op.key_heads, op.key_dim, step, None, None, None)


def _launch_scan(
    convolved: Tensor,
    gates: Tensor,
    op: Recurrent,
    groups: int,
    key_dim: int,
    step: DeviceBatch,
    *mamba: object,
) -> Tensor:
    out = convolved.new_empty(len(convolved), op.heads * op.head_dim)
    rows = max(1, min(padded(op.head_dim), _STATE_TILE_NUMBERS // padded(key_dim)))
    _scan[(step.chunks, op.heads, triton.cdiv(op.head_dim, rows))](
        *_state_arguments(op.scan_state, step), convolved, gates, gates.stride(0), op.decay,
        op.dt_bias, *mamba, out, op.heads, op.head_dim, groups, key_dim, rows,
    )  # fmt: skip
    return out


def _state_arguments(region: Region, step: DeviceBatch) -> tuple[Any, ...]:
    blocks, tables = step.pool.blocks.view(region.dtype), step.state_tables
    offset = region.offset_bytes // region.dtype.itemsize
    return blocks, tables, tables.stride(0), offset, blocks.shape[1], step.starts, step.positions


@triton.jit
def _convolve(
    blocks, tables, table_stride, offset, BLOCK_NUMBERS: tl.constexpr, starts, positions,
    x, stride, weight, bias, out, TAPS: tl.constexpr, CHANNELS: tl.constexpr,
    TAPS_SIDE: tl.constexpr, TOKENS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    first_row, count, position, table = _read_chunk(starts, positions, tables, table_stride)
    channels = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    held, inputs = channels < CHANNELS, x + first_row * stride + channels
    # Where token 0 would lie in the state, whose rows are the tokens before it.
    origin = offset + (TAPS - 1) * CHANNELS + channels
    for first in range(0, count, TOKENS):
        tokens = first + tl.arange(0, TOKENS)[:, None]
        live = held & (tokens < count)
        y = 0.0 if bias is None else tl.load(bias + channels, held, 0)
        for tap in tl.static_range(TAPS):
            earlier = tokens + (tap + 1 - TAPS)
            past = _input(inputs, stride, earlier, live, position, blocks, table, origin, CHANNELS, BLOCK_NUMBERS)
            y += past * tl.load(weight + tap * CHANNELS + channels, held, 0)
        tl.store(out + (first_row + tokens) * CHANNELS + channels, y * tl.sigmoid(y), live)

    back = tl.arange(0, TAPS_SIDE)[:, None] + (1 - TAPS)
    kept = held & (back < 0) & (position >= 0)
    state = _input(inputs, stride, count + back, kept, position, blocks, table, origin, CHANNELS, BLOCK_NUMBERS)
    tl.debug_barrier()
    tl.store(_find_state(blocks, table, origin + back * CHANNELS, kept, BLOCK_NUMBERS), state, kept)


@triton.jit
def _input(
    inputs, stride, tokens, live, position, blocks, table, origin, CHANNELS: tl.constexpr, BLOCK_NUMBERS: tl.constexpr
):
    """The inputs at some of a chunk's tokens. Those before token 0 come from the state."""
    stored = live & (tokens < 0) & (position > 0)
    places = _find_state(blocks, table, origin + tokens * CHANNELS, stored, BLOCK_NUMBERS)
    old = tl.load(places, stored, 0).to(tl.float32)
    new = tl.load(inputs + tokens.to(tl.int64) * stride, live & (tokens >= 0), 0)
    return old + new.to(tl.float32)


@triton.jit
def _scan(
    blocks, tables, table_stride, offset, BLOCK_NUMBERS: tl.constexpr, starts, positions,
    convolved, gates, gates_stride, decays, dt_biases, skips, dt_least, dt_most, out,
    HEADS: tl.constexpr, DIM: tl.constexpr, GROUPS: tl.constexpr, KEY_DIM: tl.constexpr,
    ROWS: tl.constexpr,
):  # fmt: skip
    """Mamba-2 if `skips` is given, with B, C and x as key, query and value; else the delta rule."""
    first_row, count, position, table = _read_chunk(starts, positions, tables, table_stride)
    head, dims = tl.program_id(1), tl.program_id(2) * ROWS + tl.arange(0, ROWS)
    keys = tl.arange(0, padded(KEY_DIM))
    values, group_keys = head * DIM + dims, head // (HEADS // GROUPS) * KEY_DIM + keys
    held = (dims < DIM)[:, None] & (keys < KEY_DIM)[None, :] & (position >= 0)
    places = _find_state(blocks, table, offset + values[:, None] * KEY_DIM + keys[None, :], held, BLOCK_NUMBERS)
    state = tl.load(places, held & (position > 0), 0).to(tl.float32)
    decay, dt_bias = tl.load(decays + head), tl.load(dt_biases + head)
    VALUES: tl.constexpr = HEADS * DIM
    KEYS: tl.constexpr = GROUPS * KEY_DIM
    for token in tl.range(0, count, num_stages=3):
        row = first_row + token
        inputs, gate = convolved + row * (VALUES + 2 * KEYS), gates + row * gates_stride + head
        if skips is not None:
            v = tl.load(inputs + values, dims < DIM, 0)
            k = tl.load(inputs + VALUES + group_keys, keys < KEY_DIM, 0)
            q = tl.load(inputs + VALUES + KEYS + group_keys, keys < KEY_DIM, 0)
            dt = _softplus(tl.load(gate).to(tl.float32) + dt_bias)
            dt = tl.minimum(tl.maximum(dt, dt_least), dt_most)
            state = state * tl.exp(dt * decay) + (v * dt)[:, None] * k[None, :]
            y = tl.sum(state * q[None, :], 1) + v * tl.load(skips + head)
        else:
            q = _unit(tl.load(inputs + group_keys, keys < KEY_DIM, 0))
            k = _unit(tl.load(inputs + KEYS + group_keys, keys < KEY_DIM, 0))
            v = tl.load(inputs + 2 * KEYS + values, dims < DIM, 0)
            state *= tl.exp(decay * _softplus(tl.load(gate + HEADS).to(tl.float32) + dt_bias))
            error = (v - tl.sum(state * k[None, :], 1)) * tl.sigmoid(tl.load(gate).to(tl.float32))
            state += error[:, None] * k[None, :]
            y = tl.sum(state * q[None, :], 1) * KEY_DIM**-0.5
        tl.store(out + row * VALUES + values, y, dims < DIM)
    tl.debug_barrier()
    tl.store(places, state, held)


@triton.jit
def _read_chunk(starts, positions, tables, table_stride):
    """This program's chunk: its first row, number of tokens, first position and table."""
    chunk = tl.program_id(0)
    first_row = tl.load(starts + chunk)
    count = tl.load(starts + chunk + 1) - first_row
    return first_row.to(tl.int64), count, tl.load(positions + first_row), tables + chunk * table_stride


@triton.jit
def _find_state(blocks, table, places, live, BLOCK_NUMBERS: tl.constexpr):
    block = tl.load(table + places // BLOCK_NUMBERS, live, 0).to(tl.int64)
    return blocks + block * BLOCK_NUMBERS + places % BLOCK_NUMBERS


@triton.jit
def _softplus(x):
    # Triton has no log1p, and 1 + small loses the digits of the small steps of long memories.
    small = tl.exp(-tl.abs(x))
    return tl.maximum(x, 0.0) + tl.where(small < 0.01, small * (1 - small * (0.5 - small / 3)), tl.log(1 + small))


@triton.jit
def _unit(x):
    return x * tl.rsqrt(tl.sum(x * x) + 1e-6)
