"""Paged attention, with a running softmax over spans of the context. `cache` describes the layout.

A task is one KV head for a few tokens of one chunk; each of their query heads is a row of the
products. Spans start at fixed positions, so a token's result does not depend on how its prompt was
cut into chunks.
"""

from typing import NamedTuple

from kvdash_kernels.cpu.compiler import Task, kernel
from kvdash_kernels.cpu.kernels.cache import BatchRows, Pages
from kvdash_kernels.cpu.kernels.dense import cap, sigmoid
from kvdash_kernels.cpu.target import LANES, TILE_ROWS, WIDTH
from kvdash_kernels.cpu.tile import Panel, add_paged, multiply, transpose
from kvdash_kernels.cpu.vectors import broadcast, exp, maximum, reduce_max, reduce_sum
from kvdash_kernels.cpu.views import Lanes, View, at, spans, strided

MASKED = -1e30
# Far above MASKED, so that a span which a row cannot see at all gets no weight.
LOWEST_PEAK = -1e29
WHOLE = Lanes(0, WIDTH)
# The rows of `Scratch.places`: three for a span's pages, and three for the strips of its keys.
BLOCK, VALUES_AHEAD, AHEAD, KEYS, TOKEN, KEYS_AHEAD = range(6)


class AttentionParams(NamedTuple):
    kv_heads: int
    group: int  # query heads to a KV head
    tile_tokens: int
    span_tokens: int  # a multiple of the block size
    window_tokens: int
    scale: float
    soft_cap: float


class Scratch(NamedTuple):
    """Each has `rows` rows for every thread."""

    rows: int
    queries: View
    scores: View
    weights: View
    sums: View
    running: View  # a vector of partial totals, then the highest score so far
    places: View


class PrefetchPlan(NamedTuple):
    """The pages that a task reads, and where the same thread is likely to go next."""

    table: View
    head: int
    next_table: View
    next_head: int
    end_page: int
    page_count: int
    lead_pages: int


@kernel
def _find_strips(places: View, pages: Pages, table: View, start: int, stop: int) -> int:
    """List the blocks from `start` to `stop`, and the place and token of each strip of keys."""
    size, strips = pages.block_size, 0
    for page in range((stop - start + size - 1) // size):
        block = places[BLOCK, page] = table[start // size + page] * pages.blocks.stride
        for slot in range(0, min(size, stop - start - page * size), LANES):
            places[KEYS, strips] = block + slot * pages.pair
            places[TOKEN, strips] = page * size + slot
            places[KEYS_AHEAD, strips] = places[AHEAD, page] + slot * pages.key_dim
            strips += 1
    places[TOKEN, strips] = stop - start
    return strips


@kernel
def _list_prefetches(places: View, pages: Pages, plan: PrefetchPlan, first: int, count: int, parts: int) -> None:
    """List what to prefetch while `count` pages are read: the next span's, or the next task's.

    A page has `parts`: keys and values, or latents alone. One is fetched beside each page's keys,
    and one beside its values, so that memory is busy throughout and is asked for whole pages in
    order.
    """
    for turn in range(2 * count):
        page, table, head = first + plan.lead_pages + turn // parts, plan.table, plan.head
        if page >= plan.end_page:
            page = min(page - plan.page_count, plan.end_page - 1)
            table, head = plan.next_table, plan.next_head
        block = table[page] * pages.blocks.stride
        place = block + (head * parts + turn % parts) * pages.block_size * pages.key_dim
        if turn < count:
            places[AHEAD, turn] = place
        else:
            places[VALUES_AHEAD, turn - count] = place


@kernel
def _transpose_latents(transposed: View, places: View, strips: int, pages: Pages) -> None:
    """A latent is both key and value, stored as a value. List key strips made from it instead."""
    dim = pages.key_dim
    strip_size = (dim + LANES - 1) // LANES * LANES * LANES
    for strip in range(strips):
        page, slot = divmod(places[TOKEN, strip], pages.block_size)
        latents = strided(at(pages.blocks, 0, places[BLOCK, page] + slot * dim), dim)
        for column in range(0, dim, LANES):
            out = strided(at(transposed, 0, strip * strip_size + column * LANES), LANES)
            transpose(out, at(latents, 0, column), places[TOKEN, strip + 1] - places[TOKEN, strip])
        places[KEYS, strip] = strip * strip_size


@kernel
def _online_softmax(
    own: Scratch, row: int, tile_row: int, seen: tuple[int, int], count: int, soft_cap: float, dim: int
) -> None:
    """Turn a row's scores into weights, zero outside `seen`, and rescale its running sums."""
    scores, weights = at(own.scores, tile_row, 0), at(own.weights, tile_row, 0)
    running = at(own.running, row, 0)
    padded = (count + WIDTH - 1) // WIDTH * WIDTH
    for lanes in spans(padded if soft_cap else 0):
        scores[lanes] = cap(scores[lanes], soft_cap)
    for lanes in spans(min(seen[0], padded)):
        scores[lanes] = MASKED
    stop = max(0, min(seen[1], count))
    for lanes in spans(padded - stop):
        at(scores, 0, stop)[lanes] = MASKED
    peaks = broadcast(running[WIDTH])
    for start in range(0, padded, WIDTH):
        peaks = maximum(peaks, scores[Lanes(start, WIDTH)])
    peak = reduce_max(peaks)
    kept = exp(broadcast(running[WIDTH] - peak))
    totals = running[WHOLE] * kept
    for start in range(0, padded, WIDTH):
        weight = exp(scores[Lanes(start, WIDTH)] - peak)
        weights[Lanes(start, WIDTH)] = weight
        totals += weight
    running[WHOLE], running[WIDTH] = totals, peak
    for lanes in spans(dim):
        own.sums[row, lanes] *= kept


@kernel
def attend(
    task: Task,
    out: View,
    q: View,
    gate: View,
    pages: Pages,
    batch: BatchRows,
    params: AttentionParams,
    scratch: Scratch,
    keys: View,
    latent: bool | None,
) -> None:
    """`q`, `gate` and `out` are [tokens, heads * dim].

    `keys` is the pool, or scratch for a `latent` cache. numba drops the code for a None `latent`.
    """
    chunk = batch.chunks[task.first]
    if (task.first - batch.starts[chunk]) % params.tile_tokens:
        return
    tokens = min(params.tile_tokens, batch.starts[chunk + 1] - task.first)
    position, rows = batch.positions[task.first], tokens * params.group
    size, pair, key_dim, value_dim = pages.block_size, pages.pair, pages.key_dim, pages.value_dim
    base = task.thread * scratch.rows
    own = Scratch(
        rows,
        at(scratch.queries, base, 0),
        at(scratch.scores, base, 0),
        at(scratch.weights, base, 0),
        at(scratch.sums, base, 0),
        at(scratch.running, base, 0),
        at(scratch.places, base, 0),
    )
    places, head = own.places, at(pages.blocks, 0, task.column * 2 * size * key_dim)
    if latent is None:
        keys = strided(at(keys, 0, task.column * 2 * size * key_dim), size * pair)
        values = strided(at(head, 0, size * key_dim), value_dim * pair)
    else:
        keys, values = strided(at(keys, task.thread, 0), LANES), strided(head, key_dim)

    for row in range(rows):
        token = task.first + row // params.group
        query = at(q, token, (task.column * params.group + row % params.group) * key_dim)
        for lanes in spans(key_dim):
            own.queries[row, lanes] = query[lanes] * params.scale
        for lanes in spans(value_dim):
            own.sums[row, lanes] = 0
        own.running[row, WHOLE], own.running[row, WIDTH] = 0, LOWEST_PEAK

    oldest, end = max(0, position + 1 - params.window_tokens) // size * size, position + tokens
    end_page, is_last_head = (end + size - 1) // size, task.column + 1 == params.kv_heads
    plan = PrefetchPlan(
        at(pages.tables, chunk, 0),
        task.column,
        at(pages.tables, batch.chunks[task.first + tokens] if is_last_head else chunk, 0),
        0 if is_last_head else task.column + 1,
        end_page,
        end_page - oldest // size,
        min(end_page - oldest // size, params.span_tokens // size),
    )
    for span in range(oldest - oldest % params.span_tokens, end, params.span_tokens):
        start, stop = max(span, oldest), min(span + params.span_tokens, end)
        page_count, parts = (stop - start + size - 1) // size, 2 if latent is None else 1
        _list_prefetches(places, pages, plan, start // size, page_count, parts)
        strips = _find_strips(places, pages, plan.table, start, stop)
        if latent is not None:
            _transpose_latents(keys, places, strips, pages)
        for first in range(0, rows, TILE_ROWS):
            height = min(TILE_ROWS, rows - first)
            ahead = strided(pages.blocks, 0 if first else WIDTH * pair)
            for a in range(0, strips, 2):
                b = min(a + 1, strips - 1)
                place, token = places[KEYS, a], places[TOKEN, a]
                panel = Panel(
                    at(keys, 0, place),
                    at(ahead, 0, places[KEYS_AHEAD, a]),
                    places[KEYS, b] - place,
                    places[TOKEN, b] - token,
                )
                multiply(at(own.scores, 0, token), at(own.queries, first, 0), height, panel, key_dim // pair)
            for row in range(height):
                visible = position + (first + row) // params.group + 1 - start
                seen = visible - params.window_tokens, visible
                _online_softmax(own, first + row, row, seen, stop - start, params.soft_cap, value_dim)
            for column in range(0, value_dim, WIDTH):
                strip = at(values, 0, column * pair)
                value_panel = Panel(strip, at(ahead, 0, column * size), LANES * pair, LANES)
                steps = (stop - start + pair - 1) // pair
                add_paged(at(own.sums, first, column), own.weights, height, value_panel, steps, places, size // pair)

    for row in range(rows):
        token = task.first + row // params.group
        column = (task.column * params.group + row % params.group) * value_dim
        share = 1 / reduce_sum(own.running[row, WHOLE])
        for lanes in spans(value_dim):
            y = own.sums[row, lanes] * share
            at(out, token, column)[lanes] = y * sigmoid(at(gate, token, column)[lanes]) if gate else y
