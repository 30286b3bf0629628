"""Mamba-2 and the gated delta rule. A program keeps a slice of one head's state in registers.

The state is [heads, head_dim, key_dim]. Each token lets it decay, adds `update * key`, and reads it
with a query. In Mamba-2, B and C are the key and the query, and the update is `dt * x`. In the delta
rule, the update is what the state lacks of the value.

A decode takes one such step. A prompt takes a tile of tokens at a time, in matrix products: this is
the chunked form (Dao and Gu, 2024; Yang, Kautz and Hatamizadeh, 2024).
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from kvdash_kernels.gpu.batch import DeviceBatch
from kvdash_kernels.gpu.kernels.state import find_state, read_chunk, state_arguments
from kvdash_kernels.gpu.kernels.tiles import padded
from kvdash_kernels.ops import Mamba2Mixer, Recurrent

_DECODE_STATE_NUMBERS = 2048
_PROMPT_STATE_ROWS = 32
_PROMPT_TILE_TOKENS = 32


def scan(convolved: Tensor, gates: Tensor, op: Recurrent, step: DeviceBatch) -> Tensor:
    """To float32 [tokens, heads * head_dim], from [x | B | C] and dt, or [q | k | v] and [b | a]."""
    if isinstance(op, Mamba2Mixer):
        groups, key_dim, mamba = op.groups, op.state_dim, (op.skip, *map(float, op.dt_limits))
    else:
        groups, key_dim, mamba = op.key_heads, op.key_dim, (None, None, None)
    out = convolved.new_empty(len(convolved), op.heads * op.head_dim)
    precision = "ieee" if gates.dtype == torch.float32 else "tf32"

    def launch(chunks: Tensor, tile_tokens: int, most_rows: int, warps: int) -> None:
        rows = min(padded(op.head_dim), most_rows)
        _scan[(len(chunks), op.heads, triton.cdiv(op.head_dim, rows))](
            *state_arguments(op.scan_state, step), chunks, convolved, gates, gates.stride(0), op.decay,
            op.dt_bias, *mamba, out, op.heads, op.head_dim, groups, key_dim, rows, tile_tokens, precision,
            num_warps=warps, num_stages=2 if step.card.is_large else 1,
        )  # fmt: skip

    if len(step.prompts):
        launch(step.prompts, _PROMPT_TILE_TOKENS, _PROMPT_STATE_ROWS, warps=8)
    if len(step.decodes):
        launch(step.decodes, 1, max(1, _DECODE_STATE_NUMBERS // padded(key_dim)), warps=4)
    return out


@triton.jit
def _scan(
    blocks, tables, table_stride, offset, BLOCK_NUMBERS: tl.constexpr, starts, positions, chunks,
    convolved, gates, gates_stride, decays, dt_biases, skips, dt_least, dt_most, out,
    HEADS: tl.constexpr, DIM: tl.constexpr, GROUPS: tl.constexpr, KEY_DIM: tl.constexpr,
    ROWS: tl.constexpr, TOKENS: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    """Mamba-2 if `skips` is given, and else the delta rule."""
    first_row, count, position, table = read_chunk(chunks, starts, positions, tables, table_stride)
    head, dims = tl.program_id(1), tl.program_id(2) * ROWS + tl.arange(0, ROWS)
    keys = tl.arange(0, padded(KEY_DIM))
    values, group_keys = head * DIM + dims, head // (HEADS // GROUPS) * KEY_DIM + keys
    held = (dims < DIM)[:, None] & (keys < KEY_DIM)[None, :] & (position >= 0)
    numbers = offset + values[:, None] * KEY_DIM + keys[None, :]
    state = tl.load(find_state(blocks, table, numbers, held, BLOCK_NUMBERS), held & (position > 0), 0).to(tl.float32)
    decay, dt_bias = tl.load(decays + head), tl.load(dt_biases + head)
    VALUES: tl.constexpr = HEADS * DIM
    KEYS: tl.constexpr = GROUPS * KEY_DIM
    for first in range(0, count, TOKENS):
        # One token's inputs are numbers and vectors, and a tile's are columns and matrices.
        tokens = first if TOKENS == 1 else first + tl.arange(0, TOKENS)[:, None]
        rows, live = first_row + tokens, tokens < count
        inputs, gate = convolved + rows * (VALUES + 2 * KEYS), gates + rows * gates_stride + head
        has_key, has_value = live & (keys < KEY_DIM), live & (dims < DIM)
        if skips is not None:
            v = tl.load(inputs + values, has_value, 0)
            k = tl.load(inputs + VALUES + group_keys, has_key, 0)
            q = tl.load(inputs + VALUES + KEYS + group_keys, has_key, 0)
            dt = _softplus(tl.load(gate, live, 0).to(tl.float32) + dt_bias)
            dt = tl.minimum(tl.maximum(dt, dt_least), dt_most)
            strength, skipped = dt, v * tl.load(skips + head)
        else:
            q = _unit(tl.load(inputs + group_keys, has_key, 0)) * KEY_DIM**-0.5
            k = _unit(tl.load(inputs + KEYS + group_keys, has_key, 0))
            v = tl.load(inputs + 2 * KEYS + values, has_value, 0)
            dt = _softplus(tl.load(gate + HEADS, live, 0).to(tl.float32) + dt_bias)
            strength, skipped = tl.sigmoid(tl.load(gate, live, 0).to(tl.float32)), 0.0
        log_decay = tl.where(live, dt * decay, 0.0)
        if TOKENS == 1:
            y, state = _advance_token(state, q, k, v, log_decay, strength, skips is None)
        else:
            y, state = _advance_tile(state, q, k, v, log_decay, strength, skips is None, PRECISION)
        tl.store(out + rows * VALUES + values, y + skipped, has_value)
    tl.debug_barrier()
    tl.store(find_state(blocks, table, numbers, held, BLOCK_NUMBERS), state, held)


@triton.jit
def _advance_token(state, q, k, v, log_decay, strength, IS_DELTA: tl.constexpr):
    """What the query reads, and the new state."""
    state *= tl.exp(log_decay)
    if IS_DELTA:
        v -= tl.sum(state * k[None, :], 1)
    state += (v * strength)[:, None] * k[None, :]
    return tl.sum(state * q[None, :], 1), state


@triton.jit
def _advance_tile(state, q, k, v, log_decay, strength, IS_DELTA: tl.constexpr, PRECISION: tl.constexpr):
    """The same with a row for each token. A row whose key and `log_decay` are zero changes nothing."""
    tokens = tl.arange(0, q.shape[0])
    visible = tokens[:, None] >= tokens[None, :]
    # Not `tl.cumsum`: on a column, it aborts the compiler of Triton 3.6.
    since_start = tl.sum(tl.where(visible, tl.trans(log_decay), 0.0), 1, keep_dims=True)
    in_all = tl.sum(log_decay)
    gaps = tl.where(visible, since_start - tl.trans(since_start), float("-inf"))
    kept, kept_between = tl.exp(since_start), tl.exp(gaps)
    if IS_DELTA:
        # Each update lacks what the earlier ones have added, which is a triangular system.
        overlaps = tl.dot(k, tl.trans(k), input_precision=PRECISION) * kept_between * strength
        lacking = v - kept * tl.dot(k, tl.trans(state), input_precision=PRECISION)
        inverse = _invert_triangle(overlaps, q.shape[0], PRECISION)
        updates = tl.dot(inverse, lacking * strength, input_precision=PRECISION)
    else:
        updates = v * strength
    scores = tl.dot(q, tl.trans(k), input_precision=PRECISION) * kept_between
    y = kept * tl.dot(q, tl.trans(state), input_precision=PRECISION)
    y = tl.dot(scores, updates, y, input_precision=PRECISION)
    updates *= tl.exp(in_all - since_start)
    return y, tl.dot(tl.trans(updates), k, state * tl.exp(in_all), input_precision=PRECISION)


@triton.jit
def _invert_triangle(matrix, SIDE: tl.constexpr, PRECISION: tl.constexpr):
    """The inverse of ones on the diagonal and `matrix` below it, in blocks that double in size.

    A series of powers takes as many products, but loses every digit where keys repeat.
    """
    rows, columns = tl.arange(0, SIDE)[:, None], tl.arange(0, SIDE)[None, :]
    below, differing_bits = tl.where(rows > columns, matrix, 0.0), rows ^ columns
    inverse = tl.where(rows == columns, 1.0, tl.where(differing_bits == 1, -below, 0.0))
    for level in tl.static_range(1, _log2(SIDE)):
        corners = tl.where(differing_bits >> level == 1, below, 0.0)
        half_solved = tl.dot(corners, inverse, input_precision=PRECISION)
        inverse -= tl.dot(inverse, half_solved, input_precision=PRECISION)
    return inverse


@triton.constexpr_function
def _log2(power_of_two):
    return power_of_two.bit_length() - 1


@triton.jit
def _softplus(x):
    # Triton has no log1p, and 1 + small loses the digits of the small steps of long memories.
    small = tl.exp(-tl.abs(x))
    return tl.maximum(x, 0.0) + tl.where(small < 0.01, small * (1 - small * (0.5 - small / 3)), tl.log(1 + small))


@triton.jit
def _unit(x):
    return x * tl.rsqrt(tl.sum(x * x, -1, keep_dims=True) + 1e-6)
