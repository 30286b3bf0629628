"""Each branch as kernels. All leave their result in `out` by `ending`, which lets a plain `Add` be part of them."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from kvdash_kernels import ops
from kvdash_kernels.cpu.kernels import attention, cache, dense, experts, recurrent
from kvdash_kernels.cpu.kernels.dense import Ending, Stack
from kvdash_kernels.cpu.recorder import NO_FLOATS, NO_ROWS, Recorder, operand_dtype, or_nothing, pairing, scaling
from kvdash_kernels.cpu.tape import Count, Work
from kvdash_kernels.cpu.target import LANES, TILE_ROWS, WIDTH
from kvdash_kernels.paging import Region

QUERY_ROWS = 8 * TILE_ROWS
SPAN_TOKENS = 256
LATENT_SPAN_TOKENS = 64
NO_WINDOW = 1 << 40


def _attention(tape: Recorder, op: ops.Attention, out: Tensor, ending: Ending) -> None:
    dim = op.head_dim
    x = tape.projected("projected", tape.hidden, op.norm, op.qkv)
    q, kv, gate = x.tensor_split([op.heads * dim, (op.heads + 2 * op.kv_heads) * dim], 1)
    for part, norm, heads in ((q, op.q_norm, op.heads), (kv, op.k_norm, op.kv_heads)):
        if norm:
            tape.normalise(part, part, scaling(norm, heads * dim, heads))
    if op.rotary:
        tape.rotate(x, op.rotary, op.heads + op.kv_heads, dim)
    pages = _pages(tape, op.cache, pairing(tape.dtype, op.cache.dtype, dim, tape.pool.block_size), dim, dim)
    tape.add(cache.write_heads, Work(), kv, op.kv_heads, pages, tape.rows)
    form = _form(tape, op.kv_heads, op.heads // op.kv_heads, SPAN_TOKENS, op.scale, op.window_tokens, op.soft_cap)
    y = tape.operand("attended", op.out)
    scratch = _scratch(tape, pages, form)
    tape.add(
        attention.attend,
        Work(rows=1, columns=op.kv_heads),
        y,
        q,
        gate,
        pages,
        tape.rows,
        form,
        scratch,
        pages.blocks,
        None,
    )
    tape.project(out, y, op.out, ending)


def _latent_attention(tape: Recorder, op: ops.LatentAttention, out: Tensor, ending: Ending) -> None:
    heads, rank, nope, rope = op.heads, op.key_up.outputs, op.key_up.inputs, 2 * len(op.rotary.frequencies)
    q, entry = tape.projected("projected", tape.hidden, op.norm, op.down).tensor_split([-rank - rope], 1)
    if op.q_up:
        q = tape.projected("queries", q, op.q_norm, op.q_up)
    tape.normalise(entry, entry, scaling(op.latent_norm, rank))
    tape.rotate(entry[:, rank:], op.rotary, 1, 0)
    tape.rotate(q[:, nope:], op.rotary, heads, nope + rope)
    pages = _pages(tape, op.cache, 1, rank + rope, rank)
    tape.add(cache.write_latent, Work(), entry, pages, tape.rows)

    plain = tape.operand("plain queries", op.key_up, copies=heads)
    absorbed = tape.buffer("absorbed", len(q), heads * (rank + rope))
    tape.add(dense.copy_heads, Work(), plain, nope, q, nope + rope, heads, nope)
    tape.add(dense.copy_heads, Work(), absorbed[:, rank:], rank + rope, q[:, nope:], nope + rope, heads, rope)
    tape.project(absorbed, plain, op.key_up, stack=Stack(nope, rank + rope, NO_ROWS))

    form = _form(tape, 1, heads, LATENT_SPAN_TOKENS, op.scale)
    strips = form.span_tokens // pages.block_size * -(-pages.block_size // LANES)
    turned = tape.scratch("turned", strips * (rank + rope + LANES) * LANES)
    y, scratch = tape.operand("latents", op.value_up, copies=heads), _scratch(tape, pages, form)
    tape.add(attention.attend, Work(rows=1), y, absorbed, NO_FLOATS, pages, tape.rows, form, scratch, turned, True)
    values = tape.project(
        tape.operand("attended", op.out), y, op.value_up, stack=Stack(rank, op.value_up.outputs, NO_ROWS)
    )
    tape.project(out, values, op.out, ending)


def _pages(tape: Recorder, region: Region, pair: int, key_dim: int, value_dim: int) -> cache.Pages:
    blocks = tape.pool.blocks[:, region.offset_bytes :].view(region.dtype)
    return cache.Pages(blocks, tape.table(region.group), tape.pool.block_size, pair, key_dim, value_dim)


def _form(
    tape: Recorder,
    kv_heads: int,
    group: int,
    span: int,
    scale: float,
    window: int | None = None,
    soft_cap: float | None = None,
) -> attention.Form:
    span = max(1, span // tape.pool.block_size) * tape.pool.block_size
    return attention.Form(
        kv_heads, group, max(1, QUERY_ROWS // group), span, window or NO_WINDOW, float(scale), float(soft_cap or 0)
    )


def _scratch(tape: Recorder, pages: cache.Pages, form: attention.Form) -> attention.Scratch:
    rows, dtype, span = form.group * form.tile_tokens, operand_dtype(pages.pair), form.span_tokens + WIDTH
    return attention.Scratch(
        rows,
        queries=tape.scratch("tile queries", pages.key_dim, dtype, rows),
        scores=tape.scratch("scores", span, rows=rows),
        weights=tape.scratch("weights", span, dtype, rows),
        sums=tape.scratch("sums", pages.value_dim + WIDTH, rows=rows),
        running=tape.scratch("running", WIDTH + 1, rows=rows),
        places=tape.scratch("places", span, torch.int64, rows),
    )


def _mlp(tape: Recorder, op: ops.Mlp, out: Tensor, ending: Ending) -> None:
    tape.feed_forward(out, tape.normed(tape.hidden, op.norm, op.feedforward.up), op.feedforward, ending)


def _experts(tape: Recorder, op: ops.Experts, out: Tensor, ending: Ending) -> None:
    router, (tokens, width) = op.router, tape.hidden.shape
    count, rows = router.logits.outputs, tokens * router.top_k
    picks, weights = tape.dense("picks", tokens, router.top_k, torch.int64), tape.dense("shares", tokens, router.top_k)
    choices = experts.Choices(picks, weights, router.top_k, count)
    bias, sigmoid = or_nothing(router.bias), router.scoring == "sigmoid"
    rule = experts.Rule(sigmoid, router.normalise, float(router.scale), bias, router.groups, router.top_groups)
    logits = tape.projected("projected", tape.hidden, op.norm, router.logits)
    tape.add(experts.route, Work(), logits, choices, rule, tape.scratch("merit", count + router.groups))

    order, cursors = tape.dense("order", 1, rows, torch.int64), tape.dense("cursors", 1, count, torch.int64)
    segments = tape.dense("segments", count + rows // dense.PRODUCT_ROWS, 3, torch.int64)
    # One task, even for no tokens, so that the counts are never those of another layer.
    counts = tape.counts[tape.token_count :], tape.counts[Count.EXPERT_ROWS :]
    tape.add(experts.sort, Work(Count.CHUNKS, tape.limits.chunks), choices, order, segments, cursors, *counts)
    x = tape.operand("sorted", op.experts.up, rows)
    tape.normalise(x, tape.hidden, scaling(op.norm, width), order, Count.EXPERT_ROWS)
    results = tape.feed_forward(tape.buffer("results", rows, width), x, op.experts, stack=Stack(0, 0, segments))

    shared = gate = NO_FLOATS
    if op.shared:
        shared = tape.feed_forward(tape.update, tape.normed(tape.hidden, op.norm, op.shared.up), op.shared)
    if op.shared_gate:
        gate = tape.projected("shared gate", tape.hidden, op.norm, op.shared_gate)
    tape.add(experts.mix, Work(), out, results, choices, shared, gate, width, ending)


def _state(tape: Recorder, region: Region) -> recurrent.State:
    blocks = tape.pool.blocks.view(region.dtype)
    return recurrent.State(blocks, tape.table(None), region.offset_bytes // region.dtype.itemsize)


def _convolved(tape: Recorder, op: ops.Mamba2 | ops.DeltaNet) -> tuple[Tensor, Tensor, Tensor]:
    """The convolved part of the projection, z, and the gates that follow."""
    weight, bias = op.convolution.weight, or_nothing(op.convolution.bias)
    taps, channels = weight.shape
    z, x, gates = tape.projected("projected", tape.hidden, op.norm, op.into).tensor_split(
        [op.out.inputs, op.out.inputs + channels], 1
    )
    mixed, past = tape.buffer("convolved", len(x), channels), tape.scratch("past", taps * recurrent.SLAB_CHANNELS)
    work = Work(Count.CHUNKS, 1, -(-channels // recurrent.SLAB_CHANNELS))
    tape.add(
        recurrent.convolve, work, mixed, x, weight, bias, taps, _state(tape, op.convolution_state), tape.rows, past
    )
    return mixed, z, gates


def _scan(
    tape: Recorder, kernel: Any, op: ops.Mamba2 | ops.DeltaNet, y: Tensor, keys: tuple[int, int], *own: Any
) -> None:
    heads = recurrent.Heads(op.heads, op.head_dim, *keys, op.decay, op.dt_bias)
    held = tape.scratch("held", (heads.key_dim + 1) * heads.head_dim)
    state = _state(tape, op.scan_state)
    tape.add(kernel, Work(Count.CHUNKS, 1, op.heads), y, *_convolved(tape, op), heads, *own, state, tape.rows, held)


def _mamba2(tape: Recorder, op: ops.Mamba2, out: Tensor, ending: Ending) -> None:
    y = tape.buffer("scanned", tape.limits.tokens, op.out.inputs)
    _scan(tape, recurrent.mamba_scan, op, y, (op.groups, op.state_dim), op.skip, *map(float, op.dt_limits))
    norm = scaling(op.out_norm, op.out.inputs, op.groups)
    if average := op.average_ranks:
        norm = norm._replace(mean_squares=tape.dense("mean squares", len(y), op.groups))
        tape.add(dense.measure, Work(), y, norm)
        tape.call(average, norm.mean_squares)
    tape.project(out, tape.normalise(tape.operand("attended", op.out), y, norm), op.out, ending)


def _delta_net(tape: Recorder, op: ops.DeltaNet, out: Tensor, ending: Ending) -> None:
    y = tape.operand("attended", op.out)
    _scan(tape, recurrent.delta_scan, op, y, (op.key_heads, op.key_dim), op.out_norm.weight, float(op.out_norm.eps))
    tape.project(out, y, op.out, ending)


BRANCHES: dict[type, Callable[[Recorder, Any, Tensor, Ending], None]] = {
    ops.Attention: _attention,
    ops.LatentAttention: _latent_attention,
    ops.Mlp: _mlp,
    ops.Experts: _experts,
    ops.Mamba2: _mamba2,
    ops.DeltaNet: _delta_net,
}
