"""Experts' matrix products, grouped on the device so that the host never learns a token's choice.

A pair is a token with one of its experts; pair `token * top_k + rank` is that row of every result.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from kvdash_kernels.gpu.kernels.matmul import Tile, multiply_tile
from kvdash_kernels.gpu.kernels.quantised import ExpertTiles, QuantisedTile, multiply
from kvdash_kernels.gpu.kernels.rowwise import row_tile
from kvdash_kernels.gpu.kernels.tiles import expert_rows, find_expert, load_rows, store_rows, tile_rows
from kvdash_kernels.weights import Linear, QuantisedLinear

_GROUPING_WARPS = 4


class Assignment:
    """Each expert's pairs. No result depends on their order.

    Tiles are numbered expert by expert, so those that run together find its weights in the L2 cache.
    """

    def __init__(self, chosen: Tensor, experts: int, dtype: torch.dtype) -> None:
        self._chosen, self._tokens, self._pairs = chosen, len(chosen), chosen.numel()
        self._tile = Tile.for_rows(triton.cdiv(self._pairs, experts), dtype)
        self._counts = chosen.new_zeros(experts)
        self._members = chosen.new_empty(experts, self._tokens)
        self._most_tiles = min(self._pairs, experts + self._pairs // self._tile.rows)
        threads = 32 * _GROUPING_WARPS
        _group_pairs[(triton.cdiv(self._pairs, threads),)](
            chosen, self._counts, self._members, self._tokens, self._pairs, threads, num_warps=_GROUPING_WARPS
        )

    def project(self, x: Tensor, stack: Linear) -> Tensor:
        """From contiguous rows, one a token or one a pair, to [pairs, outputs]."""
        if isinstance(stack, QuantisedLinear):
            return self._project_quantised(x, stack)
        out, tile = x.new_empty(self._pairs, stack.outputs), self._tile
        _project[(self._most_tiles * triton.cdiv(stack.outputs, tile.columns),)](
            x, out, stack.weight, stack.scales, self._counts, self._members,
            self._tokens, self._pairs // len(x), len(self._members), stack.inputs, stack.outputs,
            tile.rows, tile.columns, tile.depth, num_warps=tile.warps, num_stages=tile.stages,
        )  # fmt: skip
        return out

    def _project_quantised(self, x: Tensor, stack: QuantisedLinear) -> Tensor:
        likely_tiles = max(min(self._pairs, len(self._members)), self._pairs // self._tile.rows)
        launch = QuantisedTile.plan(stack, self._tile.rows, likely_tiles)
        tiles = ExpertTiles(self._chosen, self._counts, self._members)
        return multiply(x, stack, launch, self._most_tiles, tiles)


def mix(routed: Tensor, weights: Tensor, shared: Tensor | None, shared_gate: Tensor | None) -> Tensor:
    """Each token's weighted sum of its pairs, plus `shared * sigmoid(shared_gate)`."""
    (tokens, top_k), width = weights.shape, routed.shape[1]
    out, (rows, warps) = routed.new_empty(tokens, width), row_tile(width)
    _mix[(triton.cdiv(tokens, rows),)](
        routed, weights, shared, shared_gate, out, tokens, top_k, width, rows, num_warps=warps
    )
    return out


@triton.jit(do_not_specialize=["tokens", "pairs"])
def _group_pairs(chosen, counts, members, tokens, pairs, THREADS: tl.constexpr):
    pair = tl.program_id(0) * THREADS + tl.arange(0, THREADS)
    live = pair < pairs
    expert = tl.load(chosen + pair, live, 0)
    place = tl.atomic_add(counts + expert, 1, live, sem="relaxed")
    tl.store(members + expert * tokens + place, pair, live)


@triton.jit(do_not_specialize=["tokens"])
def _project(
    x, out, weight, scales, counts, members, tokens,
    PAIRS_A_ROW: tl.constexpr, EXPERTS: tl.constexpr, INPUTS: tl.constexpr, OUTPUTS: tl.constexpr,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr, DEPTH: tl.constexpr,
):  # fmt: skip
    """The programs of one tile of pairs run together, so its rows are read from memory once."""
    COLUMN_TILES: tl.constexpr = (OUTPUTS + COLUMNS - 1) // COLUMNS
    tile, column_tile = tl.program_id(0) // COLUMN_TILES, tl.program_id(0) % COLUMN_TILES
    expert, first_place = find_expert(tile, counts, EXPERTS, ROWS)
    if expert >= EXPERTS:
        return
    pairs, live = expert_rows(expert, first_place, counts, members, tokens, ROWS)
    multiply_tile(
        x + pairs // PAIRS_A_ROW * INPUTS, out + pairs * OUTPUTS, live,
        weight, scales, None, expert, column_tile, INPUTS, OUTPUTS, COLUMNS, DEPTH,
    )  # fmt: skip


@triton.jit(do_not_specialize=["tokens"])
def _mix(
    routed, weights, shared, shared_gate, out, tokens, TOP_K: tl.constexpr, WIDTH: tl.constexpr, ROWS: tl.constexpr
):
    rows = tile_rows(tl.program_id(0), ROWS)
    live, y = rows < tokens, 0.0
    if shared is not None:
        y = load_rows(shared + rows * WIDTH, live, WIDTH).to(tl.float32)
    if shared_gate is not None:
        y *= tl.sigmoid(tl.load(shared_gate + rows, live, 0).to(tl.float32))[:, None]
    for rank in tl.static_range(TOP_K):
        pairs = rows * TOP_K + rank
        weight = tl.load(weights + pairs, live, 0)[:, None]
        y += weight * load_rows(routed + pairs * WIDTH, live, WIDTH).to(tl.float32)
    store_rows(out + rows * WIDTH, live, y, WIDTH)
