"""One span of attention: scores, a running softmax and sums, while the next span is prefetched."""

from typing import NamedTuple

from kvdash_kernels.cpu.compiler import kernel
from kvdash_kernels.cpu.kernels.cache import Pages
from kvdash_kernels.cpu.kernels.dense import cap
from kvdash_kernels.cpu.target import LANES, TILE_ROWS, WIDTH
from kvdash_kernels.cpu.tile import Panel, add_paged, multiply, transpose
from kvdash_kernels.cpu.vectors import broadcast, exp, maximum, reduce_max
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


class Readers(NamedTuple):
    """The rows of a task that read the same blocks from position `start` to `stop`."""

    members: View  # the task's rows of the batch
    first_row: int
    end_row: int
    start: int
    stop: int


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
def plan_prefetches(
    pages: Pages, params: AttentionParams, chunks: tuple[int, int], head: int, oldest: int, end: int
) -> PrefetchPlan:
    """For the first of `chunks`. After its last head, a thread goes on to the second."""
    size, is_last_head = pages.block_size, head + 1 == params.kv_heads
    table, next_table = at(pages.tables, chunks[0], 0), at(pages.tables, chunks[1] if is_last_head else chunks[0], 0)
    end_page = (end + size - 1) // size
    page_count = end_page - oldest // size
    lead_pages = min(page_count, params.span_tokens // size)
    return PrefetchPlan(table, head, next_table, 0 if is_last_head else head + 1, end_page, page_count, lead_pages)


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
def attend_span(
    own: Scratch,
    readers: Readers,
    pages: Pages,
    positions: View,
    params: AttentionParams,
    plan: PrefetchPlan,
    keys: View,
    latent: bool | None,
) -> None:
    """Add one span to the running sums of its readers. `keys` is this head's, or this thread's scratch."""
    size, pair, key_dim, value_dim = pages.block_size, pages.pair, pages.key_dim, pages.value_dim
    places, start, stop = own.places, readers.start, readers.stop
    page_count, parts = (stop - start + size - 1) // size, 2 if latent is None else 1
    _list_prefetches(places, pages, plan, start // size, page_count, parts)
    strips = _find_strips(places, pages, plan.table, start, stop)
    if latent is None:
        values = strided(at(pages.blocks, 0, (2 * plan.head + 1) * size * key_dim), value_dim * pair)
    else:
        values = strided(pages.blocks, key_dim)
        _transpose_latents(keys, places, strips, pages)
    for first in range(readers.first_row, readers.end_row, TILE_ROWS):
        height = min(TILE_ROWS, readers.end_row - first)
        ahead = strided(pages.blocks, WIDTH * pair if first == readers.first_row else 0)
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
            visible = positions[readers.members[(first + row) // params.group]] + 1 - start
            seen = visible - params.window_tokens, visible
            _online_softmax(own, first + row, row, seen, stop - start, params.soft_cap, value_dim)
        for column in range(0, value_dim, WIDTH):
            strip = at(values, 0, column * pair)
            value_panel = Panel(strip, at(ahead, 0, column * size), LANES * pair, LANES)
            steps = (stop - start + pair - 1) // pair
            add_paged(at(own.sums, first, column), own.weights, height, value_panel, steps, places, size // pair)
