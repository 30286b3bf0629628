"""Each sublayer as kernels. All write `out` through `epilogue`, which can fuse a plain `Add`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from kvdash_kernels import ops
from kvdash_kernels.cpu.builder import NO_FLOATS, NO_ROWS, GraphBuilder, norm_params, operand_dtype, or_nothing, pairing
from kvdash_kernels.cpu.graph import Count, TaskGrid
from kvdash_kernels.cpu.kernels import attention, cache, dense, experts, recurrent
from kvdash_kernels.cpu.kernels.attention_span import AttentionParams, Scratch
from kvdash_kernels.cpu.kernels.dense import Epilogue, Stack
from kvdash_kernels.cpu.target import LANES, TILE_ROWS, WIDTH
from kvdash_kernels.paging import Region

QUERY_ROWS = 8 * TILE_ROWS
SPAN_TOKENS = 256
LATENT_SPAN_TOKENS = 64
NO_WINDOW = 1 << 40


def _attention(graph: GraphBuilder, op: ops.PagedAttention, out: Tensor, epilogue: Epilogue) -> None:
    dim = op.head_dim
    x = graph.projected("projected", graph.hidden, op.norm, op.qkv)
    q, kv, gate = x.tensor_split([op.heads * dim, (op.heads + 2 * op.kv_heads) * dim], 1)
    for part, norm, heads in ((q, op.q_norm, op.heads), (kv, op.k_norm, op.kv_heads)):
        if norm:
            graph.normalise(part, part, norm_params(norm, heads * dim, heads))
    if op.rotary:
        graph.rotate(x, op.rotary, op.heads + op.kv_heads, dim)
    pair = pairing(graph.dtype, op.cache.dtype, dim, graph.pool.block_size)
    pages = _pages(graph, op.cache, pair, dim, dim)
    graph.add(cache.write_heads, TaskGrid(), kv, op.kv_heads, pages, graph.rows)
    params = _attention_params(graph, SPAN_TOKENS, op)
    y, grid = graph.operand("attended", op.out), TaskGrid(rows=1, columns=op.kv_heads)
    common = pages, graph.rows, graph.bundles, params, _scratch(graph, pages, params)
    graph.add(attention.attend, grid, y, q, gate, *common, pages.blocks, None)
    graph.project(out, y, op.out, epilogue)


def _latent_attention(graph: GraphBuilder, op: ops.MlaAttention, out: Tensor, epilogue: Epilogue) -> None:
    heads, rank, nope, rope = op.heads, op.key_up.outputs, op.key_up.inputs, op.rope_dim
    projected = graph.projected("projected", graph.hidden, op.norm, op.down)
    q, entry = projected.tensor_split([-rank - rope], 1)
    if op.q_up:
        q = graph.projected("queries", q, op.q_norm, op.q_up)
    graph.normalise(entry, entry, norm_params(op.latent_norm, rank))
    graph.rotate(entry[:, rank:], op.rotary, 1, 0)
    graph.rotate(q[:, nope:], op.rotary, heads, nope + rope)
    pages = _pages(graph, op.cache, 1, rank + rope, rank)
    graph.add(cache.write_latent, TaskGrid(), entry, pages, graph.rows)

    plain = graph.operand("plain queries", op.key_up, copies=heads)
    absorbed = graph.buffer("absorbed", len(q), heads * (rank + rope))
    graph.add(dense.copy_heads, TaskGrid(), plain, nope, q, nope + rope, heads, nope)
    q_rope, absorbed_rope = (q[:, nope:], nope + rope), (absorbed[:, rank:], rank + rope)
    graph.add(dense.copy_heads, TaskGrid(), *absorbed_rope, *q_rope, heads, rope)
    graph.project(absorbed, plain, op.key_up, stack=Stack(nope, rank + rope, NO_ROWS))

    params = _attention_params(graph, LATENT_SPAN_TOKENS, op)
    strips = params.span_tokens // pages.block_size * -(-pages.block_size // LANES)
    keys = graph.scratch("transposed", strips * (rank + rope + LANES) * LANES)
    y = graph.operand("latents", op.value_up, copies=heads)
    common = pages, graph.rows, graph.bundles, params, _scratch(graph, pages, params)
    graph.add(attention.attend, TaskGrid(rows=1), y, absorbed, NO_FLOATS, *common, keys, True)
    by_head = Stack(rank, op.value_up.outputs, NO_ROWS)
    values = graph.project(graph.operand("attended", op.out), y, op.value_up, stack=by_head)
    graph.project(out, values, op.out, epilogue)


def _pages(graph: GraphBuilder, region: Region, pair: int, key_dim: int, value_dim: int) -> cache.Pages:
    blocks = graph.pool.blocks[:, region.offset_bytes :].view(region.dtype)
    return cache.Pages(blocks, graph.table(region.group), graph.pool.block_size, pair, key_dim, value_dim)


def _attention_params(graph: GraphBuilder, span: int, op: ops.AnyAttention) -> AttentionParams:
    span = max(1, span // graph.pool.block_size) * graph.pool.block_size
    group = op.heads // op.kv_heads
    sizes = op.kv_heads, group, max(1, QUERY_ROWS // group), span, op.window_tokens or NO_WINDOW
    return AttentionParams(*sizes, float(op.scale), float(op.soft_cap or 0))


def _scratch(graph: GraphBuilder, pages: cache.Pages, params: AttentionParams) -> Scratch:
    rows, span = params.group * params.tile_tokens, params.span_tokens + WIDTH
    dtype = operand_dtype(pages.pair)
    return Scratch(
        rows,
        queries=graph.scratch("tile queries", pages.key_dim, dtype, rows),
        scores=graph.scratch("scores", span, rows=rows),
        weights=graph.scratch("weights", span, dtype, rows),
        sums=graph.scratch("sums", pages.value_dim + WIDTH, rows=rows),
        running=graph.scratch("running", WIDTH + 1, rows=rows),
        places=graph.scratch("places", span, torch.int64, rows),
    )


def _mlp(graph: GraphBuilder, op: ops.FusedMlp, out: Tensor, epilogue: Epilogue) -> None:
    x = graph.normed(graph.hidden, op.norm, op.feedforward.up)
    graph.feed_forward(out, x, op.feedforward, epilogue)


def _experts(graph: GraphBuilder, op: ops.FusedMoe, out: Tensor, epilogue: Epilogue) -> None:
    router, (tokens, width) = op.router, graph.hidden.shape
    count, rows = router.logits.outputs, tokens * router.top_k
    indices = partial(graph.dense, dtype=torch.int64)
    picks = indices("picks", tokens, router.top_k)
    choices = experts.TopK(picks, graph.dense("shares", tokens, router.top_k), router.top_k, count)
    scoring = router.scoring == "sigmoid", router.normalise, float(router.scale)
    routing = experts.Routing(*scoring, or_nothing(router.bias), router.groups, router.top_groups)
    logits = graph.projected("projected", graph.hidden, op.norm, router.logits)
    scratch = graph.scratch("biased", count + router.groups)
    graph.add(experts.route, TaskGrid(), logits, choices, routing, scratch)

    order, cursors = indices("order", 1, rows), indices("cursors", 1, count)
    segments = indices("segments", count + rows // dense.PRODUCT_ROWS, 3)
    # One task, even for no tokens, so that the counts are never those of another layer.
    one_task = TaskGrid(Count.CHUNKS, graph.limits.chunks)
    counts = graph.counts[graph.token_count :], graph.counts[Count.EXPERT_ROWS :]
    graph.add(experts.sort, one_task, choices, order, segments, cursors, *counts)
    x, results = graph.operand("sorted", op.experts.up, rows), graph.buffer("results", rows, width)
    graph.normalise(x, graph.hidden, norm_params(op.norm, width), order, Count.EXPERT_ROWS)
    graph.feed_forward(results, x, op.experts, stack=Stack(0, 0, segments))

    shared = gate = NO_FLOATS
    if op.shared:
        x = graph.normed(graph.hidden, op.norm, op.shared.up)
        shared = graph.feed_forward(graph.update, x, op.shared)
    if op.shared_gate:
        gate = graph.projected("shared gate", graph.hidden, op.norm, op.shared_gate)
    graph.add(experts.mix, TaskGrid(), out, results, choices, shared, gate, width, epilogue)


def _state(graph: GraphBuilder, region: Region) -> recurrent.PagedState:
    blocks = graph.pool.blocks.view(region.dtype)
    return recurrent.PagedState(blocks, graph.table(None), region.offset_bytes // region.dtype.itemsize)


def _convolved(graph: GraphBuilder, op: ops.Recurrent) -> tuple[Tensor, Tensor, Tensor]:
    """The convolved part of the projection, z, and the gates that follow."""
    weight, bias = op.convolution.weight, or_nothing(op.convolution.bias)
    taps, channels = weight.shape
    projected = graph.projected("projected", graph.hidden, op.norm, op.into)
    z, x, gates = projected.tensor_split([op.out.inputs, op.out.inputs + channels], 1)
    mixed, state = graph.buffer("convolved", len(x), channels), _state(graph, op.convolution_state)
    past = graph.scratch("past", taps * recurrent.SLAB_CHANNELS)
    grid = TaskGrid(Count.CHUNKS, 1, -(-channels // recurrent.SLAB_CHANNELS))
    graph.add(recurrent.convolve, grid, mixed, x, weight, bias, taps, state, graph.rows, past)
    return mixed, z, gates


def _scan(graph: GraphBuilder, kernel: Any, op: ops.Recurrent, y: Tensor, keys: tuple[int, int], *own: Any) -> None:
    heads = recurrent.ScanHeads(op.heads, op.head_dim, *keys, op.decay, op.dt_bias)
    held = graph.scratch("held", (heads.key_dim + 1) * heads.head_dim)
    grid, state = TaskGrid(Count.CHUNKS, 1, op.heads), _state(graph, op.scan_state)
    graph.add(kernel, grid, y, *_convolved(graph, op), heads, *own, state, graph.rows, held)


def _mamba2(graph: GraphBuilder, op: ops.Mamba2Mixer, out: Tensor, epilogue: Epilogue) -> None:
    y = graph.buffer("scanned", graph.limits.tokens, op.out.inputs)
    _scan(graph, recurrent.mamba_scan, op, y, (op.groups, op.state_dim), op.skip, *map(float, op.dt_limits))
    norm = norm_params(op.out_norm, op.out.inputs, op.groups)
    if average := op.average_ranks:
        norm = norm._replace(mean_squares=graph.dense("mean squares", len(y), op.groups))
        graph.add(dense.measure, TaskGrid(), y, norm)
        graph.call(average, norm.mean_squares)
    graph.project(out, graph.normalise(graph.operand("attended", op.out), y, norm), op.out, epilogue)


def _delta_net(graph: GraphBuilder, op: ops.GatedDeltaNet, out: Tensor, epilogue: Epilogue) -> None:
    y = graph.operand("attended", op.out)
    norm = op.out_norm.weight, float(op.out_norm.eps)
    _scan(graph, recurrent.delta_scan, op, y, (op.key_heads, op.key_dim), *norm)
    graph.project(out, y, op.out, epilogue)


SUBLAYERS: dict[type, Callable[[GraphBuilder, Any, Tensor, Epilogue], None]] = {
    ops.PagedAttention: _attention,
    ops.MlaAttention: _latent_attention,
    ops.FusedMlp: _mlp,
    ops.FusedMoe: _experts,
    ops.Mamba2Mixer: _mamba2,
    ops.GatedDeltaNet: _delta_net,
}
