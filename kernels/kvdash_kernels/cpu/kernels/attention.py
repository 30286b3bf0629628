"""Paged attention, with a running softmax over spans of the context. `cache` describes the layout.

A task is one KV head for a few tokens of one bundle; each of their query heads is a row of the
products. Those that have the same blocks in a span read it together. Spans start at fixed positions,
so a token's result does not depend on how its prompt was cut into chunks, or on who shares it.
"""

from typing import NamedTuple

from kvdash_kernels.cpu.compiler import Task, kernel
from kvdash_kernels.cpu.kernels.attention_span import (
    LOWEST_PEAK,
    WHOLE,
    AttentionParams,
    Readers,
    Scratch,
    attend_span,
    plan_prefetches,
)
from kvdash_kernels.cpu.kernels.cache import BatchRows, Pages
from kvdash_kernels.cpu.kernels.dense import sigmoid
from kvdash_kernels.cpu.target import LANES, WIDTH
from kvdash_kernels.cpu.vectors import reduce_sum
from kvdash_kernels.cpu.views import View, at, spans, strided


class Bundles(NamedTuple):
    """The batch's rows, bundle by bundle; each place's bundle; and each bundle's first place."""

    rows: View
    owners: View
    starts: View


@kernel
def _own_scratch(scratch: Scratch, thread: int) -> Scratch:
    base = thread * scratch.rows
    return Scratch(
        scratch.rows,
        at(scratch.queries, base, 0),
        at(scratch.scores, base, 0),
        at(scratch.weights, base, 0),
        at(scratch.sums, base, 0),
        at(scratch.running, base, 0),
        at(scratch.places, base, 0),
    )


@kernel
def _end_of_readers(
    members: View, first: int, tokens: int, span: int, pages: Pages, batch: BatchRows, params: AttentionParams
) -> int:
    """Past the members from `first` on that read the same blocks in this span."""
    leader, stop = batch.chunks[members[first]], span + params.span_tokens
    for member in range(first + 1, tokens):
        chunk = batch.chunks[members[member]]
        if chunk == leader:
            continue
        for row in (members[first], members[member]):
            if not stop <= batch.positions[row] + 1 <= span + params.window_tokens:
                return member
        for page in range(span // pages.block_size, stop // pages.block_size):
            if pages.tables[chunk, page] != pages.tables[leader, page]:
                return member
    return tokens


@kernel
def attend(
    task: Task,
    out: View,
    q: View,
    gate: View,
    pages: Pages,
    batch: BatchRows,
    bundles: Bundles,
    params: AttentionParams,
    scratch: Scratch,
    keys: View,
    latent: bool | None,
) -> None:
    """`q`, `gate` and `out` are [tokens, heads * dim].

    `keys` is the pool, or scratch for a `latent` cache. numba drops the code for a None `latent`.
    """
    bundle = bundles.owners[task.first]
    if (task.first - bundles.starts[bundle]) % params.tile_tokens:
        return
    tokens = min(params.tile_tokens, bundles.starts[bundle + 1] - task.first)
    members, rows = at(bundles.rows, 0, task.first), tokens * params.group
    size, key_dim, value_dim = pages.block_size, pages.key_dim, pages.value_dim
    own = _own_scratch(scratch, task.thread)
    if latent is None:
        keys = strided(at(keys, 0, task.column * 2 * size * key_dim), size * pages.pair)
    else:
        keys = strided(at(keys, task.thread, 0), LANES)

    lowest = highest = batch.positions[members[0]]
    for row in range(rows):
        token = members[row // params.group]
        lowest, highest = min(lowest, batch.positions[token]), max(highest, batch.positions[token])
        query = at(q, token, (task.column * params.group + row % params.group) * key_dim)
        for lanes in spans(key_dim):
            own.queries[row, lanes] = query[lanes] * params.scale
        for lanes in spans(value_dim):
            own.sums[row, lanes] = 0
        own.running[row, WHOLE], own.running[row, WIDTH] = 0, LOWEST_PEAK

    first_span = max(0, lowest + 1 - params.window_tokens) // params.span_tokens * params.span_tokens
    for span in range(first_span, highest + 1, params.span_tokens):
        last = 0
        while last < tokens:
            first, last = last, _end_of_readers(members, last, tokens, span, pages, batch, params)
            oldest = max(0, batch.positions[members[first]] + 1 - params.window_tokens) // size * size
            end = batch.positions[members[last - 1]] + 1
            start, stop = max(span, oldest), min(span + params.span_tokens, end)
            if start < stop:
                chunks = batch.chunks[members[first]], batch.chunks[members[tokens]]
                plan = plan_prefetches(pages, params, chunks, task.column, oldest, end)
                readers = Readers(members, first * params.group, last * params.group, start, stop)
                attend_span(own, readers, pages, batch.positions, params, plan, keys, latent)

    for row in range(rows):
        token = members[row // params.group]
        column = (task.column * params.group + row % params.group) * value_dim
        share = 1 / reduce_sum(own.running[row, WHOLE])
        for lanes in spans(value_dim):
            y = own.sums[row, lanes] * share
            at(out, token, column)[lanes] = y * sigmoid(at(gate, token, column)[lanes]) if gate else y
