"""Matrix products. Plain ones go to cuBLAS; int8 weights are widened in registers."""

from dataclasses import dataclass

import torch
import triton
import triton.language as tl
from torch import Tensor

from kvdash_kernels.gpu.kernels.quantised import project_quantised
from kvdash_kernels.gpu.kernels.tiles import tile_rows
from kvdash_kernels.weights import Concatenated, Linear, QuantisedLinear


@dataclass(frozen=True)
class Tile:
    rows: int
    columns: int
    depth: int
    warps: int
    stages: int

    @classmethod
    def for_rows(cls, rows: int, dtype: torch.dtype) -> "Tile":
        """Few rows are bound by bandwidth, which takes many narrow programs. All fit 99 KiB."""
        if dtype == torch.float32:
            return cls(16, 64, 32, warps=4, stages=2)
        if rows <= 16:
            return cls(16, 32, 256, warps=4, stages=4)
        return cls(64, 64, 64, warps=4, stages=4) if rows <= 256 else cls(128, 128, 64, warps=8, stages=3)


def project(x: Tensor, linear: Linear | Concatenated) -> Tensor:
    if isinstance(linear, Concatenated):
        return torch.cat([project(x, part) for part in linear.parts], 1)
    if isinstance(linear, QuantisedLinear):
        return project_quantised(x, linear)
    if linear.scales is None:
        return torch.nn.functional.linear(x.to(linear.weight.dtype), linear.weight, linear.bias)
    return project_heads(x[:, None], linear)[:, 0]


def project_heads(x: Tensor, stack: Linear) -> Tensor:
    """From [tokens, heads, inputs] to [tokens, heads, outputs], each head by its own matrix."""
    tokens, heads = x.shape[:2]
    out, tile = x.new_empty(tokens, heads, stack.outputs), Tile.for_rows(tokens, x.dtype)
    _project_heads[(triton.cdiv(tokens, tile.rows), triton.cdiv(stack.outputs, tile.columns), heads)](
        x, x.stride(0), x.stride(1), out, stack.weight, stack.scales, stack.bias, tokens,
        heads, stack.inputs, stack.outputs, tile.rows, tile.columns, tile.depth,
        num_warps=tile.warps, num_stages=tile.stages,
    )  # fmt: skip
    return out


@triton.jit(do_not_specialize=["tokens"])
def _project_heads(
    x, token_stride, head_stride, out, weight, scales, bias, tokens,
    HEADS: tl.constexpr, INPUTS: tl.constexpr, OUTPUTS: tl.constexpr,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr, DEPTH: tl.constexpr,
):  # fmt: skip
    rows, head = tile_rows(tl.program_id(0), ROWS), tl.program_id(2)
    multiply_tile(
        x + rows * token_stride + head * head_stride, out + (rows * HEADS + head) * OUTPUTS,
        rows < tokens, weight, scales, bias, head, tl.program_id(1), INPUTS, OUTPUTS, COLUMNS, DEPTH,
    )  # fmt: skip


@triton.jit
def multiply_tile(
    sources, targets, live, weight, scales, bias, matrix, column_tile,
    INPUTS: tl.constexpr, OUTPUTS: tl.constexpr, COLUMNS: tl.constexpr, DEPTH: tl.constexpr,
):  # fmt: skip
    """The rows at `sources` times some columns of one of [matrices, outputs, inputs]."""
    columns = column_tile * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    outputs, held = matrix.to(tl.int64) * OUTPUTS + columns, columns < OUTPUTS
    y = tl.full([sources.shape[0], COLUMNS], 0, tl.float32)
    for first in range(0, INPUTS, DEPTH):
        inputs = first + tl.arange(0, DEPTH)
        x = tl.load(sources[:, None] + inputs[None, :], live[:, None] & (inputs[None, :] < INPUTS), 0)
        w = tl.load(weight + outputs * INPUTS + inputs[:, None], held & (inputs[:, None] < INPUTS), 0)
        y = tl.dot(x, w.to(x.dtype), y, input_precision="ieee")
    if scales is not None:
        y *= tl.load(scales + outputs, held, 0)
    if bias is not None:
        y += tl.load(bias + outputs, held, 0).to(tl.float32)
    tl.store(targets[:, None] + columns, y, live[:, None] & held)
