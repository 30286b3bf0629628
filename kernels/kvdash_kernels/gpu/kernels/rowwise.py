"""The embedding, norms and activations, which treat each contiguous row on its own."""

from typing import Literal

import torch
import triton
import triton.language as tl
from torch import Tensor

from kvdash_kernels.gpu.kernels.tiles import load_rows, padded, store_rows, tile_rows
from kvdash_kernels.ops import Embed
from kvdash_kernels.weights import Activation, Norm

_TILE_NUMBERS = 2048


def embed(tokens: Tensor, op: Embed, dtype: torch.dtype) -> Tensor:
    table, count = op.table, len(tokens)
    out = tokens.new_empty(count, table.inputs, dtype=dtype)
    rows, warps = row_tile(table.inputs)
    _embed[(triton.cdiv(count, rows),)](
        tokens, table.weight, table.scales, out, count, op.first_token, table.outputs,
        float(op.scale), table.inputs, rows, num_warps=warps,
    )  # fmt: skip
    return out


def normalise(
    x: Tensor, norm: Norm | None, groups: int = 1, dtype: torch.dtype | None = None, mean_squares: Tensor | None = None
) -> Tensor:
    """Each of a row's `groups`, by `mean_squares` if given. The weight covers one group or all."""
    if norm is None:
        return x
    out = x.new_empty(x.shape, dtype=dtype)
    _launch_normalise(x, None, None, out, mean_squares, norm, 1.0, groups)
    return out


def add_and_normalise(hidden: Tensor, update: Tensor, scale: float, norm: Norm) -> tuple[Tensor, Tensor]:
    """`hidden + scale * update`, and its norm."""
    total, out = torch.empty_like(hidden), torch.empty_like(hidden)
    _launch_normalise(hidden, update, total, out, None, norm, float(scale), 1)
    return total, out


def activate(
    x: Tensor, activation: Activation | Literal["sigmoid"], factor: Tensor | None, dtype: torch.dtype | None = None
) -> Tensor:
    """`activation(x) * factor`, where `factor` is contiguous."""
    out = x.new_empty(x.shape, dtype=dtype)
    _activate[(triton.cdiv(x.numel(), _TILE_NUMBERS),)](
        x, factor, out, len(x), x.stride(0), x.shape[1], activation, _TILE_NUMBERS
    )
    return out


def row_tile(width: int) -> tuple[int, int]:
    """The rows and the warps of a program that holds whole rows."""
    return max(1, _TILE_NUMBERS // padded(width)), 4 if width <= _TILE_NUMBERS else 8


def _launch_normalise(
    x: Tensor,
    update: Tensor | None,
    total: Tensor | None,
    out: Tensor,
    mean_squares: Tensor | None,
    norm: Norm,
    scale: float,
    groups: int,
) -> None:
    count, width = len(x) * groups, x.shape[1] // groups
    rows, warps = row_tile(width)
    _normalise[(triton.cdiv(count, rows),)](
        x, update, total, out, mean_squares, norm.weight, count, x.stride(0), scale,
        float(norm.eps), groups, len(norm.weight) // width, width, rows, num_warps=warps,
    )  # fmt: skip


@triton.jit(do_not_specialize=["count"])
def _embed(tokens, table, scales, out, count, first_token, table_rows, scale, WIDTH: tl.constexpr, ROWS: tl.constexpr):
    rows = tile_rows(tl.program_id(0), ROWS)
    entries = tl.load(tokens + rows, rows < count, -1).to(tl.int64) - first_token
    held = (entries >= 0) & (entries < table_rows)
    x = load_rows(table + entries * WIDTH, held, WIDTH).to(tl.float32) * scale
    if scales is not None:
        x *= tl.load(scales + entries, held, 0)[:, None]
    store_rows(out + rows * WIDTH, rows < count, x, WIDTH)


@triton.jit(do_not_specialize=["count"])
def _normalise(
    source, update, total, out, mean_squares, weight, count, stride, scale, eps,
    GROUPS: tl.constexpr, WEIGHT_GROUPS: tl.constexpr, WIDTH: tl.constexpr, ROWS: tl.constexpr,
):  # fmt: skip
    rows = tile_rows(tl.program_id(0), ROWS)
    live = rows < count
    x = load_rows(source + rows // GROUPS * stride + rows % GROUPS * WIDTH, live, WIDTH).to(tl.float32)
    if update is not None:
        x += scale * load_rows(update + rows * WIDTH, live, WIDTH).to(tl.float32)
        # Rounded as it is stored, so that fusing the sum changes no result.
        x = x.to(total.dtype.element_ty).to(tl.float32)
        store_rows(total + rows * WIDTH, live, x, WIDTH)
    squares = tl.sum(x * x, 1) / WIDTH if mean_squares is None else tl.load(mean_squares + rows, live, 0)
    x *= tl.rsqrt(squares + eps)[:, None] * load_rows(weight + rows % WEIGHT_GROUPS * WIDTH, live, WIDTH)
    store_rows(out + rows * WIDTH, live, x, WIDTH)


@triton.jit(do_not_specialize=["count"])
def _activate(source, factor, out, count, stride, WIDTH: tl.constexpr, KIND: tl.constexpr, TILE: tl.constexpr):
    places = tile_rows(tl.program_id(0), TILE)
    live = places < count.to(tl.int64) * WIDTH
    x = tl.load(source + places // WIDTH * stride + places % WIDTH, live, 0).to(tl.float32)
    if KIND == "silu":
        x *= tl.sigmoid(x)
    elif KIND == "gelu_tanh":
        # (1 + tanh(u)) / 2 is sigmoid(2 u), and the constant is 2 sqrt(2 / pi).
        x *= tl.sigmoid(1.5957691216057308 * (x + 0.044715 * x * x * x))
    elif KIND == "relu2":
        x *= tl.maximum(x, 0.0)
    else:
        tl.static_assert(KIND == "sigmoid")
        x = tl.sigmoid(x)
    if factor is not None:
        x *= tl.load(factor + places, live, 0).to(tl.float32)
    tl.store(out + places, x, live)
