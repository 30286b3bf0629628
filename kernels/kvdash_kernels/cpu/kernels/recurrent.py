"""The convolution and the scans. A task's row is a chunk, whose state it copies to float32."""

import math
from typing import NamedTuple

from kvdash_kernels.cpu.compiler import Task, kernel
from kvdash_kernels.cpu.kernels.cache import BatchRows
from kvdash_kernels.cpu.kernels.dense import mean_square, sigmoid
from kvdash_kernels.cpu.vectors import Vector, broadcast
from kvdash_kernels.cpu.views import Lanes, View, at, spans, strided

SLAB_CHANNELS = 512


class PagedState(NamedTuple):
    blocks: View
    tables: View
    offset: int


class ScanHeads(NamedTuple):
    """A head's state is [key_dim, head_dim]. Each group of heads shares its keys and queries."""

    number: int
    head_dim: int
    groups: int
    key_dim: int
    decay: View
    dt_bias: View


@kernel
def _copy_state(
    state: PagedState, batch: BatchRows, chunk: int, start: int, count: int, held: View, saving: bool
) -> None:
    """Copy `count` numbers of a chunk's state, which may span blocks, to `held` or back."""
    fresh, done = batch.positions[batch.starts[chunk]] == 0, 0
    while done < count:
        block, offset = divmod(state.offset + start + done, state.blocks.stride)
        stored, part = at(state.blocks, state.tables[chunk, block], offset), at(held, 0, done)
        size = min(count - done, state.blocks.stride - offset)
        for lanes in spans(size):
            if saving:
                stored[lanes] = part[lanes]
            else:
                part[lanes] = broadcast(0) if fresh else stored[lanes]
        done += size


@kernel
def convolve(
    task: Task,
    out: View,
    x: View,
    weight: View,
    bias: View,
    taps: int,
    state: PagedState,
    batch: BatchRows,
    scratch: View,
) -> None:
    """One slab of channels. The state is the last `taps - 1` inputs."""
    chunk, channels, column = task.first, weight.stride, task.column * SLAB_CHANNELS
    first, last = batch.starts[chunk], batch.starts[chunk + 1]
    width = min(SLAB_CHANNELS, channels - column)
    past = strided(at(scratch, task.thread, 0), SLAB_CHANNELS)
    for tap in range(taps - 1):
        _copy_state(state, batch, chunk, tap * channels + column, width, at(past, tap, 0), False)
    for row in range(first, last):
        for lanes in spans(width):
            y = at(bias, 0, column)[lanes] if bias else broadcast(0)
            for tap in range(taps):
                source = row + 1 - taps + tap
                inputs = at(x, source, column) if source >= first else at(past, row - first + tap, 0)
                y += inputs[lanes] * at(weight, tap, column)[lanes]
            at(out, row, column)[lanes] = y * sigmoid(y)
    for tap in range(taps - 1):
        source = last + 1 - taps + tap
        inputs = at(x, source, column) if source >= first else at(past, last - first + tap, 0)
        _copy_state(state, batch, chunk, tap * channels + column, width, inputs, True)


@kernel
def _softplus(x: float) -> float:
    return x if x > 20 else math.log1p(math.exp(x))


@kernel
def _update_state(
    held: View, lanes: Lanes, kept: float, key: View, written: Vector, query: View, key_dim: int
) -> Vector:
    """`state = kept * state + outer(key, written)`, and what `query` then reads from it."""
    y = broadcast(0)
    for i in range(key_dim):
        changed = held[i, lanes] * kept + written * key[i]
        held[i, lanes] = changed
        y += changed * query[i]
    return y


@kernel
def mamba_scan(
    task: Task,
    out: View,
    mixed: View,
    z: View,
    dt: View,
    heads: ScanHeads,
    skip: View,
    dt_low: float,
    dt_high: float,
    state: PagedState,
    batch: BatchRows,
    scratch: View,
) -> None:
    """One head of `y * silu(z)`, from `mixed`, which is [x | B | C]."""
    chunk, head, dim, key_dim = task.first, task.column, heads.head_dim, heads.key_dim
    held = strided(at(scratch, task.thread, 0), dim)
    _copy_state(state, batch, chunk, head * dim * key_dim, dim * key_dim, held, False)
    for row in range(batch.starts[chunk], batch.starts[chunk + 1]):
        b = at(mixed, row, heads.number * dim + head * heads.groups // heads.number * key_dim)
        c = at(b, 0, heads.groups * key_dim)
        step = min(max(_softplus(dt[row, head] + heads.dt_bias[head]), dt_low), dt_high)
        kept = math.exp(step * heads.decay[head])
        for lanes in spans(dim):
            x, gate = at(mixed, row, head * dim)[lanes], at(z, row, head * dim)[lanes]
            y = _update_state(held, lanes, kept, b, x * step, c, key_dim) + x * skip[head]
            at(out, row, head * dim)[lanes] = y * gate * sigmoid(gate)
    _copy_state(state, batch, chunk, head * dim * key_dim, dim * key_dim, held, True)


@kernel
def delta_scan(
    task: Task,
    out: View,
    mixed: View,
    z: View,
    gates: View,
    heads: ScanHeads,
    norm_weight: View,
    eps: float,
    state: PagedState,
    batch: BatchRows,
    scratch: View,
) -> None:
    """One head of `norm(y) * silu(z)`. `mixed` is [q | k | v], and `gates` is [b | a]."""
    chunk, head, dim, key_dim = task.first, task.column, heads.head_dim, heads.key_dim
    held = strided(at(scratch, task.thread, 0), dim)
    y = at(held, key_dim, 0)
    _copy_state(state, batch, chunk, head * dim * key_dim, dim * key_dim, held, False)
    for row in range(batch.starts[chunk], batch.starts[chunk + 1]):
        q = at(mixed, row, head * heads.groups // heads.number * key_dim)
        k = at(q, 0, heads.groups * key_dim)
        v = at(mixed, row, 2 * heads.groups * key_dim + head * dim)
        q_scale = 1 / math.sqrt((mean_square(q, key_dim) * key_dim + 1e-6) * key_dim)
        k_scale = 1 / math.sqrt(mean_square(k, key_dim) * key_dim + 1e-6)
        strength = 1 / (1 + math.exp(-gates[row, head]))
        kept = math.exp(heads.decay[head] * _softplus(gates[row, heads.number + head] + heads.dt_bias[head]))
        for lanes in spans(dim):
            recalled = broadcast(0)
            for i in range(key_dim):
                recalled += held[i, lanes] * k[i]
            error = (v[lanes] - recalled * (kept * k_scale)) * (strength * k_scale)
            y[lanes] = _update_state(held, lanes, kept, k, error, q, key_dim) * q_scale
        factor = 1 / math.sqrt(mean_square(y, dim) + eps)
        for lanes in spans(dim):
            gate = at(z, row, head * dim)[lanes]
            at(out, row, head * dim)[lanes] = y[lanes] * factor * norm_weight[lanes] * gate * sigmoid(gate)
    _copy_state(state, batch, chunk, head * dim * key_dim, dim * key_dim, held, True)
